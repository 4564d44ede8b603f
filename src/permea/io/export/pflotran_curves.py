"""PFLOTRAN's functions of saturation: a native form where one is the same function, else a table."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from permea.closures.fitted import FittedLaw
from permea.errors import InputError
from permea.io.export.pflotran_cards import Card, is_same, word
from permea.io.export.pressures import pascals_per_suction, pascals_per_unit
from permea.io.export.request import Request
from permea.io.export.roles import at_saturation, saturation_range
from permea.io.export.tabulate import STEP, monotone, relative_permeability, rows, saturation_rows

_LIQUID, _GAS = "LIQUID_RESIDUAL_SATURATION", "GAS_RESIDUAL_SATURATION"
_SCALED = np.linspace(0.01, 1, 100)  # where a native form is compared with the law
_MAX_PRESSURE = 1e9  # Pa; PFLOTRAN's own default cap


_Form = tuple[str, dict[str, float], np.ndarray]  # a native keyword, its entries, and the values they give


class _Retention(NamedTuple):
    """A native retention curve, and the scaled saturation that it gives at some suctions."""

    card: Card
    suctions: np.ndarray
    scaled: np.ndarray


def curves(request: Request, laws: Mapping[str, FittedLaw], notes: list[str]) -> dict[str, Card]:
    """The cards for those of `pc`, `wetting` and `nonwetting` that the laws give."""
    cards: dict[str, Card] = {}
    if "retention" in laws:
        cards |= _soil(request, laws["retention"], laws.get("conductivity"), notes)
    elif "conductivity" in laws:
        raise InputError(
            "conductivity: a law of suction needs a retention curve; name it with --set retention=NAME"
        )
    if "pc" in laws:
        cards["pc"] = _capillary_pressure(request, laws["pc"], notes)
    for role in ("wetting", "nonwetting"):
        if role in laws:
            cards[role] = _permeability(laws[role], is_gas=role == "nonwetting")
    return cards


def _capillary_pressure(request: Request, law: FittedLaw, notes: list[str]) -> Card:
    """Richards mode inverts the table and misreads a pressure below the last row's, so it ends at zero."""
    saturation, values = saturation_rows([law], *saturation_range(law))
    pressure = monotone(values, law.closure.name, rising=False) * pascals_per_unit(request, law)
    if pressure[-1] > 0:
        saturation[-1] = min(saturation[-1], 1 - STEP / 2)
        notes.append(f"Capillary pressure falls from its last {pressure[-1]:.4g} Pa to 0 at full saturation.")
    if saturation[-1] < 1:
        saturation, pressure = np.append(saturation, 1), np.append(pressure, min(pressure[-1], 0))
    return _pressure_table(law, np.array([saturation, pressure]))


@np.errstate(all="ignore")
def _permeability(law: FittedLaw, is_gas: bool) -> Card:
    table = saturation_rows([law], 0.0, 1.0)
    table[1] = relative_permeability(table[1], law.closure.name)
    low, high = saturation_range(law)
    scaled = np.append(0, _SCALED)
    values = at_saturation(law, high - scaled * (high - low) if is_gas else low + scaled * (high - low))
    for keyword, entries, native in _native_permeabilities(law, scaled, values, is_gas):
        if is_same(values, native):
            return Card(f"PERMEABILITY_FUNCTION {keyword}", {_LIQUID: low, **entries})
    # Beyond its residual a table reads as zero, which is right only if the law ends at zero.
    residual = 0.0 if values[0] > 1e-9 else 1 - high if is_gas else low
    return _permeability_table(law, table, {_LIQUID: low, _GAS: residual} if is_gas else {_LIQUID: residual})


def _native_permeabilities(
    law: FittedLaw, scaled: np.ndarray, values: np.ndarray, is_gas: bool
) -> Iterator[_Form]:
    high = saturation_range(law)[1]
    if not is_gas and high == 1:  # these two have neither a gas residual nor an end point
        if m := law.parameters.get("m"):
            yield "MUALEM_VG_LIQ", {"M": m}, _mualem(scaled, m)
        if pores := law.parameters.get("lam"):
            yield "BURDINE_BC_LIQ", {"LAMBDA": pores}, scaled ** (3 + 2 / pores)
    top, exponent = values[-1], np.log(values[50] / values[-1]) / np.log(scaled[50])
    if exponent > 0:
        entries = {_GAS: 1 - high, "KR_MAX": top, "N": exponent}
        yield f"MODIFIED_BROOKS_COREY_{'GAS' if is_gas else 'LIQ'}", entries, top * scaled**exponent


def _mualem(scaled: np.ndarray, m: float) -> np.ndarray:
    return np.sqrt(scaled) * (1 - (1 - scaled ** (1 / m)) ** m) ** 2


def _permeability_table(law: FittedLaw, table: np.ndarray, residuals: Mapping[str, float]) -> Card:
    phase = "GAS" if _GAS in residuals else "LIQ"
    file = f"{word(law.closure.name)}_{phase.lower()}.dat"
    return Card(f"PERMEABILITY_FUNCTION TABLE_{phase}", {"FILE": file, **residuals}, rows=table)


def _pressure_table(law: FittedLaw, table: np.ndarray) -> Card:
    entries = {
        "FILE": f"{word(law.closure.name)}_pc.dat",
        _LIQUID: table[0, 0],
        "MAX_CAPILLARY_PRESSURE": table[1, 0],
    }
    return Card("SATURATION_FUNCTION LOOKUP_TABLE", entries, rows=table, unit="Pa")


def _soil(
    request: Request, retention: FittedLaw, conductivity: FittedLaw | None, notes: list[str]
) -> dict[str, Card]:
    """Laws of suction as functions of saturation: the water content over its value at no suction."""
    pascals, name = pascals_per_suction(request, retention), retention.closure.name
    wettest, driest = retention.closure.domain[0]
    driest = min(driest, _MAX_PRESSURE / pascals)
    if wettest < 0:
        raise InputError(
            f"closure.{name}.domain: a retention curve must be a law of suction, which is never negative"
        )
    full = float(retention(0.0))
    notes.append(f"Saturation is {name} over {full:.8g}; for a water content, that is the POROSITY.")
    suctions = np.append(np.geomspace(driest, 1e-12 * driest, 49), 0)
    monotone(retention(suctions), name, rising=True)

    def table(column: FittedLaw | None, scale: float) -> np.ndarray:
        def columns(x: np.ndarray) -> np.ndarray:
            return np.array([retention(-x) / full, scale * (column(-x) if column else -x)])

        return _distinct_saturations(rows(columns, -suctions, relative=1e-2 if column else 1e-3))

    native = _native_retention(retention, driest, pascals)
    cards = {"pc": native.card if native else _pressure_table(retention, table(None, pascals))}
    if conductivity is None:
        return cards
    residual = {_LIQUID: float(cards["pc"].entries[_LIQUID])}
    saturated = float(conductivity(0.0))
    notes.append(f"Relative permeability is {conductivity.closure.name} over {saturated:.8g}.")
    if native:
        values = conductivity(native.suctions) / saturated
        for keyword, entries, formula in _native_conductivities(native, values):
            if is_same(values, formula):
                return cards | {"wetting": Card(f"PERMEABILITY_FUNCTION {keyword}", {**residual, **entries})}
    relative = table(conductivity, 1 / saturated)
    relative[1] = relative_permeability(relative[1], conductivity.closure.name)
    return cards | {"wetting": _permeability_table(conductivity, relative, residual)}


def _native_retention(retention: FittedLaw, driest: float, pascals: float) -> _Retention | None:
    """Van Genuchten's or Brooks and Corey's curve, if the law's parameters make it one."""
    known, full = retention.parameters, float(retention(0.0))
    if not (known.get("alpha", 0) > 0 and (known.get("n", 0) > 1 or known.get("lam", 0) > 0)):
        return None
    alpha = known["alpha"]
    suctions = np.minimum(np.geomspace(0.3, 30, 100) / alpha, driest)
    if known.get("n", 0) > 1:
        keyword, shape = "VAN_GENUCHTEN", {"M": 1 - 1 / known["n"]}
        scaled = (1 + (alpha * suctions) ** known["n"]) ** -shape["M"]
    else:
        keyword, shape = "BROOKS_COREY", {"LAMBDA": known["lam"]}
        scaled = np.maximum(alpha * suctions, 1) ** -known["lam"]
    if scaled[-1] == 1:
        return None
    # A residual that the study held is not among the parameters.
    dry = max(
        known.get("theta_r", (float(retention(suctions[-1])) - full * scaled[-1]) / (1 - scaled[-1])), 0
    )
    if not is_same(retention(suctions), dry + (full - dry) * scaled):
        return None
    entries = {_LIQUID: dry / full, "ALPHA": alpha / pascals, **shape}
    return _Retention(Card(f"SATURATION_FUNCTION {keyword}", entries), suctions, scaled)


def _native_conductivities(retention: _Retention, values: np.ndarray) -> Iterator[_Form]:
    if m := float(retention.card.entries.get("M", 0)):
        yield "MUALEM_VG_LIQ", {"M": m}, _mualem(retention.scaled, m)
    if 0 < values[-1] < 1:
        exponent = np.log(values[-1]) / np.log(retention.scaled[-1])
        yield "MODIFIED_BROOKS_COREY_LIQ", {_GAS: 0, "KR_MAX": 1, "N": exponent}, retention.scaled**exponent


def _distinct_saturations(table: np.ndarray) -> np.ndarray:
    """Where the curve is flat, its wettest row alone."""
    kept = [table.shape[1] - 1]
    for row in reversed(range(kept[0])):
        if table[0, kept[-1]] - table[0, row] >= STEP / 100:
            kept.append(row)
    return table[:, kept[::-1]]

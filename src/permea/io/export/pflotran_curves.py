"""PFLOTRAN's functions of saturation: a native form where one is the same function, else a table."""

from collections.abc import Iterator, Mapping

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


def curves(request: Request, laws: Mapping[str, FittedLaw], notes: list[str]) -> dict[str, Card]:
    """The cards for those of `pc`, `wetting` and `nonwetting` that the laws give."""
    cards = {}
    if "retention" in laws:
        cards |= _soil(request, laws["retention"], laws.get("conductivity"), notes)
    elif "conductivity" in laws:
        raise InputError(
            "conductivity: a law of suction needs a retention curve; name it with --set retention=NAME"
        )
    if "pc" in laws:
        table = saturation_rows([laws["pc"]], saturation_range(laws["pc"])[0], 1.0)
        table[1] = monotone(table[1], laws["pc"].closure.name, rising=False) * pascals_per_unit(
            request, laws["pc"]
        )
        cards["pc"] = _pressure_table(laws["pc"], table)
    for role in ("wetting", "nonwetting"):
        if role in laws:
            cards[role] = _permeability(laws[role], is_gas=role == "nonwetting")
    return cards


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
) -> Iterator[tuple[str, dict[str, float], np.ndarray]]:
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
    entries = {"FILE": f"{word(law.closure.name)}_{phase.lower()}.dat", **residuals}
    return Card(f"PERMEABILITY_FUNCTION TABLE_{phase}", entries, rows=table)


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
    pascals, name = pascals_per_suction(request), retention.closure.name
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

        return _distinct_saturations(rows(columns, -suctions, relative=True))

    native = _van_genuchten(retention, driest)
    if native:
        residual, alpha, m, scaled = native
        cards = {
            "pc": Card(
                "SATURATION_FUNCTION VAN_GENUCHTEN", {_LIQUID: residual, "ALPHA": alpha / pascals, "M": m}
            )
        }
    else:
        cards = {"pc": _pressure_table(retention, table(None, pascals))}
    if conductivity is None:
        return cards
    saturated = float(conductivity(0.0))
    notes.append(f"Relative permeability is {conductivity.closure.name} over {saturated:.8g}.")
    if native and is_same(conductivity(_probes(alpha, driest)) / saturated, _mualem(scaled, m)):
        return cards | {"wetting": Card("PERMEABILITY_FUNCTION MUALEM_VG_LIQ", {_LIQUID: residual, "M": m})}
    relative = table(conductivity, 1 / saturated)
    relative[1] = relative_permeability(relative[1], conductivity.closure.name)
    return cards | {
        "wetting": _permeability_table(conductivity, relative, {_LIQUID: float(cards["pc"].entries[_LIQUID])})
    }


def _probes(alpha: float, driest: float) -> np.ndarray:
    return np.minimum(np.geomspace(0.3, 30, 100) / alpha, driest)


def _van_genuchten(retention: FittedLaw, driest: float) -> tuple[float, float, float, np.ndarray] | None:
    """The residual saturation, alpha, m, and the scaled saturation at the probes, if it has that form."""
    if not {"theta_r", "alpha", "n"} <= retention.parameters.keys():
        return None
    dry, alpha, n = (retention.parameters[key] for key in ("theta_r", "alpha", "n"))
    full, suctions = float(retention(0.0)), _probes(alpha, driest)
    scaled = (1 + (alpha * suctions) ** n) ** (1 / n - 1)
    same = dry >= 0 and is_same(retention(suctions), dry + (full - dry) * scaled)
    return (dry / full, alpha, 1 - 1 / n, scaled) if same else None


def _distinct_saturations(table: np.ndarray) -> np.ndarray:
    """Where the curve is flat, its wettest row alone."""
    kept = [table.shape[1] - 1]
    for row in reversed(range(kept[0])):
        if table[0, kept[-1]] - table[0, row] >= STEP / 100:
            kept.append(row)
    return table[:, kept[::-1]]

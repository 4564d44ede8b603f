"""Laws as PFLOTRAN's CHARACTERISTIC_CURVES and ISOTHERM_REACTIONS blocks."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from permea.closures.fitted import FittedLaw
from permea.errors import InputError
from permea.io.export.pflotran_cards import MAX_WORD, Card, is_same, word
from permea.io.export.pflotran_curves import curves
from permea.io.export.request import Request, commented
from permea.io.export.roles import ROLES, cast, credits
from permea.io.units import read_unit, to_si

_NEEDED = {"pc": "a SATURATION_FUNCTION", "wetting": "a PERMEABILITY_FUNCTION for the liquid"}


def write_pflotran(request: Request) -> str:
    laws = cast(request)
    if not laws:
        raise InputError(
            "pflotran: no closure is a law of saturation or suction, or an isotherm; "
            f"name one with --set ROLE=NAME, for ROLE in {', '.join(ROLES)}"
        )
    notes, blocks = [*request.heading(), *credits(request, laws)], []
    if cards := curves(request, laws, notes):
        name = word(next(law.closure.name for role, law in laws.items() if role != "isotherm"))
        blocks.append(Card(f"CHARACTERISTIC_CURVES {name}", inner=list(cards.values())))
        notes += [f"Add {card}, which was not fitted." for role, card in _NEEDED.items() if role not in cards]
    if "isotherm" in laws:
        blocks.append(Card("ISOTHERM_REACTIONS", inner=[_isotherm(request, laws["isotherm"], notes)]))
    lines = [*commented("#", notes), *(line for block in blocks for line in block.lines())]
    for block in blocks:
        for name, table in block.files().items():
            lines += _delivered(name, table, request.options.tables)
    return "\n".join(lines) + "\n"


def _delivered(name: str, table: str, folder: str | None) -> list[str]:
    """Write a table file, or give the lines that carry it in a part of the deck that PFLOTRAN skips."""
    if folder is None:
        advice = f"Save the next table as {name}, or export with --set tables=FOLDER."
        return ["", *commented("#", [advice]), "SKIP", *table.splitlines(), "NOSKIP"]
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(table, encoding="ascii")
    except OSError as error:
        raise InputError(f"tables: {error.filename}: {error.strerror}") from None
    return []


def _isotherm(request: Request, law: FittedLaw, notes: list[str]) -> Card:
    """PFLOTRAN's isotherms give moles per cubic metre of bulk, of moles per kilogram of water."""
    options, name = request.options, law.closure.name
    species = options.species or word(law.closure.arguments[0])
    if not re.fullmatch(rf"[A-Za-z(][\w()+.:-]{{0,{MAX_WORD - 1}}}", species, re.ASCII):
        raise InputError(f"species: {species!r} is not a name that PFLOTRAN reads as one word")
    molality_per_unit = options.molality or _molality(law)
    to_bulk = molality_per_unit * _solid_per_bulk(request)
    notes += [
        f"Put ISOTHERM_REACTIONS under CHEMISTRY, SORPTION. Its species is {species} (--set species).",
        f"One unit of {law.closure.arguments[0]} is taken as {molality_per_unit:g} mol/kg of water, and one "
        f"of {name} as {to_bulk:g} mol/m^3 of bulk (--set molality, bulk_density).",
    ]
    high = law.closure.domain[0][1]
    amounts = np.geomspace(1e-4, 1, 101) * (high if np.isfinite(high) else 10 * law.data_range[0][1])
    amounts = amounts[amounts >= law.closure.domain[0][0]]
    molality, sorbed = amounts * molality_per_unit, law(amounts) * to_bulk
    for entries, native in _native_isotherms(molality, sorbed):
        if is_same(sorbed, native) and all(isinstance(x, str) or x > 0 for x in entries.values()):
            return Card(species, entries)
    raise InputError(
        f"pflotran: {name} ({law.family}) is not a linear, Langmuir or Freundlich isotherm, and PFLOTRAN "
        f"has no tabulated one; fit again with --set closure.{name}.family=langmuir or freundlich, "
        "or export as fortran"
    )


def _molality(law: FittedLaw) -> float:
    """A column's isotherm names its concentration's unit. A litre of water is taken as a kilogram."""
    text, per_mass, _ = law.closure.unit.partition(" x cm3/g")
    with suppress(InputError):
        unit, molar = read_unit(text, "molality"), read_unit("mol/L", "molality")
        if per_mass and unit.powers == molar.powers:
            return unit.size / molar.size
    return 1.0


def _solid_per_bulk(request: Request) -> float:
    """The bulk density in kg/m3, by which a law in cm3/g becomes one per volume; 1 if it already is."""
    if density := request.options.bulk_density or request.kernel.get("bulk_density"):
        return to_si(density, "density", "bulk_density")
    if request.summary["kernel"] not in ("column", "flow"):
        return 1.0
    # A tracer's sorbed amount times its bulk density is per litre of bulk, in any consistent units.
    density = request.summary["input"].get("tracer", {}).get("bulk_density")
    if not isinstance(density, int | float):
        raise InputError(
            'bulk_density: the study has no single one; give it, as in --set bulk_density="1.5 g/cm3"'
        )
    return 1e3 * density


def _native_isotherms(c: np.ndarray, s: np.ndarray) -> list[tuple[dict[str, float | str], np.ndarray]]:
    """Each form through the first and last points. Any keyword after B or N would make it linear again."""
    with np.errstate(all="ignore"):
        linear = s[-1] / c[-1]
        power = np.log(s[-1] / s[0]) / np.log(c[-1] / c[0])
        factor = s[-1] / c[-1] ** power
        capacity = (c[-1] - c[0]) / (c[-1] / s[-1] - c[0] / s[0])
        affinity = 1 / (capacity * c[0] / s[0] - c[0])
        return [
            ({"TYPE": "LINEAR", "DISTRIBUTION_COEFFICIENT": linear}, linear * c),
            (
                {"TYPE": "FREUNDLICH", "DISTRIBUTION_COEFFICIENT": factor, "FREUNDLICH_N": 1 / power},
                factor * c**power,
            ),
            (
                {"TYPE": "LANGMUIR", "DISTRIBUTION_COEFFICIENT": affinity, "LANGMUIR_B": capacity},
                capacity * affinity * c / (1 + affinity * c),
            ),
        ]

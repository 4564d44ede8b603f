"""Eclipse's SWOF table: water saturation, both relative permeabilities and capillary pressure."""

import numpy as np

from permea.errors import InputError
from permea.io.export.pressures import pascals_per_unit
from permea.io.export.request import Request, commented
from permea.io.export.roles import cast, credits, saturation_range
from permea.io.export.tabulate import STEP, TOLERANCE, monotone, relative_permeability, saturation_rows
from permea.io.units import read_unit

_PRESSURE_UNITS = {"metric": "bar", "field": "psi"}


def write_swof(request: Request) -> str:
    laws = {role: law for role, law in cast(request).items() if role in ("wetting", "nonwetting", "pc")}
    if not laws.keys() - {"pc"}:
        raise InputError(
            "swof: no closure is a relative permeability of saturation; name one with --set wetting=NAME"
        )
    low = min(saturation_range(law)[0] for law in laws.values())
    high = max(saturation_range(law)[1] for law in laws.values())
    saturation, *values = saturation_rows(list(laws.values()), low, 1.0)
    fitted = dict(zip(laws, values, strict=True))
    notes = [*request.heading(), *credits(request, laws)]

    line = np.minimum((saturation - low) / (high - low), 1)
    columns = [saturation]
    for role, label, straight in (("wetting", "krw", line), ("nonwetting", "krow", 1 - line)):
        if role in laws:
            name = laws[role].closure.name
            columns.append(
                monotone(relative_permeability(fitted[role], name), name, rising=role == "wetting")
            )
        else:
            columns.append(straight)
            notes.append(f"WARNING: {label} was NOT fitted. Its column is a straight line, to be replaced.")
    unit = _PRESSURE_UNITS[request.options.units]
    if "pc" in laws:
        pc = monotone(fitted["pc"], laws["pc"].closure.name, rising=False)
        columns.append(pc * pascals_per_unit(request, laws["pc"]) / read_unit(unit, "units").size)
    else:
        columns.append(np.zeros_like(saturation))
        notes.append("Capillary pressure was not fitted, and is written as zero.")

    table = _immobile_at_ends(np.column_stack(columns), notes)
    notes += [f"Needs TABDIMS item 3 (NSSFUN) of at least {len(table)}.", f"Sw, krw, krow, Pcow in {unit}"]
    body = ["".join(f"{value:18.10g}" for value in row) for row in table]
    return "\n".join([*commented("--", notes), "SWOF", *body, "/", ""])


def _immobile_at_ends(table: np.ndarray, notes: list[str]) -> np.ndarray:
    """The format requires that water is immobile in the first row, and oil in the last."""
    for end, column, label, inward in ((0, 1, "krw", 1), (-1, 2, "krow", -1)):
        if table[end, column] > TOLERANCE * table[:, column].max():
            notes.append(
                f"{label} steps from {table[end, column]:.4g} to the 0 that SWOF requires at its end."
            )
            beside = table[end].copy()
            beside[0] += inward * STEP / 2
            table = np.insert(table, 1 if end == 0 else -1, beside, axis=0)
        table[end, column] = 0
    return table

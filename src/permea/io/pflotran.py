"""PFLOTRAN's observation and mass-balance output, as the plain tables that `read_table` takes."""

import csv
import re
from pathlib import Path

import pandas as pd

from permea.errors import InputError

_HEADER = re.compile(r'\A(?P<title>.*\n)?? *(?P<names>"(1-)?Time *\[.*)\n(?= +[-\d])')
_COLUMN_NUMBER = re.compile(r"^ *\d+-")
_CELL_AND_POSITION = re.compile(r"( \(\d+\))? \([-+.\dE ]+\) *$|( -?\d*\.\d*(E[-+]\d+)?){3} *$")
_SNAPSHOT = re.compile(r"Time: *(?P<time>[\d.]+E[-+]\d+) (?P<unit>\w+)")
_BARE_EXPONENT = re.compile(r"(?<=\d)([-+]\d{3})\b")  # Fortran drops the E of 1.0E-100


def as_plain_text(text: str) -> str:
    """PFLOTRAN's text output with tabs between cells, line for line; any other text unchanged.

    Its header is separated by commas and its rows by spaces. Names lose their column number and position.
    """
    header = _HEADER.match(text)
    if header is None:
        return text
    quoted = next(csv.reader([header["names"]], skipinitialspace=True))
    names = [_CELL_AND_POSITION.sub("", _COLUMN_NUMBER.sub("", name)) for name in quoted]
    if len(set(names)) < len(names):  # a region of several cells: only the position tells them apart
        names = [_COLUMN_NUMBER.sub("", name) for name in quoted]
    body = _BARE_EXPONENT.sub(r"E\1", text[header.end() :]).replace(",", " ")
    rows = ("\t".join(line.split()) for line in body.split("\n"))
    return "\n" * bool(header["title"]) + "\n".join(["\t".join(names), *rows])


def read_observed_regions(path: Path) -> pd.DataFrame:
    """HDF5 observation output as a long table. A `run` is one cell, named `region:cell` with cells from 1."""
    import h5py

    snapshots = []
    with h5py.File(path) as file:
        regions = {
            name: group for name, group in file.items() if isinstance(group, h5py.Group) and "Domain" in group
        }
        for name, region in regions.items():
            centres = {axis: region[f"Domain/{axis.upper()}C"][()] for axis in "xyz"}
            runs = [f"{name}:{cell + 1}" for cell in range(len(centres["x"]))]
            for title, group in region.items():
                if time := _SNAPSHOT.fullmatch(title):
                    values = {variable: cells[()] for variable, cells in group.items()}
                    clock = {f"Time [{time['unit']}]": float(time["time"])}
                    snapshots.append(pd.DataFrame({"run": runs, **clock, **centres, **values}))
    if not snapshots:
        raise InputError(
            f"{path}: is not PFLOTRAN's HDF5 observation output: no region has a Domain and times"
        )
    table = pd.concat(snapshots)
    return table.sort_values(list(table.columns[:2]), ignore_index=True)

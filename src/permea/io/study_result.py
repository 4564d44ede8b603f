"""The files of a fit: a table for each closure, the observations beside their fits, and a kernel's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from permea.closures.fitted import FittedLaw
from permea.expressions import parse
from permea.io.npz import read_arrays, write_arrays
from permea.kernels.model import Closure

_LABELS = ("run", "series")
_MOST_CSV_ROWS = 200_000


def write_fit(
    folder: Path, laws: Mapping[str, FittedLaw], runs: pd.DataFrame, extras: Mapping[str, np.ndarray]
) -> None:
    for name, law in laws.items():
        pd.DataFrame(law.table).to_csv(folder / f"closure_{name}.csv", index=False)
    arrays: dict[str, Any] = {name: runs[name].to_numpy() for name in runs if name not in _LABELS}
    for name in _LABELS:
        arrays |= {
            name: runs[name].cat.codes.to_numpy(),
            f"{name} names": np.array(runs[name].cat.categories, dtype=str),
        }
    write_arrays(folder / "fitted.npz", arrays)
    if len(runs) <= _MOST_CSV_ROWS:
        # A spreadsheet would run a name that starts like a formula.
        labels = {x: runs[x].astype(str).str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True) for x in _LABELS}
        runs.assign(**labels).to_csv(folder / "fitted.csv", index=False)
    if extras:
        write_arrays(folder / "extras.npz", extras)


def read_fit(
    folder: Path, summary: Mapping[str, Any]
) -> tuple[dict[str, FittedLaw], pd.DataFrame, dict[str, np.ndarray]]:
    laws = {name: _read_law(folder, name, entry) for name, entry in summary["closures"].items()}
    arrays = read_arrays(folder / "fitted.npz")
    labels = {x: pd.Categorical.from_codes(arrays.pop(x), arrays.pop(f"{x} names").tolist()) for x in _LABELS}
    extras = read_arrays(folder / "extras.npz") if (folder / "extras.npz").exists() else {}
    return laws, pd.DataFrame(labels | arrays), extras


def declared(closure: Closure) -> dict[str, Any]:
    """What a closure declares, for strict JSON, in which an infinite end becomes null."""
    keys = (
        "arguments",
        "domain",
        "range",
        "shape",
        "through",
        "max_slope",
        "log_argument",
        "log_value",
        "unit",
    )
    return {key: getattr(closure, key) for key in keys}


def _read_law(folder: Path, name: str, entry: Mapping[str, Any]) -> FittedLaw:
    def ends(pair: list[float | None]) -> tuple[float, float]:
        return -np.inf if pair[0] is None else pair[0], np.inf if pair[1] is None else pair[1]

    stated = entry["declared"]
    parts: dict[str, Any] = {key: tuple(map(tuple, stated[key])) for key in ("shape", "through")}
    parts |= {"arguments": tuple(stated["arguments"]), "domain": tuple(map(ends, stated["domain"]))}
    closure = Closure(name, **{**stated, **parts, "range": ends(stated["range"])})
    text = pd.read_csv(folder / f"closure_{name}.csv", dtype=object)  # Python reads every digit
    columns = (*closure.arguments, "value", "low", "high", "network")
    table = {x: text[x].to_numpy().astype(float) for x in columns}
    formula = parse(entry["expression"], f"closures.{name}.expression", closure.arguments)
    ranges = tuple(map(ends, np.reshape(entry["data_range"], (-1, 2)).tolist()))
    return FittedLaw(closure, entry["family"], entry["parameters"], formula, ranges, table)

"""The points at which a result is sampled: a file, a table or an array."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from permea.errors import InputError
from permea.io.tables import read_table
from permea.problem.fields import shown

Where = Callable[[int], str]
"""Names a row in a message."""


def read_columns(
    source: Any, wanted: Sequence[str], unwanted: Sequence[str] = ()
) -> tuple[np.ndarray, Where]:
    """Rows (n, wanted) of finite numbers. A table may have other columns, but none of `unwanted`."""
    if not isinstance(source, str | PathLike | pd.DataFrame | Mapping):
        return _from_array(source, wanted), lambda row: f"point {row + 1}"
    table = read_table(pd.DataFrame(source) if isinstance(source, Mapping) else source)
    present = table.present([*wanted, *unwanted])
    for name in wanted:
        if name not in present:
            raise InputError(f"{table.name}: needs the columns {', '.join(wanted)}, but has no {name!r}")
    for name in set(unwanted) & set(present):
        raise InputError(f"{name}: given both as a column of {table.name} and as a keyword")
    return np.column_stack([table.numbers(name) for name in wanted]), table.where


def refuse_outside(outside: np.ndarray, points: np.ndarray, where: Where) -> None:
    if outside.any():
        row = int(outside.argmax())
        raise InputError(f"{where(row)}: {shown(points[row])} is outside the domain")


def _from_array(source: Any, wanted: Sequence[str]) -> np.ndarray:
    expected = f"points: expected rows of finite numbers ({', '.join(wanted)})"
    try:
        rows = np.atleast_2d(np.asarray(source, dtype=float))
    except (TypeError, ValueError):
        raise InputError(expected) from None
    if rows.shape[1:] != (len(wanted),) or not len(rows) or not np.isfinite(rows).all():
        raise InputError(f"{expected}, got an array of shape {rows.shape}")
    return rows

"""Points at which to sample a family, each with its member's parameters."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from permea.errors import InputError, unknown_name
from permea.grids.grid import OUTSIDE
from permea.io.tables import read_table
from permea.pinn.family.network import FamilyNetwork, Queries
from permea.problem.fields import AXES, shown

_ROUND_OFF = 1e-9  # an end of a range that was typed to ten figures is inside it

Where = Callable[[int], str]


def read_queries(network: FamilyNetwork, source: Any, given: Mapping[str, Any]) -> Queries:
    """Refuses a point outside the domain, and a value outside its range."""
    names, axes = network.family.names, AXES[: network.mesh.dimension]
    for name in given.keys() - names:
        raise InputError(unknown_name("parameter", name, names))
    wanted = [*axes, *(name for name in names if name not in given)]
    if isinstance(source, str | PathLike | pd.DataFrame | Mapping):
        columns, where = _from_table(source, wanted, given)
    else:
        columns, where = _from_array(source, wanted), lambda row: f"point {row + 1}"
    points = np.column_stack([columns[axis] for axis in axes])
    values = [
        _in_range(name, given[name], ends, len(points), lambda row: "")
        if name in given
        else _in_range(name, columns[name], ends, len(points), lambda row: f"{where(row)}: ")
        for name, ends in zip(names, network.family.ranges, strict=True)
    ]
    queries = network.queries(points, np.column_stack(np.broadcast_arrays(*values)))
    if (outside := queries.cells == OUTSIDE).any():
        row = int(outside.argmax())
        raise InputError(f"{where(row)}: {shown(points[row])} is outside the domain")
    return queries


def _from_table(
    source: Any, wanted: list[str], given: Mapping[str, Any]
) -> tuple[dict[str, np.ndarray], Where]:
    table = read_table(pd.DataFrame(source) if isinstance(source, Mapping) else source)
    present = table.present([*wanted, *given])
    for name in wanted:
        if name not in present:
            raise InputError(f"{table.name}: needs the columns {', '.join(wanted)}, but has no {name!r}")
    for name in given.keys() & present:
        raise InputError(f"{name}: given both as a column of {table.name} and as a keyword")
    return {name: table.numbers(name) for name in wanted}, table.where


def _from_array(source: Any, wanted: list[str]) -> dict[str, np.ndarray]:
    expected = f"points: expected rows of finite numbers ({', '.join(wanted)})"
    try:
        rows = np.atleast_2d(np.asarray(source, dtype=float))
    except (TypeError, ValueError):
        raise InputError(expected) from None
    if rows.shape[1:] != (len(wanted),) or not len(rows) or not np.isfinite(rows).all():
        raise InputError(f"{expected}, got an array of shape {rows.shape}")
    return dict(zip(wanted, rows.T, strict=True))


def _in_range(name: str, given: Any, ends: np.ndarray, count: int, where: Where) -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(given, dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"{name}: expected a number, got {given!r:.60}") from None
    if values.shape not in ((1,), (count,)):
        raise InputError(f"{name}: expected one value, or one for each of the {count} points")
    low, high = ends + _ROUND_OFF * np.minimum(abs(ends), np.ptp(ends)) * [-1, 1]
    if not (inside := (values >= low) & (values <= high)).all():
        row = int(inside.argmin())
        raise InputError(
            f"{where(row)}{name} = {values[row]:.10g} is outside [{ends[0]:.10g}, {ends[1]:.10g}], "
            "the range that the network was trained on"
        )
    return values.clip(*ends)

"""Points at which to sample a family, each with its member's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from permea.errors import InputError, unknown_name
from permea.grids.grid import OUTSIDE
from permea.io.points import Where, read_columns, refuse_outside
from permea.pinn.family.network import FamilyNetwork, Queries
from permea.problem.fields import AXES

_ROUND_OFF = 1e-9  # an end of a range that was typed to ten figures is inside it


def read_queries(network: FamilyNetwork, source: Any, given: Mapping[str, Any]) -> Queries:
    """Refuses a point outside the domain, and a value outside its range."""
    names, axes = network.family.names, AXES[: network.mesh.dimension]
    for name in given.keys() - names:
        raise InputError(unknown_name("parameter", name, names))
    wanted = [*axes, *(name for name in names if name not in given)]
    rows, where = read_columns(source, wanted, list(given))
    points, columns = rows[:, : len(axes)], dict(zip(wanted, rows.T, strict=True))
    values = [
        _in_range(name, given[name], ends, len(points), lambda row: "")
        if name in given
        else _in_range(name, columns[name], ends, len(points), lambda row: f"{where(row)}: ")
        for name, ends in zip(names, network.family.ranges, strict=True)
    ]
    queries = network.queries(points, np.column_stack(np.broadcast_arrays(*values)))
    refuse_outside(queries.cells == OUTSIDE, points, where)
    return queries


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

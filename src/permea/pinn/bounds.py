"""The bounds that the maximum principle gives, established from the formulas by interval arithmetic."""

import numpy as np

from permea.problem.domain import Side
from permea.problem.fields import Field
from permea.problem.problem import Problem
from permea.problem.survey import halve, has_sign

_MAX_HALVINGS = 40
_MAX_PIECES = 20_000
_TIGHT = 1e-7  # of a field's range on a side: a value this close to the proved bound is taken as the bound


def pressure_limits(problem: Problem) -> tuple[float, float]:
    """The least and greatest pressure; infinite where a sink or source rules a bound out, or may."""
    return _floor(problem, 1), -_floor(problem, -1)


def _floor(problem: Problem, sign: int) -> float:
    """A lower bound on `sign * u`."""
    bounds = problem.domain.bounds
    if not (problem.has_pressure.any() and has_sign(problem.source, bounds, sign, problem.contains)):
        return -np.inf
    floor = np.inf
    for side, entry in zip(problem.sides, problem.conditions, strict=True):
        if entry and entry.kind == "pressure":
            floor = min(floor, _least(entry.value, sign, side))
        elif entry and _least(entry.value, -sign, side) < 0:
            return -np.inf
    return floor


def _least(field: Field, sign: int, side: Side) -> float:
    """A lower bound on `sign * field` over a side, by branch and bound."""
    if field.constant is not None:
        return sign * field.constant
    starts, ends, seen = side.start[None], side.end[None], np.zeros(0)
    for _ in range(_MAX_HALVINGS):
        values = sign * field.unchecked(np.concatenate([starts, (starts + ends) / 2, ends]))
        seen = np.concatenate([seen, values[np.isfinite(values)]])
        seen = np.array([seen.min(), seen.max()]) if len(seen) else seen
        proved = sign * field.bounds(np.minimum(starts, ends), np.maximum(starts, ends))[sign < 0]
        doubtful = proved < (seen[0] - _TIGHT * np.ptp(seen) if len(seen) else np.inf)
        if not doubtful.any():
            return float(seen[0])
        if doubtful.sum() > _MAX_PIECES:
            break
        starts, ends = _halved(starts[doubtful], ends[doubtful])
    return float(proved.min())


def _halved(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pieces of an edge in 2D, or of a box's face in 3D."""
    if starts.shape[1] == 3:
        return halve(starts, ends)
    middles = (starts + ends) / 2
    return np.concatenate([starts, middles]), np.concatenate([middles, ends])

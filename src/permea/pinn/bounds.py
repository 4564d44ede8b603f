"""The bounds that the maximum principle gives, established from the formulas by interval arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from permea.problem.domain import Side, ends_of
from permea.problem.fields import Field
from permea.problem.problem import Problem
from permea.problem.survey import halve, has_sign

_MAX_HALVINGS = 40
_MAX_PIECES = 20_000
_TIGHT = 1e-7  # of a field's range on the sides: a value this close to the proved bound is taken as the bound


def pressure_limits(problem: Problem) -> tuple[float, float]:
    """The least and greatest pressure; infinite where a sink or source rules a bound out, or may."""
    no_sink, no_source = (
        has_sign(problem.source, problem.domain.bounds, s, problem.contains) for s in (1, -1)
    )
    low, high = maximum_principle(problem, no_sink, no_source, _extremes)
    return float(low), float(high)


def maximum_principle(
    problem: Problem,
    no_sink: bool | np.ndarray,
    no_source: bool | np.ndarray,
    extremes: Callable[[Field, list[Side]], tuple[Any, Any]],
) -> tuple[np.ndarray, np.ndarray]:
    """The limits, given bounds on a field over some sides. Arrays run over a family's members."""
    low, high = np.inf, -np.inf
    for entry in problem.boundaries:
        if sides := [problem.sides[number] for number in problem.sides_under(entry)]:
            least, greatest = extremes(entry.value, sides)
            if entry.kind == "pressure":
                low, high = np.minimum(low, least), np.maximum(high, greatest)
            else:
                no_sink, no_source = no_sink & (greatest <= 0), no_source & (least >= 0)
    anchored = problem.has_pressure.any()
    return np.where(anchored & no_sink, low, -np.inf), np.where(anchored & no_source, high, np.inf)


def _extremes(field: Field, sides: list[Side]) -> tuple[float, float]:
    if field.constant is not None:
        return field.constant, field.constant
    # Edges are halved together; a box's faces, each along its own axes.
    groups = [sides] if len(sides[0].start) == 2 else [[side] for side in sides]
    least, negated = (min(_least(field, sign, *ends_of(group)) for group in groups) for sign in (1, -1))
    return least, -negated


def _least(field: Field, sign: int, starts: np.ndarray, ends: np.ndarray) -> float:
    """A lower bound on `sign * field` over some sides, by branch and bound."""
    seen = np.zeros(0)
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

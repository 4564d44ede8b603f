"""The maximum principle's bounds for thousands of members at once.

`pinn.bounds` refines its intervals for one problem. Here their number is fixed, so a bound may be looser.
"""

import numpy as np

from permea.problem.family import ProblemFamily
from permea.problem.fields import Field
from permea.problem.survey import halve

_PIECES = 16  # of each side


def pressure_bounds(family: ProblemFamily, values: np.ndarray) -> np.ndarray:
    """The least and greatest pressure (members, 2); infinite where a sink or source rules a bound out."""
    problem = family.member(values)
    limits, nothing = np.tile([np.inf, -np.inf], (len(values), 1)), np.array([-np.inf, np.inf])
    if not problem.has_pressure.any():
        return -limits

    def extremes(field: Field, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        least, greatest = field.bounds(low[:, None], high[:, None])
        return np.stack([least.min(axis=0), greatest.max(axis=0)], axis=1)

    low, high = problem.domain.bounds.T[:, None]
    ruled_out = extremes(problem.source, *halve(*halve(low, high))) * [-1, 1] > 0
    for entry in problem.boundaries:
        sides = [side for side, held in zip(problem.sides, problem.conditions, strict=True) if held is entry]
        if not sides:
            continue
        starts, ends = np.array([(side.start, side.end) for side in sides]).transpose(1, 0, 2)
        if problem.dimension == 2:
            ticks = np.linspace(starts, ends, _PIECES + 1)
            starts, ends = ticks[:-1].reshape(-1, 2), ticks[1:].reshape(-1, 2)
        found = extremes(entry.value, np.minimum(starts, ends), np.maximum(starts, ends))
        if entry.kind == "pressure":
            limits = np.where((found - limits) * [-1, 1] > 0, found, limits)
        else:
            ruled_out = ruled_out | (found[:, ::-1] * [1, -1] > 0)
    return np.where(ruled_out, nothing, limits)

"""The maximum principle's bounds for thousands of members at once.

`pinn.bounds` refines its intervals for one problem. Here their number is fixed, so a bound may be looser.
"""

import numpy as np

from permea.pinn.bounds import maximum_principle
from permea.problem.domain import Side, ends_of
from permea.problem.family import ProblemFamily
from permea.problem.fields import Field
from permea.problem.survey import halve

_PIECES = 16  # of each side


def pressure_bounds(family: ProblemFamily, values: np.ndarray) -> np.ndarray:
    """The least and greatest pressure (members, 2); infinite where a sink or source rules a bound out."""
    problem = family.member(values)
    least, greatest = _over_boxes(problem.source, *halve(*halve(*problem.domain.bounds.T[:, None])))
    limits = maximum_principle(problem, least >= 0, greatest <= 0, _over_sides)
    return np.stack([np.broadcast_to(limit, len(values)) for limit in limits], axis=1)


def _over_sides(field: Field, sides: list[Side]) -> tuple[np.ndarray, np.ndarray]:
    starts, ends = ends_of(sides)
    if starts.shape[1] == 2:
        ticks = np.linspace(starts, ends, _PIECES + 1)
        starts, ends = ticks[:-1].reshape(-1, 2), ticks[1:].reshape(-1, 2)
    return _over_boxes(field, np.minimum(starts, ends), np.maximum(starts, ends))


def _over_boxes(field: Field, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    least, greatest = field.bounds(low[:, None], high[:, None])
    return least.min(axis=0), greatest.max(axis=0)

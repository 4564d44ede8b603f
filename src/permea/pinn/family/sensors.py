"""The branch's inputs: a member's K, source and boundary values, read at a few points.

Each sensor comes with a shape, and the shapes weighted by the readings rebuild the whole field. Sensors are
placed one at a time where that errs most (empirical interpolation; Barrault et al., 2004).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from permea.problem.family import ProblemFamily, law_given

_MAX_SENSORS = 600
_MAX_ENTRIES = 4e7  # in the shapes of one field


class Shapes:
    """`rows[i]` is 1 at `places[i]` and 0 at the other places."""

    def __init__(self, size: int) -> None:
        self._rows = np.empty((max(min(_MAX_SENSORS, int(_MAX_ENTRIES / max(size, 1))), 9), size))
        self.places: list[int] = []

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: len(self.places)]

    @property
    def full(self) -> bool:
        return len(self.places) == len(self._rows)

    def learn(self, values: np.ndarray, excess: Callable[[np.ndarray], np.ndarray]) -> bool:
        """Add a sensor where `excess` of the absolute misfit is largest, if it is positive anywhere."""
        from scipy.linalg.blas import dger

        if not len(values) or self.full:
            return False
        misfit = values - values[self.places] @ self.rows
        misfit[self.places] = 0
        scores = excess(abs(misfit))
        place = int(scores.argmax())
        if not scores[place] > 0:
            return False
        shape = misfit / misfit[place]
        if self.places:
            dger(-1.0, shape, self.rows[:, place].copy(), a=self.rows.T, overwrite_a=True)
        self._rows[len(self.places)] = shape
        self.places.append(place)
        return True


@dataclass(frozen=True, eq=False)
class Readings:
    """Arrays (members, sensors)."""

    tensors: np.ndarray
    rates: np.ndarray  # of the source, then of the outflow
    pressures: np.ndarray  # the datum, then the others less the datum


@dataclass(frozen=True, eq=False)
class Sensors:
    tensor_points: np.ndarray
    tensor_zones: np.ndarray
    tensor_entries: np.ndarray  # counted along K's rows
    source_points: np.ndarray
    outflow_points: np.ndarray
    outflow_sides: np.ndarray
    pressure_points: np.ndarray  # the first gives the datum; none if no side has a pressure
    pressure_sides: np.ndarray

    def read(self, family: ProblemFamily, values: np.ndarray) -> Readings:
        """For members (members, parameters)."""
        problem, count = family.member(values), len(values)

        def spread(points: np.ndarray) -> np.ndarray:
            return np.broadcast_to(points[:, None], (len(points), count, problem.dimension))

        points, rows = spread(self.tensor_points).reshape(-1, problem.dimension), len(self.tensor_zones)
        tensors = tensors_at(family, points, self.tensor_zones.repeat(count), np.tile(values, (rows, 1)))
        outflows = problem.boundary_values(self.outflow_sides, spread(self.outflow_points))
        pressures = problem.boundary_values(self.pressure_sides, spread(self.pressure_points))
        pressures[1:] -= pressures[:1]
        return Readings(
            tensors.reshape(rows, count, -1)[np.arange(rows), :, self.tensor_entries].T,
            np.concatenate([problem.source(spread(self.source_points)), outflows]).T,
            pressures.T,
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[field.name] for field in fields(cls)))


def tensors_at(
    family: ProblemFamily, points: np.ndarray, zones: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """K at each point, by the law of its zone, for the member in its row of `values`."""
    tensors = np.empty((*points.shape, points.shape[1]))
    for zone, law in enumerate(family.template.laws):
        if (inside := zones == zone).any():
            tensors[inside] = law_given(law, family.named(values[inside])).at(points[inside])
    return tensors

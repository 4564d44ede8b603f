"""The units a recipe trains in. They are 1 for problems of the paper's magnitudes, which stay as posed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from permea.fv.meshing import mesh_problem
from permea.fv.solve import solve_cells
from permea.problem.problem import Problem

_COARSE_CELLS = {2: 32, 3: 10}
_PERMEABILITIES = (0.5, 2.0)  # the range that the mean largest principal value is brought into
_PRESSURES = (1.0, 100.0)  # and the pressure's variation


@dataclass(frozen=True, eq=False)
class Units:
    origin: np.ndarray
    length: float
    permeability: float
    pressure: float
    datum: float | None  # the least boundary pressure, which counts as 0; None if none is given
    extremes: np.ndarray  # the least and greatest pressure of a coarse solve, in these units

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Read the magnitudes from a coarse finite-volume solve."""
        coarse = mesh_problem(problem, (_COARSE_CELLS[problem.dimension],))
        pressure = solve_cells(coarse).pressure
        datum = float(coarse.pressure_range[0]) if coarse.pressure_range else None
        extremes = np.array([pressure.min(), pressure.max()]) - (datum or 0.0)
        unit = _unit(np.ptp([0, *extremes]), *_PRESSURES)
        low, high = problem.domain.bounds.T
        permeability = _unit(np.linalg.eigvalsh(coarse.tensors)[:, -1].mean(), *_PERMEABILITIES)
        return cls(low, float((high - low).max()), permeability, unit, datum, extremes / unit)

    @property
    def flux(self) -> float:
        return self.permeability * self.pressure / self.length


def _unit(size: float, least: float, greatest: float) -> float:
    """The unit nearest to 1 in which `size` lies within the range."""
    return float(size / np.clip(size, least, greatest)) or 1.0

"""A steady flow problem sampled onto a grid, and its solution."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from permea.grids.grid import Grid


@dataclass(frozen=True, eq=False)
class CellProblem:
    """`div v = q`, `v = -K grad u`, with one K per cell and one condition per boundary face."""

    grid: Grid
    tensors: np.ndarray  # (cells, d, d), symmetric. A zero on the diagonal blocks flow along that axis
    sources: np.ndarray  # (cells,), the total injected into each cell, wells included
    has_pressure: np.ndarray  # (faces,), true on the boundary faces whose pressure is given
    face_values: np.ndarray  # (faces,), that pressure, or else the face's total outflow; 0 inside
    # The least and greatest pressure given anywhere on the boundary, if known beyond the faces' centres.
    pressure_range: tuple[float, float] | None = None
    # How far sampling may have moved (total source - total outflow). Where no pressure is given, a
    # mismatch within it is spread over the sources and outflows; a larger one is refused.
    sampling_error: float = 0.0


@dataclass(frozen=True, eq=False)
class CellSolution:
    pressure: np.ndarray  # (cells,)
    face_flux: np.ndarray  # (faces,), the total along each face's normal
    cell_flux: np.ndarray  # (cells, d), the Darcy flux vector
    imbalance: np.ndarray  # (cells,), outflow minus source
    scheme: str
    converged: bool
    boundary_outflow: Mapping[str, float]
    mass_imbalance: float  # the worst cell's or the whole grid's, whichever is larger, over the total flow
    notes: tuple[str, ...] = ()

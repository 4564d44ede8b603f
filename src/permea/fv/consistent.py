"""The linear solution that the default method starts from, on grids that are not K-orthogonal.

On parallelograms MFD and MPFA nearly agree, except on coarse grids, where either may be the better one and
a weighted mean is taken. On other cells either can oscillate, so both are solved, and the smoother counts
for more. On triangles and tetrahedra strong anisotropy locks MFD, which can leave it smooth but wrong, so
there MPFA is taken unless it is plainly unstable.
"""

import numpy as np

from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import Flow
from permea.fv.halves import Halves, dot
from permea.fv.linear import Solver
from permea.fv.mfd import mfd
from permea.fv.mpfa import MAX_MEMORY, memory_needed, mpfa
from permea.grids.grid import OUTSIDE, sum_by

_NEARLY_ALL = 0.95  # of the cells
_COARSE = 600  # cells
_LOPSIDED = 5e-3  # see _parallelepipeds
_COMPARISON_MEMORY = 0.5  # GB, for MPFA as a second opinion
_HEDGE = 2  # MFD's weight to MPFA's 1, on coarse regular grids
_ALIKE = 8  # times MFD's roughness, up to which MPFA gets that share
_UNSTABLE = 20  # times MFD's roughness
_PREFERENCE = 8  # a solution's weight falls with this power of its roughness


def consistent_flow(problem: CellProblem, halves: Halves, solver: Solver) -> tuple[str, Flow]:
    """The scheme's name and its flow. A weighted mean of two flows is conservative and consistent too."""
    grid = problem.grid
    simplicial = np.mean(halves.by_cell.lengths == grid.dimension + 1) > 0.5
    affordable = memory_needed(grid) <= (MAX_MEMORY if simplicial else _COMPARISON_MEMORY)
    regular = bool(grid.axes) or _parallelepipeds(halves).mean() >= _NEARLY_ALL
    if not affordable or (regular and grid.cell_count > _COARSE):
        return "mfd", solver.solve(mfd(problem, halves))
    mimetic, multipoint = (solver.solve(scheme(problem, halves)) for scheme in (mfd, mpfa))
    if not multipoint.converged:
        return "mfd", mimetic
    if not mimetic.converged:
        return "mpfa", multipoint
    roughness = [_roughness(problem, halves, flow.pressure) for flow in (mimetic, multipoint)]
    ratio = roughness[1] / roughness[0] if roughness[0] else 1.0
    if simplicial and ratio <= _UNSTABLE:
        return "mpfa", multipoint
    odds = _HEDGE if regular and ratio <= _ALIKE else min(ratio, 1e3) ** _PREFERENCE
    pressure = (odds * mimetic.pressure + multipoint.pressure) / (odds + 1)
    flux = (odds * mimetic.flux + multipoint.flux) / (odds + 1)
    return "mfd+mpfa", Flow(pressure, flux, converged=True)


def _parallelepipeds(halves: Halves) -> np.ndarray:
    """True for the cells with two faces per axis, whose centres average nearly to the cell's own."""
    grid = halves.grid
    shifts = sum_by(halves.cells, halves.offsets, grid.cell_count)[halves.cells]
    lopsided = abs(dot(shifts, halves.normals)) > _LOPSIDED * grid.cell_volumes[halves.cells]
    return (halves.by_cell.lengths == 2 * grid.dimension) & (
        sum_by(halves.cells, lopsided, grid.cell_count) == 0
    )


def _roughness(problem: CellProblem, halves: Halves, pressure: np.ndarray) -> float:
    """The squared part of the pressure steps between cells that their fitted gradients do not explain."""
    grid, (first, second) = problem.grid, problem.grid.face_cells.T
    inner = second != OUTSIDE
    spans = np.where(inner[:, None], grid.cell_centres[second], grid.face_centres) - grid.cell_centres[first]
    steps = np.where(inner, pressure[second], problem.face_values) - pressure[first]
    # Faces without a pressure weigh just enough to fix a gradient that the others leave open.
    weights = np.where(inner | problem.has_pressure, 1, 1e-9) * grid.face_areas / np.sqrt(dot(spans, spans))
    weighted = (weights[:, None] * spans)[halves.faces]
    gradients = np.linalg.solve(
        halves.cell_sums(weighted, spans[halves.faces]), halves.cell_sums(weighted, steps[halves.faces, None])
    )[..., 0]
    unexplained = steps - dot(spans, gradients[first] + gradients[second]) / 2
    return float(inner * (grid.cell_volumes[first] + grid.cell_volumes[second]) @ unexplained**2)

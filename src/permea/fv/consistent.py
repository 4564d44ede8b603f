"""The linear solution that the default method starts from, on grids that are not K-orthogonal."""

import numpy as np

from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import Flow
from permea.fv.halves import Halves, dot
from permea.fv.linear import Solver
from permea.fv.mfd import mfd
from permea.fv.mpfa import is_affordable, mpfa
from permea.grids.grid import Grid

_SIMPLEX_SHARE = 0.25  # of the volume, above which MFD alone is not trusted
_PREFERENCE = 4  # a solution's weight falls with this power of its steepness
_NOTABLE_DIFFERENCE = 0.05


def consistent_flow(problem: CellProblem, halves: Halves, solver: Solver) -> tuple[str, Flow]:
    """The scheme's name and its flow: MFD, or on triangles and tetrahedra a weighted mean of MFD and MPFA.

    Under strong anisotropy MFD locks on simplices, and MPFA can oscillate. Both faults steepen the
    pressure, so the flatter solution gets the larger weight. The mean is conservative and consistent too.
    """
    grid, mimetic = problem.grid, solver.solve(mfd(problem, halves))
    simplices = np.average(halves.by_cell.lengths == grid.dimension + 1, weights=grid.cell_volumes)
    if simplices <= _SIMPLEX_SHARE or not is_affordable(grid):
        return "mfd", mimetic
    multipoint = solver.solve(mpfa(problem, halves))
    if not multipoint.converged:
        return "mfd", mimetic
    if not mimetic.converged:
        return "mpfa", multipoint
    steepness = np.array([_steepness(grid, flow.pressure) for flow in (mimetic, multipoint)])
    weight = 1 / (1 + (steepness[1] / steepness[0]) ** _PREFERENCE) if steepness.all() else 0.5
    gap = multipoint.pressure - mimetic.pressure
    pressure = mimetic.pressure + weight * gap
    flux = mimetic.flux + weight * (multipoint.flux - mimetic.flux)
    return "mfd+mpfa", Flow(pressure, flux, True, _difference_notes(grid, pressure, gap))


def _steepness(grid: Grid, pressure: np.ndarray) -> float:
    """About the integral of the squared gradient."""
    first, second = grid.face_cells[grid.interior_faces].T
    spans = grid.cell_centres[second] - grid.cell_centres[first]
    return float(
        grid.face_areas[grid.interior_faces]
        / np.sqrt(dot(spans, spans))
        @ (pressure[second] - pressure[first]) ** 2
    )


def _difference_notes(grid: Grid, pressure: np.ndarray, gap: np.ndarray) -> tuple[str, ...]:
    variation = pressure - np.average(pressure, weights=grid.cell_volumes)
    difference, size = np.sqrt(np.array([gap, variation]) ** 2 @ grid.cell_volumes)
    if difference <= _NOTABLE_DIFFERENCE * size or size == 0:
        return ()
    return (
        f"MFD and MPFA differ by {difference / size:.0%} on this grid, so it is too coarse for the problem.",
    )

"""The effective permeability of a grid, from one flow between each pair of opposite sides."""

import numpy as np

from permea.errors import InputError
from permea.fv.cell_problem import CellProblem, CellSolution
from permea.fv.solve import solve_cells
from permea.grids.grid import Grid


def effective_permeability(
    grid: Grid, tensors: np.ndarray, method: str
) -> tuple[np.ndarray, list[CellSolution]]:
    """Along each axis, the permeability of a uniform block that passes the same flow; and those flows.

    The block is bounded by the mean planes of the grid's sides, so holes and inactive cells count as rock
    that lets nothing through.
    """
    sides = [(axis + "min", axis + "max") for axis in "xyz"[: grid.dimension]]
    if missing := [name for pair in sides for name in pair if name not in grid.boundaries]:
        raise InputError(
            f"upscaling needs two opposite sides on each axis, and there is no side {missing[0]}"
        )
    widths, volume = _block(grid, sides)
    solutions = [solve_cells(_driven(grid, tensors, *pair), method) for pair in sides]
    flows = np.array([s.boundary_outflow[outlet] for s, (_, outlet) in zip(solutions, sides, strict=True)])
    return abs(flows) * widths**2 / volume, solutions


def _driven(grid: Grid, tensors: np.ndarray, inlet: str, outlet: str) -> CellProblem:
    has_pressure, values = np.zeros(grid.face_count, dtype=bool), np.zeros(grid.face_count)
    for side, pressure in ((inlet, 1.0), (outlet, 0.0)):
        has_pressure[grid.boundaries[side]], values[grid.boundaries[side]] = True, pressure
    return CellProblem(grid, tensors, np.zeros(grid.cell_count), has_pressure, values)


def _block(grid: Grid, sides: list[tuple[str, str]]) -> tuple[np.ndarray, float]:
    """The distances between opposite sides, and the volume of the parallelepiped that they enclose."""
    normals, widths = [], []
    for pair in sides:
        low, high = (grid.boundaries[name] for name in pair)
        normal = grid.face_normals[high].sum(axis=0) - grid.face_normals[low].sum(axis=0)
        normals.append(normal / np.linalg.norm(normal))
        start, end = (np.average(grid.face_centres[side], 0, grid.face_areas[side]) for side in (low, high))
        widths.append((end - start) @ normals[-1])
    if not min(widths) > 0:
        raise InputError("upscaling needs a grid shaped like a block, and this one's opposite sides cross")
    return np.array(widths), float(np.prod(widths) / abs(np.linalg.det(normals)))

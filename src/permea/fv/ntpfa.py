"""Nonlinear two-point flux approximation (Le Potier; Lipnikov; Schneider and others).

Each cell gives a consistent flux through each of its faces. A face's two are averaged with weights that
depend on the pressure and cancel every other cell, which leaves an M-matrix. So the pressure stays above
its lower bound, though not below its upper one. Strong oblique anisotropy smears it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from permea.fv.blocks import block_matrix, diagonal, picking, tables
from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import Flow, FluxOperator
from permea.fv.halves import Halves
from permea.fv.inverses import Inverse
from permea.fv.limiter import Bounds
from permea.fv.linear import Solver
from permea.fv.mfd import mfd
from permea.fv.tpfa import has_outflow, probes, tpfa
from permea.grids.grid import OUTSIDE, sum_by
from permea.progress import Progress

_TOLERANCE = 1e-9  # of a fixed-point step, relative to the pressure's variation
_MAX_CYCLES = 80
_CYCLE_STEPS = 25  # accelerated steps on one factorisation
_DEPTH = 10  # of the floor where there is no lower bound, in ranges of the pressure
_RUNAWAY = 1e12  # times the starting pressure
_NEGLIGIBLE = 1e-10  # a height above the floor, relative to the greatest


@dataclass(frozen=True, eq=False)
class _OneSided:
    """Each half-face's outflow, as `own * h[its cell] - across * h[the other cell] - remainder`.

    h is the height of the pressure above a floor that it never crosses.
    """

    problem: CellProblem
    halves: Halves
    two_point: FluxOperator
    floor: np.ndarray
    own: np.ndarray
    across: np.ndarray
    others: sparse.csr_array  # the remainder is `others @ h + known`
    known: np.ndarray
    simplified: int  # how many of the fluxes are merely two-point

    @classmethod
    def of(cls, problem: CellProblem, halves: Halves, two_point: FluxOperator, floor: np.ndarray) -> Self:
        grid, (weights, simplified) = problem.grid, _one_sided_weights(problem, halves)
        matrix = weights @ two_point.matrix
        neighbours = grid.face_cells[halves.faces].sum(axis=1) - halves.cells
        own = (matrix * picking(halves.cells, grid.cell_count)).maximum(0)
        across = (-matrix * picking(neighbours, grid.cell_count)).maximum(0)
        others, known = own - across - matrix, -weights @ two_point.flux(floor)
        return cls(problem, halves, two_point, floor, own.sum(1), across.sum(1), others, known, simplified)

    def coefficients(self, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each face's flux as `first * h[first cell] - second * h[second cell] + bias`, at these heights."""
        grid, inner = self.problem.grid, self.problem.grid.interior_faces
        far = slice(grid.face_count, None)
        remainders = self.others @ heights + self.known
        sizes, weights = abs(remainders) + 1e-300, np.ones(len(remainders))
        weights[inner], weights[far] = np.array([sizes[far], sizes[inner]]) / (sizes[inner] + sizes[far])
        first, second = (weights * self.own)[: far.start], (weights * self.across)[: far.start]
        first[inner] += (weights * self.across)[far]
        second[inner] += (weights * self.own)[far]
        rest = -sum_by(self.halves.faces, self.halves.signs * weights * remainders, grid.face_count)
        rest[inner[remainders[inner] * remainders[far] > 0]] = 0  # these cancel, but for round-off
        # What is left drains a cell in proportion to its height, so it cannot take it below the floor.
        donors = np.maximum(heights[grid.face_cells], _NEGLIGIBLE * heights.max() or 1.0)
        outer, given = grid.face_cells[:, 1] == OUTSIDE, has_outflow(self.problem)
        first += np.maximum(rest, 0) / donors[:, 0]
        second -= np.minimum(rest, 0) / donors[:, 1]
        bias = np.where(given, self.problem.face_values, outer * np.minimum(rest, 0))
        return first * ~given, second * ~outer, bias

    def correction(self, inverse: Inverse, pressure: np.ndarray) -> np.ndarray:
        """A fixed-point step, made with the inverse of an earlier operator."""
        heights, cells = pressure - self.floor, self.problem.grid.face_cells
        first, second, bias = self.coefficients(np.maximum(heights, 0))
        flux = first * heights[cells[:, 0]] - second * heights[cells[:, 1]] + bias
        return inverse(self.two_point.supply - self.two_point.divergence @ flux)

    def operator(self, pressure: np.ndarray) -> FluxOperator:
        first, second, bias = self.coefficients(np.maximum(pressure - self.floor, 0))
        cells, count = self.problem.grid.face_cells, len(pressure)
        matrix = picking(cells[:, 0], count, first) - picking(cells[:, 1], count, second)
        return replace(self.two_point, matrix=matrix, bias=bias - matrix @ self.floor)


def ntpfa(problem: CellProblem, halves: Halves, bounds: Bounds, solver: Solver, progress: Progress) -> Flow:
    # On poor meshes the equations have spurious solutions, which a start from TPFA can lead to.
    flow = solver.solve(mfd(problem, halves))
    pressure = flow.pressure
    if not flow.flux.any():
        return flow
    floor = np.where(np.isfinite(bounds.lower), bounds.lower, -_DEPTH * abs(pressure).max())
    sides = _OneSided.of(problem, halves, tpfa(problem, halves), floor)
    caveat = f"{sides.simplified} one-sided fluxes beside changes in K are two-point, and so inconsistent."
    notes = (caveat,) if sides.simplified else ()
    runaway = _RUNAWAY * abs(pressure).max()
    for cycle in range(_MAX_CYCLES):
        operator = sides.operator(pressure)
        inverse = solver.inverse(operator)
        flow = solver.refine(operator, inverse)
        change = abs(flow.pressure - pressure).max() / (abs(flow.pressure).max() or 1.0)
        progress(f"Iterating: the pressure changes by {change:.0e}", 0.2 + 0.8 * cycle / _MAX_CYCLES)
        if change <= _TOLERANCE or not flow.converged:
            return replace(flow, notes=notes)
        if abs(flow.pressure).max() > runaway:
            break
        pressure = _accelerate(partial(sides.correction, inverse), flow.pressure)
    note = f"The nonlinear iteration still changed the pressure by {change:.0e} of its range."
    return replace(flow, converged=False, notes=(*notes, note))


def _accelerate(correction: Callable[[np.ndarray], np.ndarray], point: np.ndarray) -> np.ndarray:
    """Anderson's method: move to the mix of all iterates so far whose mixed correction is least."""
    images, steps = np.empty((2, _CYCLE_STEPS, len(point)))  # changes from one iterate to the next
    products, step = np.empty((_CYCLE_STEPS, _CYCLE_STEPS)), correction(point)
    start, runaway = point, abs(point).max()
    point = image = point + step
    for k in range(_CYCLE_STEPS):
        if not abs(step).max() <= runaway:
            return start
        if abs(step).max() <= 1e-2 * _TOLERANCE * abs(point).max():
            break
        previous, step, known = step, correction(point), slice(k + 1)
        size = np.linalg.norm(step - previous) or 1.0
        images[k], steps[k], image = (point + step - image) / size, (step - previous) / size, point + step
        products[k, known] = products[known, k] = steps[known] @ steps[k]
        point = image - np.linalg.lstsq(products[known, known], steps[known] @ step, 1e-12)[0] @ images[known]
    return point


def _one_sided_weights(problem: CellProblem, halves: Halves) -> tuple[sparse.csr_array, int]:
    """Each half-face's outflow in terms of the two-point fluxes of its cell's faces.

    A jump in K can turn a cell's directions so far that none enclose a conormal. Negative weights would
    then make the iteration diverge, so that half-face keeps its two-point flux. These are counted.
    """
    grid, directions = problem.grid, probes(problem, halves)
    parts = ((t, _decompose(halves.conormals[t], directions[t])) for t in tables(halves.by_cell))
    weights = block_matrix(parts, len(halves.cells))
    first, second = grid.face_cells[grid.interior_faces].T
    jumps = (problem.tensors[first] != problem.tensors[second]).any(axis=(1, 2))
    beside_jump = np.isin(halves.cells, [first[jumps], second[jumps]])
    simplified = beside_jump & (weights.minimum(0).sum(axis=1) < 0)
    weights = diagonal(~simplified) @ weights + diagonal(simplified)
    return weights @ picking(halves.faces, grid.face_count, halves.signs), int(simplified.sum())


def _decompose(conormals: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Write each conormal of each cell as a combination of the nearest directions that enclose it.

    If none do, the combination with the least negative part is taken, which is still consistent.
    """
    cells, count, dimension = conormals.shape
    lengths, sizes = np.linalg.norm(directions, axis=2), np.linalg.norm(conormals, axis=2)
    units, targets = directions / lengths[..., None], conormals / sizes[..., None]
    best, weights = np.full((cells, count), np.inf), np.zeros((cells, count, count))
    for chosen in map(list, combinations(range(count), dimension)):
        spanning = np.flatnonzero(abs(np.linalg.det(units[:, chosen])) > 1e-10)
        parts = targets[spanning] @ np.linalg.inv(units[spanning][:, chosen])
        parts[abs(parts) < 1e-14] = 0
        costs = np.maximum(parts, -1e9 * parts).sum(axis=2)
        rows, faces = np.nonzero(costs < best[spanning])
        better = spanning[rows]
        best[better, faces], weights[better, faces] = costs[rows, faces], 0
        weights[better[:, None], faces[:, None], chosen] = parts[rows, faces]
    return weights * sizes[:, :, None] / lengths[:, None, :]

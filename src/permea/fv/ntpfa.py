"""Nonlinear two-point flux approximation (Le Potier; Lipnikov; Schneider and others).

Each cell gives a consistent flux through each of its faces. A face's two are averaged with weights that
depend on the pressure and cancel every other cell, which leaves an M-matrix. So the pressure stays above
its lower bound, though not below its upper one. Strong oblique anisotropy smears it.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from permea.fv.blocks import block_matrix, diagonal, picking, tables
from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import Flow, FluxOperator
from permea.fv.halves import Halves
from permea.fv.limiter import Bounds
from permea.fv.linear import Solver
from permea.fv.tpfa import has_outflow, probes, tpfa
from permea.grids.grid import sum_by
from permea.progress import Progress

_TOLERANCE = 1e-10  # of a fixed-point step, relative to the pressure's variation
_MAX_CYCLES = 60
_CYCLE_STEPS = 25  # accelerated steps on one factorisation


@dataclass(frozen=True, eq=False)
class _OneSided:
    """Each half-face's outflow, as `own * u[its cell] - across * u[the other cell] - remainder`."""

    problem: CellProblem
    halves: Halves
    two_point: FluxOperator
    own: np.ndarray
    across: np.ndarray
    others: sparse.csr_array  # the remainder is `others @ u + known`
    known: np.ndarray

    @classmethod
    def of(cls, problem: CellProblem, halves: Halves, two_point: FluxOperator) -> Self:
        grid, directions = problem.grid, probes(problem, halves)
        parts = ((t, _decompose(halves.conormals[t], directions[t])) for t in tables(halves.by_cell))
        weights = block_matrix(parts, len(halves.cells)) @ picking(
            halves.faces, grid.face_count, halves.signs
        )
        matrix = weights @ two_point.matrix
        neighbours = grid.face_cells[halves.faces].sum(axis=1) - halves.cells
        own, across = (matrix * picking(cells, grid.cell_count) for cells in (halves.cells, neighbours))
        others, known = own + across - matrix, -weights @ two_point.bias
        return cls(problem, halves, two_point, own.sum(axis=1), -across.sum(axis=1), others, known)

    def coefficients(
        self, pressure: np.ndarray, floor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each face's flux as `first * u[first cell] - second * u[second cell] + bias`, near this pressure."""
        grid, inner = self.problem.grid, self.problem.grid.interior_faces
        first, second = slice(grid.face_count), slice(grid.face_count, None)
        base = (self.own - self.across) * floor[self.halves.cells]
        remainder = self.others @ np.maximum(pressure, floor) + self.known - base
        size = abs(remainder) + 1e-300
        weights = np.ones(len(size))
        weights[inner], weights[second] = np.array([size[second], size[inner]]) / (size[inner] + size[second])
        left = weights * remainder
        cancels = remainder[inner] * remainder[second] > 0
        left[inner[cancels]] = 0
        left[second][cancels] = 0
        own, across = weights * self.own, weights * self.across
        own[inner] += across[second]
        across[inner] += own[second]
        bias = -sum_by(self.halves.faces, self.halves.signs * (left + weights * base), grid.face_count)
        given = has_outflow(self.problem)
        return own[first] * ~given, across[first], np.where(given, self.problem.face_values, bias)

    def operator(self, pressure: np.ndarray, floor: np.ndarray) -> FluxOperator:
        first, second, bias = self.coefficients(pressure, floor)
        cells, count = self.problem.grid.face_cells, len(pressure)
        matrix = picking(cells[:, 0], count, first) - picking(cells[:, 1], count, second)
        return replace(self.two_point, matrix=matrix, bias=bias)


def ntpfa(problem: CellProblem, halves: Halves, bounds: Bounds, solver: Solver, progress: Progress) -> Flow:
    two_point = tpfa(problem, halves)
    flow = solver.solve(two_point)
    if not flow.flux.any():
        return flow
    sides, pressure = _OneSided.of(problem, halves, two_point), flow.pressure
    floor = np.where(np.isfinite(bounds.lower), bounds.lower, pressure.min() - 10 * np.ptp(pressure))
    for cycle in range(_MAX_CYCLES):
        inverse = solver.inverse(sides.operator(pressure, floor))

        def step(u):
            op = sides.operator(u, floor)
            return inverse(op.supply - op.divergence @ op.flux(u))

        pressure, change = _anderson(step, pressure)
        progress(f"{cycle} {change:.1e}", 0.5)
        if change < _TOLERANCE:
            break
    flow = solver.solve(sides.operator(pressure, floor))
    return replace(flow, converged=flow.converged and change < _TOLERANCE)


def _anderson(step, start):
    point, points, steps = start, [], []
    for _ in range(_CYCLE_STEPS):
        steps.append(step(point))
        points.append(point + steps[-1])
        change = abs(steps[-1]).max() / abs(point).max()
        if change < 1e-14:
            break
        d = np.diff(steps, axis=0)
        mix = np.linalg.lstsq(d @ d.T, d @ steps[-1], rcond=1e-14)[0]
        point = points[-1] - mix @ np.diff(points, axis=0)
    return point, change


def _decompose(conormals: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Write each conormal of each cell as a combination of the nearest directions that enclose it.

    If none do, the combination with the least negative part is taken: consistent, but no longer positive.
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

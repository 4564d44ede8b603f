"""Bring a consistent scheme's solution inside the bounds of the maximum principle by limiting its fluxes.

Each flux is a two-point flux plus a correction, taken from the consistent solution. Two-point fluxes alone
break no bound, so a cell can sink below the lower bound only through corrections that drain it. Such a cell
scales all of them by one factor, just enough to stay on the bound; a cell on the upper bound scales those
that fill it. Every other correction is kept, and each face still has one flux, so mass is conserved.

A cell's unknown is thus its pressure between the bounds and its factor beyond them. The balances are
piecewise linear in it, with an M-matrix on every piece, and Newton's method finds the right piece.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from permea.fv.blocks import diagonal, picking
from permea.fv.cell_problem import CellProblem
from permea.fv.compartments import Compartments
from permea.fv.flux_operator import Flow, FluxOperator
from permea.fv.linear import Solver
from permea.fv.tpfa import has_outflow
from permea.grids.grid import Grid
from permea.progress import Progress

_ROUND_OFF = 1e-13  # relative to the pressure's variation
_MAX_STEPS = 40
_RELAXATIONS = 30
_LEAK = 1e-10


@dataclass(frozen=True, eq=False)
class Bounds:
    """What the maximum principle gives for each cell, above its group's level; infinite where nothing."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, problem: CellProblem, compartments: Compartments) -> Self:
        held = ~compartments.floating[compartments.labels]
        fed = has_outflow(problem) & held[problem.grid.face_cells[:, 0]]
        gains = np.concatenate([problem.sources[held], -problem.face_values[fed]])
        given = np.concatenate([problem.face_values[problem.has_pressure], problem.pressure_range or ()])
        levels = compartments.levels[compartments.labels]
        return cls(
            np.where(held & (gains >= 0).all(), given.min(initial=np.inf) - levels, -np.inf),
            np.where(held & (gains <= 0).all(), given.max(initial=-np.inf) - levels, np.inf),
        )

    def clip(self, state: np.ndarray) -> np.ndarray:
        return np.clip(state, self.lower, self.upper)

    def excess(self, pressure: np.ndarray) -> np.ndarray:
        """How far each cell is above (positive) or below (negative) its bounds, beyond round-off."""
        beyond = np.maximum(pressure - self.upper, 0) + np.minimum(pressure - self.lower, 0)
        return np.where(abs(beyond) > _ROUND_OFF * abs(pressure).max(), beyond, 0.0)


@dataclass(frozen=True, eq=False)
class _LimitedFluxes:
    """The fluxes, as a function of each cell's state: its pressure, continued beyond its bounds."""

    two_point: FluxOperator
    bounds: Bounds
    corrections: np.ndarray
    stiffness: np.ndarray  # the slope of a cell's outflow in its own state, the same on every piece
    draining: sparse.csr_array  # flux per unit of state below the lower bound
    filling: sparse.csr_array  # and above the upper one
    least: np.ndarray  # the states at which a cell's factor is zero
    most: np.ndarray

    @classmethod
    def of(cls, consistent: Flow, two_point: FluxOperator, bounds: Bounds, grid: Grid) -> Self:
        corrections = consistent.flux - two_point.flux(consistent.pressure)
        corrections[two_point.matrix.count_nonzero(axis=1) == 0] = 0  # these fluxes are given
        stiffness = two_point.system().diagonal()
        stiffness[stiffness == 0] = 1

        def owned(outward: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
            matrix = picking(np.where(outward > 0, *grid.face_cells.T), grid.cell_count, outward)
            reach = abs(matrix).sum(axis=0) / stiffness
            return matrix @ diagonal(1 / np.where(reach > 1e-200, reach, np.inf)), reach

        (draining, below), (filling, above) = owned(corrections), owned(-corrections)
        least, most = bounds.lower - below, bounds.upper + above
        return cls(two_point, bounds, corrections, stiffness, draining, filling, least, most)

    def kept(self, state: np.ndarray) -> np.ndarray:
        """What is left of each correction."""
        beyond = state - self.bounds.clip(state)
        return self.corrections + self.draining @ np.minimum(beyond, 0) + self.filling @ np.maximum(beyond, 0)

    def flux(self, state: np.ndarray) -> np.ndarray:
        return self.two_point.flux(self.bounds.clip(state)) + self.kept(state)

    def relax(self, state: np.ndarray) -> np.ndarray:
        """Let each cell balance against its neighbours, a few times. Slow alone, but it always converges."""
        for _ in range(_RELAXATIONS):
            surplus = self.two_point.supply - self.two_point.divergence @ self.flux(state)
            state = np.clip(state + surplus / self.stiffness, self.least, self.most)
        return state

    def piece(self, state: np.ndarray, low: np.ndarray, high: np.ndarray) -> FluxOperator:
        """The fluxes as a function of a step from `state`, with these cells on their bounds."""
        matrix = self.two_point.matrix @ diagonal(~(low | high))
        matrix += self.draining @ diagonal(low) + self.filling @ diagonal(high)
        return replace(self.two_point, matrix=matrix, bias=self.flux(state))


def limit(
    consistent: Flow, two_point: FluxOperator, bounds: Bounds, solver: Solver, progress: Progress
) -> Flow:
    """The limited flow; `consistent` itself if it is within the bounds."""
    excess = abs(bounds.excess(consistent.pressure))
    if not excess.any() or not consistent.converged:
        return consistent
    fluxes = _LimitedFluxes.of(consistent, two_point, bounds, solver.grid)
    state, flow = _settle(fluxes, bounds.clip(consistent.pressure), solver, progress)
    limited = (state < bounds.lower) | (state > bounds.upper)
    if flow is None:
        flow, stripped = _strip(fluxes.kept(state), two_point, bounds, solver)
        limited |= stripped
    note = (
        f"Fluxes were limited at {np.count_nonzero(limited)} cells, where the linear scheme broke the "
        f"maximum principle by up to {excess.max():.2g}."
    )
    return replace(flow, notes=(note,))


def _settle(
    fluxes: _LimitedFluxes, state: np.ndarray, solver: Solver, progress: Progress
) -> tuple[np.ndarray, Flow | None]:
    """The cells' states by Newton's method, and their flow unless it fails."""
    bounds, slack = fluxes.bounds, _ROUND_OFF * abs(state).max()
    for step in range(_MAX_STEPS):
        state = fluxes.relax(state)
        low, high = state < bounds.lower, state > bounds.upper
        operator = fluxes.piece(state, low, high)
        # Cells that pass their corrections round a loop make a piece singular; a slight leak does not.
        leak = fluxes.two_point.matrix @ diagonal(_LEAK * (low | high))
        flow = solver.refine(operator, solver.inverse(replace(operator, matrix=operator.matrix + leak)))
        if not flow.converged:
            break
        # Newton's step holds only on this piece, so each cell stops at the piece's edge.
        aim = state + flow.pressure
        state = np.clip(
            aim,
            np.select([low, high], [-np.inf, bounds.upper], bounds.lower),
            np.select([low, high], [bounds.lower, np.inf], bounds.upper),
        )
        stopped = np.count_nonzero(abs(aim - state) > slack)
        progress(f"Limiting fluxes: {stopped} cells to settle", 0.6 + 0.4 * step / _MAX_STEPS)
        if not stopped:
            return state, replace(flow, pressure=bounds.clip(state))
        state = np.clip(state, fluxes.least, fluxes.most)
    return state, None


def _strip(
    corrections: np.ndarray, two_point: FluxOperator, bounds: Bounds, solver: Solver
) -> tuple[Flow, np.ndarray]:
    """Drop the corrections that push cells out of bounds until none is; also returns those cells.

    This limits more than is needed, but it always ends: at worst with two-point fluxes.
    """
    inverse, cells = solver.inverse(two_point), solver.grid.face_cells
    stripped = np.zeros(solver.grid.cell_count, dtype=bool)
    while True:
        flow = solver.refine(replace(two_point, bias=two_point.bias + corrections), inverse)
        sides = np.sign(bounds.excess(flow.pressure))
        first, second = np.append(sides, 0)[cells.T]  # OUTSIDE picks the appended zero
        harmful = (first * corrections < 0) | (second * corrections > 0)
        if not harmful.any():
            return flow, stripped
        corrections, stripped = corrections * ~harmful, stripped | (sides != 0)

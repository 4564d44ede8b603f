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
from permea.progress import Progress

_ROUND_OFF = 1e-13  # relative to the pressure's variation
_MAX_STEPS = 200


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

    def excess(self, pressure: np.ndarray) -> np.ndarray:
        """How far each cell is above (positive) or below (negative) its bounds, beyond round-off."""
        beyond = np.maximum(pressure - self.upper, 0) + np.minimum(pressure - self.lower, 0)
        return np.where(abs(beyond) > _ROUND_OFF * abs(pressure).max(), beyond, 0.0)


def limit(
    consistent: Flow, two_point: FluxOperator, bounds: Bounds, solver: Solver, progress: Progress
) -> Flow:
    grid = solver.grid
    pressure = consistent.pressure[: grid.cell_count]
    sides = np.sign(bounds.excess(pressure))
    if not sides.any() or not consistent.converged:
        return consistent
    corrections = consistent.flux[: grid.face_count] - two_point.flux(pressure)
    corrections[np.diff(two_point.matrix.indptr) == 0] = 0
    stiffness = two_point.system().diagonal()
    draining, filling = (
        _limitable(sign * corrections, sign, two_point, solver, stiffness) for sign in (1, -1)
    )
    for step in range(_MAX_STEPS):
        low, high = (
            (sides < 0) & (draining.count_nonzero(axis=0) > 0),
            (sides > 0) & (filling.count_nonzero(axis=0) > 0),
        )
        free = ~(low | high)
        held = np.where(low, bounds.lower, np.where(high, bounds.upper, 0.0))
        matrix = (
            two_point.matrix @ diagonal(free + 1e-15) + draining @ diagonal(low) + filling @ diagonal(high)
        )
        flow = solver.solve(replace(two_point, matrix=matrix, bias=two_point.flux(held) + corrections))
        pressure = np.where(free, flow.pressure, held)
        tol = _ROUND_OFF * abs(pressure).max()
        new = np.where(
            free, np.sign(bounds.excess(pressure)), np.where(sides * flow.pressure > -tol, sides, 0)
        )
        changed = np.count_nonzero(new != np.where(free, 0, sides))
        progress(
            f"{step} {np.count_nonzero(~free)} {changed} {abs(bounds.excess(pressure)).max():.1e} {flow.converged}",
            0.5,
        )
        sides = new
        if not changed:
            break
    return Flow(
        pressure,
        flow.flux,
        flow.converged and not changed,
        (f"{step + 1} steps {np.count_nonzero(~free)} cells",),
    )


def _limitable(
    corrections: np.ndarray, sign: int, two_point: FluxOperator, solver: Solver, stiffness: np.ndarray
) -> sparse.csr_array:
    grid = solver.grid
    donors = np.where(corrections > 0, *grid.face_cells.T)
    matrix = picking(np.where(corrections != 0, donors, -1), grid.cell_count, corrections)
    totals = abs(matrix).sum(axis=0)
    return matrix @ diagonal(stiffness / np.where(totals > 0, totals, np.inf))

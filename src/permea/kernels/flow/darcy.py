"""The mimetic solve of a linear problem, and the derivatives of what is measured in it.

The state is a pressure on every cell and then every face. The scheme is TPFA wherever that is consistent,
and smooth in K everywhere, as a limited scheme is not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from permea.fv.blocks import diagonal, picking
from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import FluxOperator
from permea.fv.halves import Halves
from permea.fv.inverses import is_symmetric
from permea.fv.linear import Solver, total_flow
from permea.fv.mfd import mfd

_NUDGE = 1e-6  # of a cell's K. Fluxes are linear in it, unless a face has a multiplier
_FEW_GAUGES = 64  # so many adjoint solves cost about as much as one factorisation


class State(NamedTuple):
    pressure: np.ndarray  # of cells and faces, above `level`
    level: float
    flux: np.ndarray  # out through each half-face
    imbalance: float  # the worst cell's, relative to the total flow


@dataclass(frozen=True, eq=False)
class Gauges:
    """Readings that are linear in the state: `of_pressure @ pressure + of_flux @ flux`."""

    of_pressure: sparse.csr_array
    of_flux: sparse.csr_array

    def read(self, state: State) -> np.ndarray:
        levels = state.level * self.of_pressure.sum(axis=1).round()
        return self.of_pressure @ state.pressure + levels + self.of_flux @ state.flux


class Change(NamedTuple):
    """Directions of change, as `placement @ weights`.

    The rows of `placement` are the half-faces' fluxes at fixed pressures, the cells' sources, and the faces'
    given values.
    """

    placement: sparse.csr_array
    weights: np.ndarray


def point_gauges(halves: Halves, cells: np.ndarray, points: np.ndarray) -> sparse.csr_array:
    """The pressure at `points`, from the `cells` that hold them and the gradient that their faces give."""
    grid, around = halves.grid, halves.by_cell.take(cells)
    rows, sides = around.rows, around.values
    spans = np.zeros((len(cells), grid.dimension, grid.dimension))
    np.add.at(spans, rows, halves.offsets[sides, :, None] * halves.normals[sides, None, :])
    reach = np.linalg.solve(spans, (points - grid.cell_centres[cells])[..., None])[..., 0]
    if grid.face_multipliers is not None:  # the pressure jumps across a fault, which is no gradient
        reach[rows[grid.face_multipliers[halves.faces[sides]] != 1]] = 0
    weights = np.einsum("hi,hi->h", reach[rows], halves.normals[sides])
    count = grid.cell_count + grid.face_count
    drops = picking(grid.cell_count + halves.faces[sides], count) - picking(cells[rows], count)
    return picking(cells, count) + picking(rows, len(cells), weights).T @ drops


class Medium:
    """One K, assembled and factorised once for any sources and boundary values."""

    def __init__(self, problem: CellProblem, halves: Halves, anchors: np.ndarray) -> None:
        self.problem, self.halves = problem, halves
        whole, cells = _unconstrained(problem, halves), problem.grid.cell_count
        self._given = np.concatenate([np.zeros(cells, dtype=bool), problem.has_pressure])
        self._free = np.flatnonzero(~self._given)
        self._matrix, self._balances = whole.matrix, whole.divergence[self._free]
        self._supplies = np.concatenate([np.ones(cells), problem.has_pressure - 1.0])  # per source or outflow
        assert whole.two_point is not None
        free, two_point = whole.matrix[:, self._free], whole.two_point[:, self._free]
        self._operator = FluxOperator(free, whole.bias, self._balances, whole.supply[self._free], two_point)
        self._inverse = Solver(problem.grid, anchors).inverse(self._operator)
        self._adjoints: dict[Gauges, np.ndarray] = {}

    def solve(self, problem: CellProblem) -> State:
        """The flow for the sources and boundary values of `problem`."""
        values = np.concatenate([problem.sources, problem.face_values])
        level = float(values[self._given].min()) if self._given.any() else 0.0
        pressure, supply = np.where(self._given, values - level, 0.0), (self._supplies * values)[self._free]
        flux = self._matrix @ pressure
        for _ in range(2):  # the second pass takes the balance to round-off
            step = self._inverse(supply - self._balances @ flux, 1e-8)
            pressure[self._free] += step
            flux += self._operator.matrix @ step
        flow = total_flow(problem.grid, problem.sources, flux)
        return State(pressure, level, flux, abs(supply - self._balances @ flux).max() / (flow or 1.0))

    def by_tensors(self, state: State, changes: np.ndarray) -> Change:
        """The effect of `changes` (cells, d, d, directions) in K."""
        parts = [(flux @ state.pressure, changes[:, i, j]) for (i, j), flux in self._by_component.items()]
        placement = sparse.hstack([self._in_cells(flux) for flux, _ in parts], format="csr")
        return Change(placement, np.concatenate([weights for _, weights in parts]))

    def by_factor(self, state: State, changes: np.ndarray) -> Change:
        """The effect of `changes` (cells, directions) in the logarithm of a factor on K."""
        return Change(self._in_cells(state.flux), changes)

    def by_values(self, places: np.ndarray, changes: np.ndarray) -> Change:
        """The effect of `changes` in sources and face values, at these `places` among cells and faces."""
        count = len(self.halves.cells)
        return Change(picking(count + places, count + len(self._given)).T.tocsr(), changes)

    def slopes(self, gauges: Gauges, changes: Sequence[Change]) -> list[np.ndarray]:
        """The derivatives of the readings: by the adjoint, unless gauges far outnumber directions."""
        by_pressure = gauges.of_pressure + gauges.of_flux @ self._matrix
        readings, given = by_pressure[:, self._free], diagonal(self._given)
        direct = sparse.hstack([gauges.of_flux, by_pressure @ given], format="csr")
        supplied = diagonal(self._supplies)[self._free] - self._balances @ (self._matrix @ given)
        imbalance = sparse.hstack([-self._balances, supplied], format="csr")
        directions = sum(change.weights.shape[1] for change in changes)
        cheaper = readings.shape[0] <= max(directions, _FEW_GAUGES)
        if cheaper and gauges not in self._adjoints and self._is_self_adjoint:
            self._adjoints[gauges] = np.array([self._inverse(row.toarray(), 1e-10) for row in readings])
        slopes = []
        for placement, weights in changes:
            forcing = imbalance @ placement
            if gauges in self._adjoints:
                response = (self._adjoints[gauges] @ forcing) @ weights
            else:
                response = np.array([readings @ self._inverse(forcing @ x, 1e-10) for x in weights.T]).T
            slopes.append(direct @ placement @ weights + response)
        return slopes

    @cached_property
    def _is_self_adjoint(self) -> bool:
        """True unless some faces are warped."""
        return is_symmetric(self._operator.system())

    @cached_property
    def _by_component(self) -> dict[tuple[int, int], sparse.csr_array]:
        """The flux matrix's derivative in each entry of K. A half-face feels only its own cell's."""
        problem, derivatives = self.problem, {}
        for i, j in combinations_with_replacement(range(problem.grid.dimension), 2):
            tensors = problem.tensors.copy()
            step = _NUDGE * np.sqrt(tensors[:, i, i] * tensors[:, j, j])
            tensors[:, i, j] = tensors[:, j, i] = tensors[:, i, j] + step
            nudged = replace(problem, tensors=tensors)
            difference = _unconstrained(nudged, Halves.of(nudged)).matrix - self._matrix
            derivatives[i, j] = diagonal(1 / step[self.halves.cells]) @ difference
        return derivatives

    def _in_cells(self, flux: np.ndarray) -> sparse.csr_array:
        cells = np.pad(self.halves.cells, (0, len(self._given)), constant_values=-1)
        return picking(cells, self.problem.grid.cell_count, np.pad(flux, (0, len(self._given))))


def _unconstrained(problem: CellProblem, halves: Halves) -> FluxOperator:
    """The operator with every face's pressure as an unknown."""
    return mfd(replace(problem, has_pressure=np.zeros_like(problem.has_pressure)), halves)

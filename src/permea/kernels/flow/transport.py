"""Upwind transport of a sorbing solute through a network of cells.

What a cell passes on during a step is a mean of its old and new concentrations: the trapezoidal rule if it
holds enough water for that to keep it positive, and otherwise closer to backward Euler. Given its inflow, a
cell's balance is one equation, which a piecewise-linear isotherm lets us solve exactly. So for any step, mass
is conserved to round-off and no new extreme arises, with no iteration that could fail.

A cell at depth d takes step n in round d + n, when its inflows are known. A round's cells are independent.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from permea.grids.grid import Ragged
from permea.kernels.flow.network import Network


@dataclass(frozen=True, eq=False)
class Transport:
    """Everything about a run but its isotherm and its steps. The arrays are by cell."""

    network: Network
    water: np.ndarray  # volume
    solid: np.ndarray  # mass
    initial: np.ndarray  # concentration
    feed: np.ndarray  # the inflow that has the inlet's concentration
    probes: sparse.csr_array  # the concentrations to record, as weighted means of cells


class Passage(NamedTuple):
    readings: np.ndarray  # (times, probes)
    slopes: np.ndarray  # (times, probes, directions)
    final: np.ndarray  # each cell's concentration at the end
    lowest: float  # of any cell at any time
    imbalance: float  # of the solute's mass, relative to all that there has been


def retarded(run: Transport, knots: np.ndarray, sorbed: np.ndarray) -> tuple[Transport, np.ndarray]:
    """The same run with the isotherm's linear part counted as water, so that longer steps are trapezoidal."""
    rises = np.maximum(np.diff(sorbed), 0) / np.diff(knots)
    rest = np.append(0.0, np.cumsum((rises - rises.min()) * np.diff(knots)))
    return replace(run, water=run.water + rises.min() * run.solid), rest


def advance(
    run: Transport,
    times: np.ndarray,
    inlet: np.ndarray,
    knots: np.ndarray,
    sorbed: np.ndarray,
    changes: np.ndarray,
) -> Passage:
    """Step through `times`, feeding the concentration `inlet[n]` during step n.

    `sorbed` is the isotherm at 2^k + 1 `knots` from zero up, and must not decrease. The slopes are along its
    `changes` (knots, directions), of which there may be none.
    """
    sweep = _Sweep(run, np.diff(times), inlet, knots, sorbed - sorbed[0], changes - changes[0])
    before = sweep.mass()
    for number in range(sweep.depths[-1] + len(inlet)):
        sweep.take_round(number)
    total = before + run.feed.sum() * (np.diff(times) @ inlet)
    imbalance = abs(total - sweep.exported - sweep.mass()) / (total or 1.0)
    final = sweep.dissolved[np.argsort(sweep.order)]
    return Passage(sweep.readings[..., 0], sweep.readings[..., 1:], final, sweep.lowest, imbalance)


class _Sweep:
    """The cells in order of depth, so that those of a round are a slice."""

    def __init__(
        self,
        run: Transport,
        steps: np.ndarray,
        inlet: np.ndarray,
        knots: np.ndarray,
        sorbed: np.ndarray,
        changes: np.ndarray,
    ) -> None:
        self.steps, self.inlet, self.knots, self.table = steps, inlet, knots, sorbed
        self.rises = np.diff(sorbed) / np.diff(knots)
        self.changes, self.change_rises = changes, np.diff(changes, axis=0) / np.diff(knots)[:, None]
        network = run.network
        self.order = order = np.argsort(network.depths, kind="stable")
        self.depths, self.inflows = network.depths[order], network.inflows[order][:, order]
        self.water, self.solid, self.feed = run.water[order], run.solid[order], run.feed[order]
        self.exports = network.exports[order]
        self.outflows = self.exports + self.inflows.sum(axis=0)

        # What a cell passes on is kept in a ring, until the deepest cell that it feeds has read it.
        self.link_depths = self.depths[Ragged(self.inflows.indptr, self.inflows.indices).rows]
        delays = np.zeros(len(order), dtype=int)
        np.maximum.at(delays, self.inflows.indices, self.link_depths - self.depths[self.inflows.indices])
        self.rings = np.clip(delays, 1, len(steps))
        self.bases = np.cumsum(self.rings) - self.rings
        self.link_rings, self.link_bases = self.rings[self.inflows.indices], self.bases[self.inflows.indices]
        self.passed = np.zeros(self.rings.sum())
        self.d_passed = np.zeros((len(self.passed), changes.shape[1]))

        self.dissolved = run.initial[order].astype(float)
        piece = np.searchsorted(knots[1:-1], self.dissolved, side="right")
        above = self.dissolved - knots[piece]
        self.sorbed = sorbed[piece] + self.rises[piece] * above
        self.d_dissolved = np.zeros((len(order), changes.shape[1]))
        self.d_stored = self.solid[:, None] * (changes[piece] + self.change_rises[piece] * above[:, None])

        self.probes = run.probes[:, order].tocsc()
        self.probed = Ragged(self.probes.indptr, self.probes.indices).rows
        self.readings = np.zeros((len(steps) + 1, run.probes.shape[0], 1 + changes.shape[1]))
        self.readings[0, :, 0] = run.probes @ run.initial
        self.exported, self.lowest = 0.0, float(self.dissolved.min())

    def mass(self) -> float:
        return float(self.water @ self.dissolved + self.solid @ self.sorbed)

    def take_round(self, number: int) -> None:
        first, end = np.searchsorted(self.depths, [number - len(self.steps) + 1, number + 1])
        cells, gather = slice(first, end), self._gathering(first, end, number)
        step = number - self.depths[cells]
        length, water, solid, old = (
            self.steps[step],
            self.water[cells],
            self.solid[cells],
            self.dissolved[cells],
        )
        through = length * self.outflows[cells]
        early = np.minimum(through / 2, water)  # the volume that leaves with the old concentration
        late = water + through - early
        inflow = length * (gather @ self.passed + self.feed[cells] * self.inlet[step])
        amount = (water - early) * old + solid * self.sorbed[cells] + inflow

        piece = self._piece(late, solid, amount)
        knot, held, rise = self.knots[piece], self.table[piece], self.rises[piece]
        capacity = late + solid * rise
        above = (amount - (late * knot + solid * held)) / capacity
        new, share = knot + above, early / np.maximum(through, np.finfo(float).tiny)
        slots = self.bases[cells] + step % self.rings[cells]
        self.passed[slots] = passed = new + share * (old - new)
        self.exported += (length * self.exports[cells]) @ passed
        self.dissolved[cells], self.sorbed[cells] = new, held + rise * above
        self.lowest = min(self.lowest, new.min())

        if self.changes.size:
            d_old, d_amount = self.d_dissolved[cells], gather @ self.d_passed
            d_amount *= length[:, None]
            d_amount += self.d_stored[cells] - early[:, None] * d_old
            d_held = self.changes[piece] + self.change_rises[piece] * above[:, None]
            d_new = (d_amount - solid[:, None] * d_held) / capacity[:, None]
            self.d_passed[slots] = d_new + share[:, None] * (d_old - d_new)
            self.d_stored[cells] = d_amount - (through - early)[:, None] * d_new
            self.d_dissolved[cells] = d_new
        self._record(slice(*self.probes.indptr[[first, end]]), number)

    def _gathering(self, first: int, end: int, number: int) -> sparse.csr_array:
        """The matrix that gives these cells' inflows from the rings."""
        starts = self.inflows.indptr[first : end + 1]
        links = slice(starts[0], starts[-1])
        slots = self.link_bases[links] + (number - self.link_depths[links]) % self.link_rings[links]
        shape = (end - first, len(self.passed))
        return sparse.csr_array((self.inflows.data[links], slots, starts - starts[0]), shape=shape)

    def _piece(self, water: np.ndarray, solid: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """The piece of the isotherm on which so much water and solid hold `amount`, by bisection."""
        piece, stride = np.zeros(len(amount), dtype=np.intp), len(self.rises) // 2
        while stride:
            piece += stride * (
                water * self.knots[stride:].take(piece) + solid * self.table[stride:].take(piece) <= amount
            )
            stride //= 2
        return piece

    def _record(self, entries: slice, number: int) -> None:
        if len(cells := self.probed[entries]):
            values = np.column_stack([self.dissolved[cells], self.d_dissolved[cells]])
            places = number - self.depths[cells] + 1, self.probes.indices[entries]
            np.add.at(self.readings, places, self.probes.data[entries, None] * values)

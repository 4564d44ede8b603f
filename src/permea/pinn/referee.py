"""An independent solve that measures a network's error and supplies a conservative flux.

It never sees the network's points or weights. It refines a mesh until two finite-element solutions, which
err on opposite sides, are closer to each other than the network is to them.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from permea.errors import InputError
from permea.pinn.elements.bracket import Bracket
from permea.pinn.elements.layout import first_mesh
from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.scouts import Scouts, scouts_of
from permea.pinn.elements.simplex import Basis, element
from permea.problem.domain import Circle
from permea.problem.problem import Problem
from permea.problem.survey import has_sign
from permea.progress import Progress, silent

FLOW_GAP = 1e-3  # the gap in energy at which flow rates are trusted
_MAX_ENTRIES = {2: 3e7, 3: 6e7}  # in the cells' matrices together; under 2 GB at the peak
_MAX_LEVELS = 60
_GRADING = 4  # halvings toward a singular node, at each level
_OWN_SHARE = 0.6  # of the gap: the continuous solution's error is between a quarter of the gap and all of it
_ROUND_OFF = 1e-11  # relative, in a solve
_RATE_MISFIT = 2e-6  # of the total, in any cell: a control volume that cuts cells then balances to 1e-6
_OTHER_MISFIT = 1e-4
_TYPED_PRECISION = 1e-6  # rates that balance this well are taken to balance


class Referee:
    """`tolerance` only guides the choice of degree; `sharpen` and `error_of` refine as they need."""

    def __init__(
        self, problem: Problem, tolerance: float = 1e-4, deadline: float = np.inf, progress: Progress = silent
    ) -> None:
        self._deadline, self._progress = deadline, progress
        circle_sides = 4 * int(np.clip(2.5 * tolerance**-0.4, 16, 400))  # the error falls as sides^-2.5
        self.problem = _without_circles(problem, circle_sides)
        mesh = first_mesh(self.problem, circle_sides)
        self._element = element(mesh.dimension, _degree(mesh, tolerance))
        self._capacity = int(_MAX_ENTRIES[mesh.dimension] / len(self._element.flux_moments) ** 2)
        self._metric = _metric(self.problem, mesh)
        self.scouts = list(scouts_of(self.problem))
        mesh, misfits = self._following_data(mesh)
        self.history: list[float] = []  # the gap in energy on each mesh
        self._gaps: dict[int, float] = {}  # in pressure, by the count of cells
        self.bracket = self._solved(mesh)
        self.misfit, self._unseen = self._shortfall(misfits)
        mismatch = self.bracket.sampled.mismatch
        if abs(mismatch) > _TYPED_PRECISION + 2 * (self.doubt + self.misfit):
            raise InputError(
                f"boundary: the fluxes cannot balance. With no pressure boundary the outflow must equal the "
                f"source, but the {'source' if mismatch > 0 else 'outflow'} is larger by {abs(mismatch):.3g} "
                "of the two together"
            )

    def sharpen(self, gap: float, energy_gap: float = np.inf) -> bool:
        """Refine until the bracket is that tight. False if time, memory or precision run out first."""
        before = np.zeros(0)
        while self.bracket.gap > gap or self.bracket.energy_gap > energy_gap:
            bracket, mesh = self.bracket, self.bracket.sampled.mesh
            rounds = _rounds(bracket.energy_gaps * mesh.divisible, mesh.dimension)
            if bracket.gap > gap:
                rounds = np.maximum(rounds, _rounds(bracket.pressure_gaps * mesh.divisible, mesh.dimension))
            elif bracket.energy_gaps @ ~mesh.divisible > energy_gap * bracket.energy:
                return False  # the energy is infinite, as where the given pressure jumps
            if not rounds.any() or self._stalled() or len(self.history) >= _MAX_LEVELS:
                return False
            if time.monotonic() > self._deadline:
                return False
            finer, around = mesh.refined(rounds, self._metric), mesh.sum_at_nodes(bracket.energy_gaps)
            if mesh.dimension == 2:
                finer, before = finer.graded(_singular(before, around), _GRADING, self._metric), around
            while len(finer) > self._capacity:  # spend what is left on the worst cells
                finer = mesh.refined(rounds := rounds - 1, self._metric)
                if len(finer) < 1.05 * len(mesh):
                    return False
            self._progress(f"checking: {len(finer):,} cells, gap {bracket.gap:.1e}", 0.1)
            self.bracket = self._solved(finer)
        return True

    def error_of(self, pressure: Callable[[np.ndarray], np.ndarray]) -> float:
        """The relative L2 error of a pressure, given as a function of points (n, dimension)."""
        while True:
            error = self.distance_to(pressure)
            if self.bracket.gap * _OWN_SHARE <= error or not self.sharpen(max(error, self.bracket.gap / 10)):
                return max(error, self.own_error)

    @property
    def doubt(self) -> float:
        """The relative error that both solutions may share, by having sources or outflows wrong."""
        rough = max(self.misfit - 1e-4, self.bracket.sampled.source_error)
        return max(self._unseen, rough * self.bracket.sway)

    @property
    def own_error(self) -> float:
        """The relative L2 error of the continuous solution so far."""
        return max(_OWN_SHARE * self.bracket.gap, self.doubt)

    def distance_to(self, pressure: Callable[[np.ndarray], np.ndarray]) -> float:
        """As `error_of`, but against the solution so far."""
        middle = (self.bracket.continuous + self.bracket.broken) / 2
        difference = self.bracket.at_points(pressure) - middle @ self._element.values.T
        distance = np.sqrt(self.bracket.sampled.mesh.volumes @ difference**2 @ self._element.weights)
        return float(np.nan_to_num(distance / (self.bracket.variation or 1.0), nan=np.inf))

    def _stalled(self) -> bool:
        """Whether round-off holds the gap up: in the solve, or in cells too small to split."""
        last, mesh = self.history[-1], self.bracket.sampled.mesh
        at_a_limit = last < 1e6 * _ROUND_OFF**2 or not mesh.divisible.all()
        coarser = [gap for cells, gap in self._gaps.items() if cells < len(mesh) / 2]
        return last < _ROUND_OFF**2 or (at_a_limit and min(coarser, default=np.inf) < 1.2 * self.bracket.gap)

    def _solved(self, mesh: Mesh) -> Bracket:
        bracket = Bracket.of(Sampled.of(self.problem, mesh, self._element))
        self.history.append(bracket.energy_gap)
        self._gaps[len(mesh)] = bracket.gap
        return bracket

    def _following_data(self, mesh: Mesh) -> tuple[Mesh, list[np.ndarray]]:
        """Refine the worst cells first, with at most a third of the capacity."""
        limits = [_RATE_MISFIT if self._is_rate(party) else _OTHER_MISFIT for party in self.scouts]
        while True:
            misfits = [party.misfits(self.problem, mesh, self._element) for party in self.scouts]
            excess = np.max([np.zeros(len(mesh)), *map(np.divide, misfits, limits)], axis=0) * mesh.divisible
            due = excess > max(1, excess.max() / 300)
            if not due.any() or time.monotonic() > self._deadline:
                return mesh, misfits
            finer = mesh.refined(due * np.where(excess > 30, 2, 1), self._metric)
            if len(finer) > self._capacity / 3:
                return mesh, misfits
            mesh = finer

    def _is_rate(self, party: Scouts) -> bool:
        return party.zone is None and not (party.side is not None and self.problem.has_pressure[party.side])

    def _shortfall(self, misfits: list[np.ndarray]) -> tuple[float, float]:
        """The worst cell's misfit of the rates, and the share of them that may have gone unseen."""
        sampled, misfit, doubt = self.bracket.sampled, 0.0, 0.0
        for party, of_cells in zip(self.scouts, misfits, strict=True):
            if self._is_rate(party):
                misfit = max(misfit, of_cells.max())
                doubt = max(doubt, party.spikes / (party.magnitude or 1.0) - 1e-6)
        source, bounds = self.problem.source, self.problem.domain.bounds
        if not (self.bracket.variation or sampled.sources.any()):  # is it truly zero, or just narrow?
            proved = all(has_sign(source, bounds, sign, self.problem.contains) for sign in (-1, 1))
            doubt = doubt if proved else 1.0
        return float(misfit), float(min(doubt, 1.0))


def _without_circles(problem: Problem, sides: int) -> Problem:
    regions = [
        replace(region, shape=region.shape.as_polygon(sides))
        if isinstance(region.shape, Circle) and len(region.shape.centre) == 2
        else region
        for region in problem.regions
    ]
    return replace(problem, regions=tuple(regions))


def _degree(mesh: Mesh, tolerance: float) -> int:
    """High where the answer must be precise, low where the geometry alone takes many cells."""
    degree = 4 if mesh.dimension == 3 else 5 if tolerance > 5e-4 else 6 if tolerance > 3e-6 else 7
    while (
        degree > 2 and len(mesh) * len(Basis(mesh.dimension, degree)) ** 2 > _MAX_ENTRIES[mesh.dimension] / 6
    ):
        degree -= 1
    return degree


def _metric(problem: Problem, mesh: Mesh) -> np.ndarray:
    """Lengths that stretch cells somewhat along the prevailing direction of flow."""
    tensors = problem.tensor_at(mesh.nodes[mesh.cells].mean(axis=1), mesh.zones)
    shapes = tensors / np.trace(tensors, axis1=1, axis2=2)[:, None, None]
    values, vectors = np.linalg.eigh(np.average(shapes, axis=0, weights=mesh.volumes))
    return np.asarray(vectors * (values / values.max()) ** -0.2)


def _rounds(indicators: np.ndarray, dimension: int) -> np.ndarray:
    """Bisect the cells that hold most of the gap, and at least a twentieth; the worst of them repeatedly."""
    ranked = np.sort(indicators)[::-1]
    if not ranked[0] > 0:
        return np.zeros(len(indicators), dtype=int)
    last = max(int(np.searchsorted(np.cumsum(ranked), 0.85 * ranked.sum())), len(ranked) // 20)
    excess = indicators / max(ranked[last], 1e-6 * ranked[0])
    return np.searchsorted([1, 10, 300, 3000], excess, side="right")


def _singular(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The nodes around which the gap is large, and hardly fell when their cells were refined."""
    large = min(0.1 * now.sum(), 50 * now.mean())
    now = now[: len(before)]
    return np.flatnonzero((now > large) & (before > large) & (now > before / 4))

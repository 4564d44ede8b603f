"""An independent solve that measures a network's error and supplies a conservative flux.

It never sees the network's points or weights. It refines a mesh until two finite-element solutions, which
err on opposite sides, are closer to each other than the network is to them.
"""

import time
from collections.abc import Callable

import numpy as np

from permea.errors import InputError
from permea.pinn.elements.bracket import Bracket
from permea.pinn.elements.layout import lay_out
from permea.pinn.elements.marking import bisections, flow_metric, singular_nodes
from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.scouts import Scouts, lookouts_of, scouts_of
from permea.pinn.elements.simplex import Basis, element
from permea.pinn.elements.unseen import Unseen
from permea.problem.problem import Problem
from permea.problem.survey import has_sign
from permea.progress import Progress, silent

FLOW_GAP = 1e-3  # the gap in energy at which flow rates are trusted
_MAX_ENTRIES = {2: 3e7, 3: 6e7}  # in the cells' matrices together; under 2 GB at the peak
_MAX_LEVELS = 60
_MAX_CHECKS = 3  # times that the mesh is refined because a network is better than it
_GRADING = 4  # halvings toward a singular node, at each level
_OWN_SHARE = 0.6  # of the gap: the continuous solution's error is between a quarter of the gap and all of it
_ROUND_OFF = 1e-11  # relative, in a solve
_RATE_MISFIT = 2e-6  # of the total, in any cell: a control volume that cuts cells then balances to 1e-6
_OTHER_MISFIT = 1e-4
_TYPED_PRECISION = 1e-6  # rates that balance this well are taken to balance


class Referee:
    """`tolerance` guides the degree and the circles' sides; `sharpen` and `error_of` refine as they need.

    With no `doublings` of the sides, their error may near the tolerance, and the caller must measure it.
    """

    bracket: Bracket
    _unseen: Unseen

    def __init__(
        self,
        problem: Problem,
        tolerance: float = 1e-4,
        deadline: float = np.inf,
        progress: Progress = silent,
        doublings: int = 1,
    ) -> None:
        self._deadline, self._progress = deadline, progress
        problem, mesh, self._necks = lay_out(problem, tolerance, doublings)
        self._element = element(mesh.dimension, _degree(mesh, tolerance))
        self._capacity = int(_MAX_ENTRIES[mesh.dimension] / len(self._element.flux_moments) ** 2)
        self.take_up(problem, mesh)
        mismatch = self.bracket.sampled.mismatch
        if abs(mismatch) > _TYPED_PRECISION + 2 * (self.doubt + self.misfit):
            raise InputError(
                f"boundary: the fluxes cannot balance. With no pressure boundary the outflow must equal the "
                f"source, but the {'source' if mismatch > 0 else 'outflow'} is larger by {abs(mismatch):.3g} "
                "of the two together"
            )

    def take_up(self, problem: Problem, mesh: Mesh) -> None:
        """Start on a problem, from a mesh that follows its interfaces."""
        self.problem = problem
        self._metric = flow_metric(self.problem, mesh)
        self.scouts = list(scouts_of(self.problem))
        mesh, misfits = self._following_data(mesh)
        self._lookouts = list(lookouts_of(self.problem))
        self.history: list[float] = []  # the gap in energy on each mesh
        self._gaps: dict[int, float] = {}  # in pressure, by the count of cells
        self._solve(mesh)
        self.misfit, self._spikes = self._shortfall(misfits)

    def sharpen(self, gap: float, energy_gap: float = np.inf) -> bool:
        """Refine until the bracket is that tight. False if time, memory or precision run out first."""
        self._around, best = np.zeros(0), (self.bracket, self._unseen)
        while max(self.bracket.gap, self._unseen.total) > gap or self.flow_error > energy_gap:
            spent = self._stalled() or len(self.history) >= _MAX_LEVELS or time.monotonic() > self._deadline
            if spent or not (finer := self._finer(gap, energy_gap)):
                if self.bracket.gap > max(gap, best[0].gap) and self._unseen.total >= best[1].total:
                    self.bracket, self._unseen = best  # round-off has made the last meshes worse
                return False
            self._progress(f"Refining: {len(finer):,} cells, gap {self.bracket.gap:.1e}", 0.1)
            self._solve(finer)
            best = min(
                best, (self.bracket, self._unseen), key=lambda state: max(state[0].gap, state[1].total)
            )
        return True

    def error_of(self, pressure: Callable[[np.ndarray], np.ndarray]) -> float:
        """The relative L2 error of a pressure, given as a function of points (n, dimension)."""
        error = self.distance_to(pressure)
        for _ in range(_MAX_CHECKS):
            if self.bracket.gap * _OWN_SHARE <= error or not self.sharpen(max(error, self.bracket.gap / 10)):
                break
            error = self.distance_to(pressure)
        return max(error, self.own_error)

    @property
    def doubt(self) -> float:
        """The relative error that both solutions may share, by having the data or the shapes wrong."""
        rough = max(self.misfit - 1e-4, self.bracket.sampled.source_error)
        return max(self._spikes, rough * self.bracket.sway, self._unseen.total, self.neck_error)

    @property
    def neck_error(self) -> float:
        """The share of the energy that is in doubt beside circles. No refinement of the mesh lessens it."""
        bracket = self.bracket
        share = self._necks.errors_in(bracket.sampled.mesh) @ bracket.energies / (bracket.energy or 1.0)
        return float(min(share, 1.0))

    @property
    def own_error(self) -> float:
        """The relative L2 error of the continuous solution so far."""
        return max(_OWN_SHARE * self.bracket.gap, self.doubt)

    @property
    def flow_error(self) -> float:
        """About the relative error of a flow rate, at worst."""
        return max(self.bracket.energy_gap, self._unseen.total)

    def distance_to(self, pressure: Callable[[np.ndarray], np.ndarray]) -> float:
        """As `error_of`, but against the solution so far."""
        middle = (self.bracket.continuous + self.bracket.broken) / 2
        difference = self.bracket.at_points(pressure) - middle @ self._element.values.T
        distance = np.sqrt(self.bracket.sampled.mesh.volumes @ difference**2 @ self._element.weights)
        return float(np.nan_to_num(distance / (self.bracket.variation or 1.0), nan=np.inf))

    def _finer(self, gap: float, energy_gap: float) -> Mesh | None:
        """The next mesh, if there is room for one that can help."""
        bracket, mesh = self.bracket, self.bracket.sampled.mesh
        indicators = [bracket.energy_gaps] + ([bracket.pressure_gaps] if bracket.gap > gap else [])
        if self._unseen.total > min(gap, energy_gap):
            indicators.append(self._unseen.of_cells)
        elif bracket.gap <= gap and bracket.energy_gaps @ ~mesh.divisible > energy_gap * bracket.energy:
            return None  # what is left of the gap is in cells too small to split
        rounds = np.max([bisections(values * mesh.divisible) for values in indicators], axis=0)
        finer, around = mesh.refined(rounds, self._metric), mesh.sum_at_nodes(bracket.energy_gaps)
        if mesh.dimension == 2:
            finer, self._around = (
                finer.graded(singular_nodes(self._around, around), _GRADING, self._metric),
                around,
            )
        least = len(mesh)
        while len(finer) > self._capacity and rounds.max() > 0:  # spend what is left on the worst cells
            finer, least = mesh.refined(rounds := rounds - 1, self._metric), int(1.05 * len(mesh))
        return finer if least < len(finer) <= self._capacity else None

    def _stalled(self) -> bool:
        """Whether round-off holds the gap up: in the solve, or in cells too small to split."""
        last, mesh = self.history[-1], self.bracket.sampled.mesh
        at_a_limit = last < 1e6 * _ROUND_OFF**2 or not mesh.divisible.all()
        coarser = [gap for cells, gap in self._gaps.items() if cells < len(mesh) / 2]
        return max(last, self._unseen.total**2) < _ROUND_OFF**2 or (
            at_a_limit and min(coarser, default=np.inf) < 1.2 * self._gaps[len(mesh)]
        )

    def _solve(self, mesh: Mesh) -> None:
        try:
            self.bracket = Bracket.of(Sampled.of(self.problem, mesh, self._element))
        except np.linalg.LinAlgError:
            raise InputError(
                "permeability: is too anisotropic, or a sliver between regions too thin, for double precision"
            ) from None
        parties = [party for party in self.scouts if party.zone is not None] + self._lookouts
        self._unseen = Unseen.of(self.bracket, parties)
        self.history.append(self.bracket.energy_gap)
        self._gaps[len(mesh)] = max(self.bracket.gap, self._unseen.total)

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
        return party.zone is None and not party.is_pressure(self.problem)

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


def _degree(mesh: Mesh, tolerance: float) -> int:
    """High where the answer must be precise, low where the geometry alone takes many cells."""
    degree = 4 if mesh.dimension == 3 else 5 if tolerance > 5e-4 else 6 if tolerance > 3e-6 else 7
    while (
        degree > 2 and len(mesh) * len(Basis(mesh.dimension, degree)) ** 2 > _MAX_ENTRIES[mesh.dimension] / 6
    ):
        degree -= 1
    return degree

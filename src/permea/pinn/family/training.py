"""Trains a family's network in rounds: a mesh, sensors, the trunk's fields, and a check on new members."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from permea.pinn.family.checks import Check
from permea.pinn.family.draws import blaming, corners, draws, teach
from permea.pinn.family.growth import Growth
from permea.pinn.family.inputs import Inputs
from permea.pinn.family.network import FamilyNetwork
from permea.pinn.family.outliers import outliers
from permea.pinn.family.shared_mesh import SharedMesh
from permea.problem.family import ProblemFamily
from permea.progress import Progress

_UNSEEN, _CHECKED_CORNERS = 20, 4
_OUTLIERS, _CHECKED_OUTLIERS = 4, 2
_ROUNDS = 3
# Shares of the tolerance that the mesh, the sensors and the trunk may each use up.
_MESH_SHARE, _SENSOR_SHARE, _TRUNK_SHARE = 1 / 3, 1 / 30, 1 / 4
_CHECK_SHARE = 1 / 10  # the checks resolve no smaller error
_MARGIN = 0.6  # training goes on above this share, as an unchecked member may be worse than the checked
# So many members in a row must teach nothing before the mesh, the sensors or the trunk is left alone.
_MESH_PATIENCE, _SENSOR_PATIENCE, _TRUNK_PATIENCE = 10, 60, 25


@dataclass(frozen=True, eq=False)
class TrainedFamily:
    network: FamilyNetwork
    history: np.ndarray  # each training member's error before it was learned from
    checks: list[Check]
    checked_fully: bool
    obstacle: str  # what stopped the network from growing, if anything did

    @property
    def error(self) -> float:
        return max(check.error for check in self.checks)


def train(
    family: ProblemFamily, tolerance: float, seed: int, deadline: float, progress: Progress
) -> TrainedFamily:
    """The best of the rounds. A round learns first from the members that the last one failed on."""
    trainer = _Trainer(family, tolerance, np.random.default_rng(seed), deadline, progress)
    best = trainer.round(tolerance)
    for number in range(1, _ROUNDS):
        if best.error <= _MARGIN * tolerance or best.obstacle:
            break
        trainer.hard += [check.values for check in best.checks if check.error > tolerance / 2]
        latest = trainer.round(tolerance / 2**number)
        best = latest if latest.checked_fully and latest.error < best.error else best
    return best


class _Trainer:
    def __init__(
        self,
        family: ProblemFamily,
        tolerance: float,
        random: np.random.Generator,
        deadline: float,
        progress: Progress,
    ) -> None:
        self._family, self._tolerance, self._random = family, tolerance, random
        self._deadline, self._progress = deadline, progress
        self._members = draws(family.ranges, random)
        first = next(self._members)
        with blaming(family, first):
            self._mesh = SharedMesh(family, first, tolerance / 2, self._after(0.3))
        self._outliers = outliers(family, self._mesh.bracket.sampled.mesh, _OUTLIERS, random)
        self.hard = [*corners(family.ranges, random), *self._outliers]

    def round(self, target: float) -> TrainedFamily:
        mesh, family = self._mesh, self._mesh.family
        late = self._stage(
            lambda values: mesh.learn(values, _MESH_SHARE * target),
            lambda: (f"refining the trunk's mesh: {len(mesh.bracket.sampled.mesh):,} cells", 0.1),
            _MESH_PATIENCE,
            0.3,
        )
        inputs = Inputs(family, mesh.bracket.sampled, _SENSOR_SHARE * target)
        late |= self._stage(
            lambda values: inputs.learn(family.member(values)),
            lambda: ("placing the sensors", 0.3),
            _SENSOR_PATIENCE,
            0.2,
        )
        growth = Growth(family, mesh.bracket.sampled, inputs, _TRUNK_SHARE * target)
        late |= self._stage(
            growth.learn, lambda: (f"training: member {len(growth.history) + 1}", 0.4), _TRUNK_PATIENCE, 0.6
        )
        network = growth.network()
        members = [*self._unseen(), *corners(family.ranges, self._random)[:_CHECKED_CORNERS]]
        members += list(self._outliers[:_CHECKED_OUTLIERS])
        checks = self._checks(network, members)
        late |= len(checks) < len(members)
        full = mesh.full or inputs.full or growth.full
        obstacle = "the time limit" if late else "its size limit" if full else ""
        return TrainedFamily(network, np.array(growth.history), checks, len(checks) == len(members), obstacle)

    def _stage(
        self,
        learn: Callable[[np.ndarray], bool],
        state: Callable[[], tuple[str, float]],
        patience: int,
        share: float,
    ) -> bool:
        """True if the stage used up its share of the time that is left."""

        def told(values: np.ndarray) -> bool:
            self._progress(*state())
            with blaming(self._family, values):
                return learn(values)

        deadline = self._after(share)
        teach(told, self.hard, self._members, patience, deadline)
        return time.monotonic() > deadline

    def _unseen(self) -> Iterator[np.ndarray]:
        return islice(draws(self._family.ranges, self._random), _UNSEEN)

    def _checks(self, network: FamilyNetwork, members: list[np.ndarray]) -> list[Check]:
        """Only the worst error need be known closely. A check cut short counts only if it is alone."""
        checks: list[Check] = []
        for number, values in enumerate(members):
            self._progress(
                f"checking: member {number + 1} of {len(members)}", 0.7 + 0.3 * number / len(members)
            )
            worst = max((check.error for check in checks), default=0.0)
            floor = float(np.clip(worst, _CHECK_SHARE * self._tolerance, self._tolerance))
            with blaming(self._family, values):
                check = Check.of(network, self._family, values, self._tolerance, floor, self._deadline)
            if time.monotonic() > self._deadline:
                return checks or [check]
            checks.append(check)
        return checks

    def _after(self, share: float) -> float:
        now = time.monotonic()
        return now + share * (self._deadline - now)

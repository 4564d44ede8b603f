"""One experiment: its physics, its set-up in SI units, and how its readings become observations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from permea.kernels.lab import compiled
from permea.kernels.lab.physics import Physics, Values
from permea.kernels.lab.stepping import History, Steps, march
from permea.kernels.lab.timeline import Timeline, subdivide

_STEPS_PER_CELL = 2
_STEPS_PER_JUMP = 24


class Unknown(NamedTuple):
    """Where one of the physics' values comes from: a constant to fit, or a closure's table."""

    name: str
    factor: float  # to SI units
    rows: np.ndarray | None = None  # of the closure's table, one for each of the physics' knots


class Points(NamedTuple):
    """The observations of one experiment. Each is `scale * reading + offset`."""

    probe: np.ndarray
    time: np.ndarray
    scale: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True, eq=False)
class Mesh:
    """A number of cells, and the times at which steps end."""

    cells: int
    plan: np.ndarray
    steps: Steps


@dataclass(frozen=True, eq=False)
class Experiment:
    physics: Physics
    known: Values
    unknown: Mapping[str, Unknown]
    timeline: Timeline
    points: Points

    @property
    def solver(self) -> compiled.Solver:
        return march

    def varied(self, tables: Values, constants: Values) -> dict[str, np.ndarray]:
        """The values that depend on the fit. The map is linear, so it serves for directions too."""
        return {
            key: factor * np.asarray(constants[name] if rows is None else tables[name][rows], dtype=float)
            for key, (name, factor, rows) in self.unknown.items()
        }

    def values(self, tables: Values, constants: Values) -> Values:
        return {**self.known, **self.varied(tables, constants)}

    def first_mesh(self, cells: int) -> Mesh:
        return self._mesh(cells, self.timeline.first_plan(self._step_count(cells)))

    def adapted_mesh(self, mesh: Mesh, cells: int, values: Values) -> Mesh:
        """A mesh of `cells` whose steps suit this solution. The second pass sees what the first one found."""
        for _ in range(2):
            history = self.run(mesh, values)
            if not np.isfinite(history.readings).all():
                break
            plan = self.timeline.adapted_plan(
                mesh.plan, history.readings, history.moved, self._step_count(cells)
            )
            mesh = self._mesh(cells, plan)
        return mesh

    def finer(self, mesh: Mesh, factor: int) -> Mesh:
        plan = subdivide(mesh.plan, factor)
        return Mesh(mesh.cells * factor, plan, self.timeline.steps(plan, len(mesh.steps.size) * factor))

    def run(self, mesh: Mesh, values: Values) -> History:
        return compiled.run(self.solver, self.physics, mesh.cells, values, mesh.steps)

    def predict(self, mesh: Mesh, readings: np.ndarray) -> np.ndarray:
        return self._at_points(mesh, readings[..., None])[:, 0] + self.points.offset

    def linearise(self, mesh: Mesh, values: Values, directions: Values) -> tuple[np.ndarray, np.ndarray]:
        readings, slopes = compiled.run_with_slopes(
            self.solver, self.physics, mesh.cells, values, mesh.steps, directions
        )
        return self.predict(mesh, readings), self._at_points(mesh, slopes)

    def _at_points(self, mesh: Mesh, readings: np.ndarray) -> np.ndarray:
        """Interpolate [step, probe, column] in time. The first step is an instant, and stands for time 0."""
        probe, time, scale, _ = self.points
        position = np.interp(time, mesh.plan[1:], np.arange(len(readings)))
        before = np.minimum(position.astype(int), len(readings) - 2)
        share = (position - before)[:, None]
        return scale[:, None] * ((1 - share) * readings[before, probe] + share * readings[before + 1, probe])

    def _step_count(self, cells: int) -> int:
        return (
            self.physics.extra_steps
            + _STEPS_PER_CELL * cells
            + _STEPS_PER_JUMP * (self.timeline.stages.size - 1)
        )

    def _mesh(self, cells: int, plan: np.ndarray) -> Mesh:
        room = 2 * self._step_count(cells) + sum(schedule.times.size for schedule in self.timeline.controls)
        return Mesh(cells, plan, self.timeline.steps(plan, 2 ** int(np.ceil(np.log2(room)))))

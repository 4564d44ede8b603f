"""Everything that a study measured, predicted on one grid with one number of time steps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from permea.errors import InputError
from permea.kernels.flow.kirchhoff import Potential
from permea.kernels.flow.law import Numbers
from permea.kernels.flow.steady import Solved, Steady, difference, nudged
from permea.kernels.flow.study import CONCENTRATION, PRESSURE, FlowStudy
from permea.kernels.flow.tracer import Openings, is_rising, isotherm, prepare, time_steps
from permea.kernels.flow.transport import Passage, advance, retarded
from permea.kernels.model import Check

_SLOPE_STEPS = 128  # derivatives need no more time steps than these
_BREAKDOWN = 1e-6  # a worse balance means that the linear solve failed


class Point(NamedTuple):
    """Values for all that is unknown."""

    numbers: Numbers  # of the named constants
    weights: np.ndarray  # of the field
    table: np.ndarray  # of the closure; empty if there is none


class Outcome(NamedTuple):
    predicted: np.ndarray
    checks: tuple[Check, ...]


def level_name(study: FlowStudy, run: int) -> str:
    """The constant that is a run's pressure at its first point, where no boundary gives a pressure."""
    return "pressure level" + (f" in run {study.observations.run_names[run]}" if len(study.runs) > 1 else "")


@dataclass(frozen=True, eq=False)
class Simulator:
    steady: Steady
    knots: np.ndarray  # of k(u) or of the unknown isotherm
    steps: int = 0

    @property
    def study(self) -> FlowStudy:
        return self.steady.study

    def run(self, point: Point) -> Outcome:
        """Raises `InputError` at a point where the problem makes no sense."""
        study, predicted = self.study, np.empty(len(self.study.sites.point))
        water, solute, lowest = 0.0, 0.0, 0.0
        for run in range(len(study.runs)):
            solved, rows = self.solve(run, point), self.steady.rows(run)
            level = point.numbers.get(level_name(study, run), 0.0)
            predicted[rows] = solved.readings + level * (study.sites.quantity[rows] == PRESSURE)
            water = max(water, solved.state.imbalance)
            if len(rows := self._sampled_rows(run)):
                passage = self.transport(run, point, solved)
                predicted[rows], solute = passage.readings, max(solute, passage.imbalance)
                lowest = min(lowest, passage.lowest / self._highest)
        checks = [Check("conservation of water", water)]
        if study.tracer:
            checks += [Check("conservation of solute", solute, 1e-11), Check("C >= 0", abs(lowest), 0.0)]
        return Outcome(predicted, tuple(checks))

    def solve(self, run: int, point: Point) -> Solved:
        numbers = {**self.study.runs[run], **point.numbers}
        solved = self.steady.solve(run, numbers, point.weights, self.potential(numbers, point))
        if not solved.state.imbalance < _BREAKDOWN:
            raise InputError("permeability: its contrast is too great for the flow to be solved")
        return solved

    def slopes(self, point: Point, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives in the constants and then the field's weights; and along `changes` of the table."""
        study, count = self.study, len(self.study.sites.point)
        slopes = np.zeros((count, len(study.constants) + len(point.weights) + changes.shape[1]))
        for run in range(len(study.runs)):
            solved = self.solve(run, point)
            if len(rows := self.steady.rows(run)):
                found = self._steady_slopes(run, point, solved, changes)
                slopes[rows, : found.shape[1]] = found
            if len(rows := self._sampled_rows(run)):
                rough = replace(self, steps=min(self.steps, _SLOPE_STEPS))
                slopes[rows] = rough._tracer_slopes(run, point, solved, changes)
        by_constants, by_table = np.split(slopes, [slopes.shape[1] - changes.shape[1]], axis=1)
        return by_constants, by_table

    def potential(self, numbers: Numbers, point: Point) -> Potential | None:
        law = self.study.k
        if law is None and not self.study.learns_k:
            return None
        table = point.table if law is None else law(self.knots, numbers)
        if not (np.isfinite(table).all() and table.min() >= 0 < table.max()):
            raise InputError(
                f"nonlinear.k: must be positive and finite from u = {self.knots[0]:g} to {self.knots[-1]:g}"
            )
        return Potential(self.knots, table)

    def transport(self, run: int, point: Point, solved: Solved, changes: np.ndarray | None = None) -> Passage:
        """The run's passage, with its readings and slopes at the observations."""
        study, rows = self.study, self._sampled_rows(run)
        numbers, tracer = {**study.runs[run], **point.numbers}, study.tracer
        assert tracer is not None
        knots, table = (
            (self.knots, point.table) if study.closure else isotherm(tracer, numbers, self._highest)
        )
        if not (np.isfinite(table).all() and is_rising(table).all()):
            raise InputError("an isotherm must be finite and never decrease")
        places = [
            str(name) or int(cell)
            for name, cell in zip(study.sites.opening[rows], self.steady.cells[rows], strict=True)
        ]
        probes = {place: number for number, place in enumerate(dict.fromkeys(places))}
        flux = solved.state.flux[: solved.problem.grid.face_count]
        setup = prepare(tracer, numbers, self._openings, flux, solved.problem.sources, list(probes))
        when = study.observations.time[rows]
        times, inlet = time_steps(tracer.schedule(numbers), when.max(), self.steps)
        changes = np.empty((len(knots), 0)) if changes is None or not changes.size else changes
        if not study.closure:
            setup, table = retarded(setup, knots, table)
        passage = advance(setup, times, inlet, knots, np.maximum.accumulate(table), changes)
        position = np.interp(when, times, np.arange(len(times)))
        step, probe = np.minimum(position.astype(int), len(times) - 2), [probes[place] for place in places]
        readings, slopes = (
            (x[step, probe].T + (position - step) * (x[step + 1, probe] - x[step, probe]).T).T
            for x in (passage.readings, passage.slopes)
        )
        return passage._replace(readings=readings, slopes=slopes)

    def _steady_slopes(self, run: int, point: Point, solved: Solved, changes: np.ndarray) -> np.ndarray:
        study, numbers = self.study, {**self.study.runs[run], **point.numbers}
        if (law := study.k) is not None:  # its constants act through its table
            columns = [
                difference(lambda x: law(self.knots, x), constant, numbers) for constant in study.constants
            ]
            changes = np.array(columns).reshape(-1, len(self.knots)).T
        along = Potential(self.knots, changes) if (law or study.learns_k) and changes.size else None
        named, field, table = self.steady.slopes(run, numbers, solved, self.potential(numbers, point), along)
        levels = [constant.name == level_name(study, run) for constant in study.constants]
        named += np.outer(study.sites.quantity[self.steady.rows(run)] == PRESSURE, levels)
        return np.hstack([named + table, field] if law else [named, field, table])

    def _tracer_slopes(self, run: int, point: Point, solved: Solved, changes: np.ndarray) -> np.ndarray:
        """Exact along the isotherm's changes; by a difference in each constant."""
        passage, columns = self.transport(run, point, solved, changes), []
        for constant in self.study.constants:
            name, (below, above, _) = constant.name, nudged(constant, point.numbers)
            moved = point._replace(numbers=above if above[name] != point.numbers[name] else below)
            change = self.transport(run, moved, self.solve(run, moved)).readings - passage.readings
            columns.append(change / (moved.numbers[name] - point.numbers[name]))
        return np.column_stack([*columns, passage.slopes])

    def _sampled_rows(self, run: int) -> np.ndarray:
        return np.flatnonzero(
            (self.study.observations.run == run) & (self.study.sites.quantity == CONCENTRATION)
        )

    @cached_property
    def _highest(self) -> float:
        tracer = self.study.tracer
        assert tracer is not None
        return max(tracer.highest(run, self.steady.grid) for run in self.study.runs)

    @cached_property
    def _openings(self) -> Openings:
        first = {**self.study.runs[0], **self.study.guesses}
        return Openings(self.study.problem(first), self.steady.drive(first).grid)

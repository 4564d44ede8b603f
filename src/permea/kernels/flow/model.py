"""A flow study as the fitting code sees it: a cheap stand-in, corrected until the full solve agrees with it.

A fit starts on a coarse grid, or with few time steps. Each refinement then solves in full at the current
fit, and adds to the stand-in the difference in value and in derivatives there. The fit that this settles on
is the full model's own, with the full model's standard errors, for a handful of full solves.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from permea.errors import InputError
from permea.kernels.flow.angles import Angle
from permea.kernels.flow.maps import maps
from permea.kernels.flow.simulator import Point, Simulator
from permea.kernels.flow.study import PRESSURE
from permea.kernels.model import Check, Inspection, Laws, Model, Values

AGREEMENT = "agreement with the full solve"
_SETTLED = 0.1  # the chi-squared of the gap between the stand-in and the full solve
_MAX_WORK = 3e7  # cells times time steps
_STEP_ERROR = 0.2  # of the noise


class _Correction(NamedTuple):
    """`offset + slopes @ (coordinates - origin)`."""

    origin: np.ndarray
    offset: np.ndarray
    slopes: np.ndarray


class FlowModel(Model):
    """`coarseness` turns the stand-in's distance from the full solve into the full solve's own error."""

    def __init__(
        self,
        full: Simulator,
        stand_in: Simulator,
        coarseness: float,
        angles: Sequence[Angle],
        notes: tuple[str, ...],
    ) -> None:
        study = self.study = full.study
        self.closures = (study.closure,) if study.closure else ()
        self.knots = {closure.name: (full.knots,) for closure in self.closures}
        self.observations, self.field, self._first_notes = study.observations, study.field, notes
        self._angles = {angle.constant.name: angle for angle in angles}
        self.constants = study.constants + (study.field.weights if study.field else ())
        self.accuracy = 3e-4 if study.tracer else 1e-5
        self._full, self._coarseness = full, coarseness
        self._stand_in: Simulator | None = stand_in
        self._correction: _Correction | None = None
        self._checks: tuple[Check, ...] = ()
        self._logarithmic = np.array([x.range[0] >= 0 and x.guess > 0 for x in self.constants], dtype=bool)
        self.notes = notes

    def predict(self, tables: Values, constants: Values) -> np.ndarray:
        point = self._point(tables, constants)
        try:
            with np.errstate(all="ignore"):
                predicted = self._stand_in.run(point).predicted if self._stand_in else 0.0
        except InputError:
            return np.full(len(self.observations.value), np.nan)
        if self._correction is None:
            return np.asarray(predicted)
        origin, offset, slopes = self._correction
        return predicted + offset + slopes @ (self._coordinates(point)[0] - origin)

    def linearise(
        self, tables: Values, constants: Values, d_tables: Values, d_constants: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        point, predicted = self._point(tables, constants), self.predict(tables, constants)
        directions = np.vstack([*(d_constants[x.name] for x in self.constants), *d_tables.values()])
        jacobian = np.zeros((len(predicted), directions.shape[1]))
        if not np.isfinite(predicted).all():
            return predicted, jacobian + np.nan
        if self._stand_in:
            in_constants, in_table = np.split(directions, [len(self.constants)])
            used = in_table.any(axis=0)
            by_constants, jacobian[:, used] = self._stand_in.slopes(point, in_table[:, used])
            jacobian += by_constants @ in_constants
        if self._correction:
            jacobian += (self._correction.slopes / self._coordinates(point)[1]) @ directions
        return predicted, jacobian

    def inspect(self, tables: Values, constants: Values) -> Inspection:
        study, knots = self.study, self._full.knots
        if not (study.k or study.learns_k):
            return Inspection(self.knots, self._checks)
        met = self.predict(tables, constants) if self._correction else self.observations.value
        met = met[study.sites.quantity == PRESSURE]
        for run in study.runs:
            problem = self._full.steady.drive({**run, **self._point(tables, constants).numbers})
            met = np.append(met, np.unique(problem.face_values[problem.has_pressure]))
        beyond = abs(met - np.clip(met, *knots[[0, -1]])).max() / np.ptp(knots)
        check = Check(f"measured and given pressures within [{knots[0]:g}, {knots[-1]:g}]", beyond, 1e-3)
        return Inspection(dict.fromkeys(self.knots, (met,)), (*self._checks, check))

    def refine(self, tables: Values, constants: Values, laws: Laws) -> Model | None:
        point, predicted = self._point(tables, constants), self.predict(tables, constants)
        refined, inverse_noise = copy(self), self._inverse_noise(predicted)
        try:
            with np.errstate(all="ignore"):
                exact, checks = refined._run_in_full(point, inverse_noise)
        except InputError:
            self._checks = (Check(AGREEMENT, np.inf),)
            return None
        gap = float((((exact - predicted) * inverse_noise) ** 2).sum())
        self._checks = refined._checks = (*checks, Check(AGREEMENT, gap, max(1.0, 0.02 * len(exact))))
        staged = self._stand_in is not self._full
        settled = not staged or (gap <= _SETTLED and self._correction is not None)
        if self.field and not self.field.stated:
            refined._choose_length(point, exact, inverse_noise)
        self.notes = refined.notes = refined._notes(inverse_noise)
        if settled and refined.field is self.field:
            return None
        if staged:
            refined._correct(point, exact)
        return refined

    def restarts(self, constants: Values) -> Iterator[Values]:
        """A fit can settle with K's axes crossed, or shrink to an isotropy at which no angle matters."""
        for share in () if self.field or self.study.tracer else (1 / 3, -1 / 3):
            for name, angle in self._angles.items():
                yield {name: constants[name] + share * angle.period}

    def reported(self, constants: Values) -> Values:
        return {**constants, **{name: x.wrapped(constants[name]) for name, x in self._angles.items()}}

    def extras(self, tables: Values, constants: Values, covariance: np.ndarray) -> Mapping[str, np.ndarray]:
        return maps(self._full, self._point(tables, constants), covariance, self.field)

    def _notes(self, inverse_noise: np.ndarray) -> tuple[str, ...]:
        notes = self._first_notes
        if self.study.tracer:
            notes += (f"The tracer was moved in about {self._full.steps} time steps.",)
        if self.field:
            lengths = " by ".join(dict.fromkeys(f"{x:.3g}" for x in self.field.lengths))
            notes += (
                f"K is multiplied by a smooth field, with a correlation length of {lengths}. "
                "fields.vtu has ln K and its standard deviation, as log_k and log_k_std.",
            )
        excess = np.zeros(1) if self.error is None else self.error * inverse_noise
        if excess.max() > 1:
            cause = "time steps'" if self.study.tracer else "grid's"
            notes += (
                f"The {cause} own error is up to {excess.max():.2g} times the noise, at "
                f"{self.study.sites.origin[excess.argmax()]}, so the standard errors may be too small. "
                "See how far the fit moves with other kernel.cells.",
            )
        return notes

    def _run_in_full(self, point: Point, inverse_noise: np.ndarray) -> tuple[np.ndarray, tuple[Check, ...]]:
        """A tracer's steps are halved until their error is lost in the noise."""
        full = self._full
        outcome = full.run(point)
        while self.study.tracer:
            if self.error is not None:
                small = np.sqrt(np.mean((self.error * inverse_noise) ** 2)) <= _STEP_ERROR
                if small or 2 * full.steps * full.steady.grid.cell_count * len(self.study.runs) > _MAX_WORK:
                    break
            full = self._full = replace(full, steps=2 * full.steps)
            outcome, rough = full.run(point), outcome
            self.error = abs(outcome.predicted - rough.predicted)
        return outcome

    def _correct(self, point: Point, exact: np.ndarray) -> None:
        if self.study.tracer:  # even a few time steps cost too much for a search among formulas
            self._stand_in, self.cheap = None, True
        origin, units = self._coordinates(point)
        each_knot = np.eye(len(point.table))
        offset, slopes = exact, np.hstack(self._full.slopes(point, each_knot))
        if self._stand_in:
            offset = exact - self._stand_in.run(point).predicted
            slopes -= np.hstack(self._stand_in.slopes(point, each_knot))
            self.error = abs(offset) / self._coarseness
        self._correction = _Correction(origin, offset, slopes * units)

    def _choose_length(self, point: Point, exact: np.ndarray, inverse_noise: np.ndarray) -> None:
        """By the evidence of the linearised model, in what the named constants cannot explain."""
        assert self.field is not None and self._stand_in is not None
        seen, named = self.observations, len(self.study.constants)
        kept = inverse_noise > 0
        slopes = self._stand_in.slopes(point, np.empty((0, 0)))[0]
        targets = seen.value - exact + slopes[:, named:] @ point.weights
        rows = (np.column_stack([slopes, targets]) * inverse_noise[:, None])[kept]
        if named:
            rows = null_space((rows[:, :named] * self._coordinates(point)[1][:named]).T, 1e-7).T @ rows
        if len(rows) > 2:
            known = set(seen.noise) >= set(seen.series_names)
            self.field = self.field.likeliest(rows[:, named:-1], rows[:, -1], known)
            self.constants = self.study.constants + self.field.weights

    def _inverse_noise(self, predicted: np.ndarray) -> np.ndarray:
        """Roughly, for each observation: from its series' stated noise, or else from the misfit."""
        seen = self.observations
        weight = np.ones(len(predicted)) if seen.weight is None else seen.weight
        sizes, squares = np.zeros(len(seen.series_names)), ((predicted - seen.value) * weight) ** 2
        np.maximum.at(sizes, seen.series, abs(seen.value))
        sizes[sizes == 0] = sizes.max() or 1.0
        share = max(
            np.sqrt((squares / sizes[seen.series] ** 2).sum() / np.count_nonzero(weight)), 10 * self.accuracy
        )
        noise = np.array(
            [seen.noise.get(name, share * size) for name, size in zip(seen.series_names, sizes, strict=True)]
        )
        return weight / np.maximum(noise, self.accuracy * sizes)[seen.series]

    def _point(self, tables: Values, constants: Values) -> Point:
        values = [float(constants[x.name]) for x in self.constants]
        numbers = {x.name: value for x, value in zip(self.study.constants, values, strict=False)}
        table = np.asarray(tables[self.closures[0].name], dtype=float) if self.closures else np.empty(0)
        return Point(numbers, np.array(values[len(numbers) :], dtype=float), table)

    def _coordinates(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """Those in which the correction is linear, and each unknown's derivative in its own."""
        values = np.concatenate([list(point.numbers.values()), point.weights, point.table])
        logarithmic = np.pad(self._logarithmic, (0, len(point.table)))
        units = np.where(logarithmic, values.clip(1e-300), 1.0)
        return np.where(logarithmic, np.log(units), values), units

"""Laboratory experiments as the fitting code sees them, and the control of their grids.

The fit runs on a coarse mesh, plus a fixed correction: what a much finer mesh adds at the last estimate.
Refitting and correcting in turn (defect correction) gives the fine mesh's answer at the coarse one's cost.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from permea.kernels.lab.experiment import Experiment
from permea.kernels.lab.stepping import History
from permea.kernels.model import Check, Closure, Constant, Inspection, Laws, Model, Observations, Values

MAX_CELLS = 8192
_SHARP_CELLS = 128  # of the coarse mesh, when no refinement of a smaller one resolves a front
_SMEARED = 0.02  # of a series' span: a point sensor's coarse reading that errs by more lies on a sharp front
_FRONT_ERROR = 0.002  # of the span: such a reading is weighted down until its error counts as this much
_FACTORS = (4, 8, 16)  # by which the fine meshes divide the coarse one's cells and steps
_ACCURACY = {1: 1e-3, 2: 3e-4}  # by order: the error, over a series' span, accepted however small the noise
_BIAS = 0.3  # in standard errors: the most by which grid error above that may move any parameter
_SETTLED = 0.2  # of the accepted error: a smaller change in the correction needs no refit
_FAILURE = 5.0  # times the accepted error, at which the fit is not vouched for
_ROUND_OFF = 1e-8
_STRAY = 1e-6  # of a state's range: what the solves may leave beyond it
_DIRECTIONS = 8  # derivatives taken in one pass


class Direct(NamedTuple):
    """Measurements of a closure itself, such as points of a retention curve."""

    closure: str
    argument: np.ndarray
    scale: float


@dataclass(frozen=True, eq=False)
class _Reference:
    """The experiments solved on meshes that are finer than the coarse ones by `factor`."""

    factor: int
    histories: tuple[History, ...]
    predicted: np.ndarray
    error: np.ndarray  # weighted by the trust
    trust: np.ndarray  # a factor on each observation's weight


class LabModel(Model):
    """The observations are those of each experiment in turn, then the direct ones."""

    def __init__(
        self,
        experiments: Sequence[Experiment],
        direct: Sequence[Direct],
        observations: Observations,
        closures: Sequence[Closure],
        constants: Sequence[Constant],
        knots: np.ndarray,
        notes: Sequence[str],
        given: Values,
    ) -> None:
        self.experiments, self.direct, self.observations = tuple(experiments), tuple(direct), observations
        self.closures, self.constants = tuple(closures), tuple(constants)
        self.knots = {closure.name: (knots,) for closure in closures}
        self.notes = self._remarks = tuple(notes)
        self._given = given
        self._width = _DIRECTIONS if closures else min(len(constants), _DIRECTIONS)
        self._correction = np.zeros(len(observations.value))
        self._stated, self._trust = observations, np.ones(len(observations.value))
        self._order = experiments[0].physics.order
        self.accuracy = _ACCURACY[self._order]
        self._last: dict[bytes, _Reference] = {}
        self.factor = 1  # of the meshes that the correction came from
        blank = {closure.name: np.zeros(knots.size) for closure in closures}
        guesses = {constant.name: constant.guess for constant in constants}
        self.meshes = tuple(
            each.first_mesh(each.physics.first_cells(each.values(blank, guesses))) for each in experiments
        )

    def predict(self, tables: Values, constants: Values) -> np.ndarray:
        return self.solve(tables, constants)[0] + self._correction

    def solve(
        self, tables: Values, constants: Values, factor: int = 1
    ) -> tuple[np.ndarray, tuple[History, ...]]:
        """The plain prediction on meshes finer than the coarse ones by `factor`, and each run's history."""
        parts, histories = [], []
        for experiment, coarse in zip(self.experiments, self.meshes, strict=True):
            mesh = coarse if factor == 1 else experiment.finer(coarse, factor)
            histories.append(experiment.run(mesh, experiment.values(tables, constants)))
            parts.append(experiment.predict(mesh, histories[-1].readings))
        return np.concatenate([*parts, *self._direct(tables)]), tuple(histories)

    def linearise(
        self, tables: Values, constants: Values, d_tables: Values, d_constants: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        count = np.shape(next(iter({**d_tables, **d_constants}.values())))[-1]
        parts, slopes = [], []
        for experiment, mesh in zip(self.experiments, self.meshes, strict=True):
            values, directions = (
                experiment.values(tables, constants),
                experiment.varied(d_tables, d_constants),
            )
            passes = [
                experiment.linearise(mesh, values, _batch(directions, first, self._width))
                for first in range(0, max(count, 1), self._width)
            ]
            parts.append(passes[0][0])
            slopes.append(np.hstack([columns for _, columns in passes])[:, :count])
        predicted = np.concatenate([*parts, *self._direct(tables)])
        return predicted + self._correction, np.vstack([*slopes, *self._direct(d_tables)])

    def inspect(self, tables: Values, constants: Values) -> Inspection:
        """Until the model has been refined, nothing vouches for its grid."""
        if self.factor == 1:
            histories, bias = self.solve(tables, constants)[1], np.inf
        else:
            reference = self._reference(tables, constants, self.factor)
            stale = self._trust * np.abs(reference.predicted - self.predict(tables, constants))
            histories, bias = reference.histories, self._excess(reference.error + stale, reference.predicted)
        checks = (
            Check("mass balance", max(_or_infinite(history.imbalance) for history in histories), _ROUND_OFF),
            Check("states in range", max(_or_infinite(history.excess) for history in histories), _STRAY),
            Check("discretisation", bias, _FAILURE),
        )
        return Inspection({name: (self._visited(name, histories),) for name in self.knots}, checks)

    def extras(self, tables: Values, constants: Values, covariance: np.ndarray) -> Values:
        return self._given

    def refine(self, tables: Values, constants: Values, laws: Laws) -> LabModel | None:
        current = self.predict(tables, constants)
        if not np.isfinite(current).all():
            return None
        values = [experiment.values(tables, constants) for experiment in self.experiments]
        cells = [
            min(max(mesh.cells, each.physics.first_cells(x)), 4 * mesh.cells)
            for each, mesh, x in zip(self.experiments, self.meshes, values, strict=True)
        ]
        if self.factor > 1 and cells == [mesh.cells for mesh in self.meshes]:
            reference = self._reference(tables, constants, self.factor)
            change = self._excess(self._trust * (reference.predicted - current), current)
            if change <= _SETTLED:
                return None
            if change <= _FAILURE:
                return self._corrected(reference, tables, constants)
        for counts in dict.fromkeys([tuple(cells), tuple(x and max(x, _SHARP_CELLS) for x in cells)]):
            moved = copy(self)
            moved._last = {}
            moved.meshes = tuple(
                each.adapted_mesh(mesh, count, x)
                for each, mesh, count, x in zip(self.experiments, self.meshes, counts, values, strict=True)
            )
            reference = moved._reference(tables, constants, 1)
            if (reference.trust == 1).all() and self._excess(
                reference.error, reference.predicted
            ) <= _FAILURE / 2:
                break
        return moved._corrected(reference, tables, constants)

    def _reference(self, tables: Values, constants: Values, least: int) -> _Reference:
        """Refine by at least this factor, and on until the error is too small to bias the fit.

        The last two meshes give Richardson's extrapolation, and what that changed gives the error.
        """
        point = np.hstack([*tables.values(), *constants.values()]).tobytes()
        if point in self._last:
            return self._last[point]
        finest = MAX_CELLS // max(1, *(mesh.cells for mesh in self.meshes))
        coarse = self.solve(tables, constants)[0]
        last, solved, best = 1, coarse, None
        for factor in _FACTORS:
            finer, histories = self.solve(tables, constants, factor)
            predicted = finer + (finer - solved) / ((factor / last) ** self._order - 1)
            trust = np.minimum(self._trust, self._front_weights(predicted - coarse))
            error = trust * np.abs(predicted - (finer if best is None else best))
            last, solved, best = factor, finer, predicted
            if 2 * factor > finest or (factor >= least and not self._excess(error, predicted) > 1):
                break
        self._last = {point: _Reference(factor, histories, predicted, error, trust)}
        return self._last[point]

    def _front_weights(self, correction: np.ndarray) -> np.ndarray:
        """Low for a point sensor's readings on or beside a front that the coarse mesh smears.

        There the coarse derivatives are many times too small. At full weight, each refit would throw the
        front past the reading, or bend the laws to meet it.
        """
        seen, weights = self._stated, np.ones(correction.size)
        inside = [
            np.array([0 < probe.position < 1 for probe in each.physics.probes])[each.points.probe]
            for each in self.experiments
        ]
        sensors = np.flatnonzero(np.concatenate(inside))
        for series in np.unique(seen.series[sensors]):
            rows = sensors[seen.series[sensors] == series]
            if span := np.ptp(seen.value[rows]):
                smear = maximum_filter1d(np.abs(correction[rows]), 3) / span
                weights[rows[smear > _SMEARED]] = _FRONT_ERROR / smear[smear > _SMEARED]
        return weights

    def _corrected(self, reference: _Reference, tables: Values, constants: Values) -> LabModel | None:
        model = copy(self)
        model.factor, model.error = reference.factor, reference.error
        model._correction = reference.predicted - self.solve(tables, constants)[0]
        if not np.isfinite(model._correction).all():
            return None
        model._trust, weight = reference.trust, self._stated.weight
        model.observations = replace(self._stated, weight=reference.trust * (1 if weight is None else weight))
        model.notes = (*self._remarks, model._grid_note())
        if count := np.count_nonzero(reference.trust < 1):
            model.notes += (f"{count} readings on or beside a sharp front were given less weight.",)
        return model

    def _excess(self, error: np.ndarray, predicted: np.ndarray) -> float:
        """The worst series' error over what is accepted.

        An error whose norm is a share of the noise moves no parameter by more than that share of its
        standard error.
        """
        seen, ratios = self.observations, []
        for series, name in enumerate(seen.series_names):
            rows = seen.series == series
            noise = seen.noise.get(name, _rms((self._trust * (predicted - seen.value))[rows]))
            accepted = max(
                _BIAS * noise / np.sqrt(rows.sum()), self.accuracy * np.ptp(seen.value[rows]), 1e-300
            )
            ratios.append(_rms(error[rows]) / accepted)
        return _or_infinite(np.max(ratios))

    def _grid_note(self) -> str:
        assert self.error is not None
        seen = self.observations
        sizes = ", ".join(
            dict.fromkeys(
                f"{mesh.cells * self.factor} cells and {mesh.steps.used * self.factor} steps"
                for mesh in self.meshes
                if mesh.cells
            )
        )
        if not sizes:
            return (
                "Solved exactly, by Buckley and Leverett's construction. "
                "The data say nothing of the saturations that a front skips: see the band."
            )
        errors = ", ".join(
            f"{error:.1g} in {name}"
            for series, name in enumerate(seen.series_names)
            if (error := _rms(self.error[seen.series == series]))
        )
        return f"Solved on {sizes}. By refinement, the grid's RMS error is about {errors or 0}."

    def _direct(self, tables: Values) -> list[np.ndarray]:
        parts = []
        for name, argument, scale in self.direct:
            table, knots = np.asarray(tables[name]), self.knots[name][0]
            position = np.interp(argument, knots, np.arange(knots.size))
            below = np.minimum(position.astype(int), knots.size - 2)
            parts.append(
                scale * (table[below] + ((table[below + 1] - table[below]).T * (position - below)).T)
            )
        return parts

    def _visited(self, name: str, histories: Sequence[History]) -> np.ndarray:
        """The arguments that the cells passed through, and those at which the closure was measured."""
        knots = self.knots[name][0]
        samples = [each.argument for each in self.direct if each.closure == name]
        for experiment, history in zip(self.experiments, histories, strict=True):
            rows = next(x.rows for x in experiment.unknown.values() if x.name == name and x.rows is not None)
            between = np.linspace(history.lowest.min(), history.highest.max(), 200)
            states = np.concatenate([history.lowest, history.highest, between])
            samples.append(np.interp(states, np.linspace(0, 1, rows.size), knots[rows]))
        return np.unique(np.concatenate(samples))


def _batch(directions: Mapping[str, np.ndarray], first: int, width: int) -> dict[str, np.ndarray]:
    """`width` directions from `first` on, padded with zeros so that one compiled program takes them all."""
    batch = {key: np.zeros((*x.shape[:-1], width)) for key, x in directions.items()}
    for key, x in directions.items():
        batch[key][..., : x.shape[-1] - first] = x[..., first : first + width]
    return batch


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _or_infinite(violation: np.ndarray) -> float:
    return float(np.nan_to_num(violation, nan=np.inf))

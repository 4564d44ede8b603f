"""The misfit between a kernel and its data, as a function of one vector of everything that is fitted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from permea.closures.coordinates import Coordinates
from permea.closures.formula_law import FormulaLaw
from permea.closures.noise import Noise
from permea.closures.spline import Spline
from permea.closures.starting_states import Elimination, FreeStarts
from permea.kernels.model import STARTS, Model

Law = FormulaLaw | Spline
_CHUNK = 4096  # rows that are factorised at a time
_KEPT = 20_000_000  # entries of the largest Jacobian that is kept
_START_STEPS = 8


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A law for each closure, with values for the constants, the laws' unknowns and the starting states."""

    laws: Mapping[str, Law]
    numbers: Mapping[str, Any]
    noisy_starts: bool = False
    empty: tuple[int, ...] = ()  # states whose noisy starts are all at their lower limit
    roughness: Mapping[str, float] = field(default_factory=dict)  # the factor on each prior's width

    def with_laws(self, laws: Mapping[str, Law], numbers: Mapping[str, Any]) -> Hypothesis:
        return replace(self, laws={**self.laws, **laws}, numbers={**self.numbers, **numbers})

    @property
    def functions(self) -> dict[str, Callable[..., np.ndarray]]:
        return {name: partial(law, self.numbers) for name, law in self.laws.items()}

    @property
    def splines(self) -> dict[str, Spline]:
        return {name: law for name, law in self.laws.items() if isinstance(law, Spline)}

    def tables(self, model: Model) -> dict[str, np.ndarray]:
        return {name: law(self.numbers, *model.knots[name]) for name, law in self.laws.items()}

    def constants(self, model: Model) -> dict[str, Any]:
        values = {x.name: self.numbers.get(x.name, x.guess) for x in model.constants}
        if starts := model.starts:
            values[STARTS] = np.where(
                starts.doubtful & np.isin(range(len(starts.names)), self.empty),
                starts.lower,
                self.numbers.get(STARTS, starts.value),
            )
        return values


@dataclass(frozen=True, eq=False)
class Linearisation:
    """Near `vector`, the sum of squares after a step is that of `factor @ [*step, 1]`."""

    vector: np.ndarray
    predicted: np.ndarray
    factor: np.ndarray
    rows: np.ndarray | None  # the weighted Jacobian and then residual, by observation; None if too large
    starts: Elimination | None

    @property
    def cost(self) -> float:
        return float(self.factor[:, -1] @ self.factor[:, -1])


def triangular(rows: np.ndarray) -> np.ndarray:
    """An upper triangular matrix with the same products of columns."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


class Objective:
    """The vector holds the constants, the formulas' parameters, and then each spline's weights."""

    def __init__(self, hypothesis: Hypothesis, noise: Noise) -> None:
        self.model, self.noise, self._first = noise.model, noise, hypothesis
        self.splines = hypothesis.splines
        self.formulas = {name: law for name, law in hypothesis.laws.items() if isinstance(law, FormulaLaw)}
        parameters = {x.name: x for law in self.formulas.values() for x in law.unknowns}
        self.scalars = Coordinates([*self.model.constants, *parameters.values()])
        edges = np.cumsum([len(self.scalars), *(spline.count for spline in self.splines.values())]).tolist()
        self.slices = {name: slice(*edges[i : i + 2]) for i, name in enumerate(self.splines)}
        weights = [hypothesis.numbers[name] for name in self.splines]
        self.start = np.concatenate([self.scalars.vector(hypothesis.numbers), *weights])
        self._designs = {name: spline.design(self.model.knots[name]) for name, spline in self.splines.items()}
        starts = self.model.starts and FreeStarts(
            self.model.starts, noise, hypothesis.noisy_starts, hypothesis.empty
        )
        self.free_starts = starts if starts and starts.free.any() else None
        # The starts at a vector, and how they follow it from there.
        self._anchor = (
            self.start,
            hypothesis.constants(self.model).get(STARTS),
            np.zeros((1, 1, len(self.start))),
        )

    def hypothesis(self, vector: np.ndarray) -> Hypothesis:
        numbers: dict[str, Any] = self.scalars.numbers(vector[: len(self.scalars)])
        numbers |= {name: vector[part] for name, part in self.slices.items()}
        if self.free_starts:
            origin, starts, follow = self._anchor
            starts = np.array(starts)
            starts[:, self.free_starts.states] += follow @ (vector - origin)
            numbers[STARTS] = self.free_starts.clipped(starts)
        return self._first.with_laws({}, numbers)

    def cost(self, vector: np.ndarray) -> float:
        hypothesis = self.hypothesis(vector)
        tables, constants = self._tables(hypothesis), hypothesis.constants(self.model)
        if not all(np.isfinite(table).all() for table in tables.values()):
            return np.inf
        with np.errstate(all="ignore"):
            residual = self._residual(self.model.predict(tables, constants))
            misfit = self.free_starts.misfit(constants[STARTS]) if self.free_starts else np.zeros(1)
            return float(np.nan_to_num(residual @ residual + (misfit**2).sum(), nan=np.inf, posinf=np.inf))

    @np.errstate(all="ignore")
    def linearise(self, vector: np.ndarray) -> Linearisation | None:
        """None if the kernel breaks down here. Free starts move toward their best values as it is taken."""
        hypothesis, count, free = self.hypothesis(vector), len(vector), self.free_starts
        tables, constants = self._tables(hypothesis), hypothesis.constants(self.model)
        if count or free:
            predicted, jacobian = self.model.linearise(
                tables, constants, *self._directions(vector, hypothesis)
            )
        else:
            predicted, jacobian = (
                self.model.predict(tables, constants),
                np.empty((len(self.noise.weights), 0)),
            )
        if not (np.isfinite(predicted).all() and np.isfinite(jacobian).all()):
            return None
        starts, of_starts = None, np.empty((0, count + 1))
        if free:
            starts = free.eliminate(constants[STARTS], self._residual(predicted), jacobian)
            values, predicted = self._better_starts(tables, constants, starts.step, predicted)
            self._anchor, of_starts = (vector, values, starts.follow), free.rows(values, starts.follow)
        residual, run, weights = self._residual(predicted), self.model.observations.run, self.noise.weights
        kept, factors = [], [of_starts]
        for part in (slice(first, first + _CHUNK) for first in range(0, len(run), _CHUNK)):
            rows = np.column_stack([jacobian[part, :count] * weights[part, None], residual[part]])
            if starts:
                rows[:, :-1] += (starts.sensitivity[part, None] @ starts.follow[run[part]])[:, 0]
            factors.append(triangular(rows))
            kept += [rows] * (len(run) * count <= _KEPT)
        factor = triangular(np.vstack(factors))
        if not np.abs(factor).max() < 1e140:
            return None
        return Linearisation(vector, predicted, factor, np.vstack(kept) if kept else None, starts)

    @np.errstate(all="ignore")
    def with_best_starts(self) -> Hypothesis:
        """The first hypothesis with only its starts fitted, which takes far fewer derivatives."""
        hypothesis, free = self._first, self.free_starts
        if not free:
            return hypothesis
        tables, constants = self._tables(hypothesis), hypothesis.constants(self.model)
        directions = [
            {name: x[..., len(self.start) :] for name, x in each.items()}
            for each in self._directions(self.start, hypothesis)
        ]
        for _ in range(_START_STEPS):
            predicted, jacobian = self.model.linearise(tables, constants, *directions)
            if not np.isfinite(jacobian).all():
                break
            residual = self._residual(predicted)
            starts = free.eliminate(constants[STARTS], residual, jacobian)
            constants[STARTS] = self._better_starts(tables, constants, starts.step, predicted)[0]
            if starts.gain < 0.1 * len(starts.step) * np.mean(residual**2):
                break
        return hypothesis.with_laws({}, {STARTS: constants[STARTS]})

    def inequalities(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A step is admissible, and not absurdly long, if the first times it is at least the second."""
        scalars, count = self.scalars, len(self.scalars)
        here, identity = vector[:count], np.eye(count, len(vector))[~scalars.weights]
        rooms = here - scalars.lower, scalars.upper - here
        rows, least = (
            [identity, -identity],
            [-np.minimum(x, scalars.strides(here))[~scalars.weights] for x in rooms],
        )
        for name, part in self.slices.items():
            own, bound = self.splines[name].inequalities
            rows.append(own @ np.eye(len(vector))[part])
            least.append(bound - own @ vector[part])
        return np.vstack(rows), np.concatenate(least)

    def admissible(self, vector: np.ndarray) -> np.ndarray:
        """The vector without the round-off by which a step may have left the admissible set."""
        scalars = np.clip(vector[: len(self.scalars)], self.scalars.lower, self.scalars.upper)
        return np.concatenate(
            [scalars, *(x.admissible(vector[self.slices[name]]) for name, x in self.splines.items())]
        )

    def law_slopes(self, name: str, vector: np.ndarray, points: tuple[np.ndarray, ...]) -> np.ndarray:
        """The derivatives of a law at `points` with respect to the vector."""
        slopes = np.zeros((len(points[0]), len(vector)))
        if name in self.splines:
            spline, part = self.splines[name], self.slices[name]
            design = self._designs[name] if points is self.model.knots[name] else spline.design(points)
            slopes[:, part] = spline.slopes(design, vector[part])
            return slopes
        law = self.formulas[name]
        for index, key in enumerate(self.scalars.names):
            if key in law.reads:
                below, above, distance = self.scalars.nudged(vector[: len(self.scalars)], index)
                with np.errstate(all="ignore"):
                    slopes[:, index] = (law(above, *points) - law(below, *points)) / distance
        return np.nan_to_num(slopes, posinf=0, neginf=0)

    def _residual(self, predicted: np.ndarray) -> np.ndarray:
        return (predicted - self.model.observations.value) * self.noise.weights

    def _tables(self, hypothesis: Hypothesis) -> dict[str, np.ndarray]:
        numbers = hypothesis.numbers
        tables = {name: law(numbers, *self.model.knots[name]) for name, law in self.formulas.items()}
        return tables | {
            name: x.values(self._designs[name], numbers[name]) for name, x in self.splines.items()
        }

    def _directions(
        self, vector: np.ndarray, hypothesis: Hypothesis
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """One for each entry of the vector, and one for each state with a free start, in all runs at once."""
        states = self.free_starts.states if self.free_starts else np.zeros(0, dtype=int)
        count = len(vector) + len(states)
        tables = {
            name: np.pad(self.law_slopes(name, vector, self.model.knots[name]), ((0, 0), (0, len(states))))
            for name in hypothesis.laws
        }
        slopes = self.scalars.slopes(vector[: len(self.scalars)])[:, None] * np.eye(len(self.scalars), count)
        constants = {constant.name: slopes[i] for i, constant in enumerate(self.model.constants)}
        if self.model.starts:
            each = np.zeros((len(self.model.starts.names), count))
            each[states, len(vector) :] = np.eye(len(states))
            constants[STARTS] = np.broadcast_to(each, (len(self.model.starts.value), *each.shape))
        return tables, constants

    def _better_starts(
        self,
        tables: Mapping[str, np.ndarray],
        constants: Mapping[str, Any],
        step: np.ndarray,
        predicted: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each run takes as much of the step as helps it."""
        free, run, first = self.free_starts, self.model.observations.run, constants[STARTS]
        assert free is not None
        best, costs = first, free.costs(first, self._residual(predicted))
        for share in (1.0, 0.2):
            trial = first.copy()
            trial[:, free.states] += share * step
            trial = free.clipped(trial)
            outcome = self.model.predict(tables, {**constants, STARTS: trial})
            trial_costs = free.costs(trial, self._residual(outcome))
            better, settled = trial_costs < costs, (trial_costs <= costs * (1 + 1e-6)).all()
            best, costs = np.where(better[:, None], trial, best), np.where(better, trial_costs, costs)
            predicted = np.where(better[run], outcome, predicted)
            if settled:
                break
        return best, predicted

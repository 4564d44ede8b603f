"""Levenberg-Marquardt on the units' positions and shapes, with the output weights solved for exactly."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from permea.least_squares import Quadratic, cholesky_solver
from permea.pinn.gaussian.equations import Rows
from permea.pinn.gaussian.units import Operator, Units

_RIDGE = 1e-13
_CACHED_VALUES = 12_000  # units times points in one block of work


@dataclass(frozen=True, eq=False)
class Fit:
    """Units with their best output weights, which end with those of 1 and of each coordinate."""

    units: Units
    rows: Rows
    columns: np.ndarray  # (weights, rows)
    gram: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, units: Units, rows: Rows) -> Self:
        columns = outputs(units, rows.operator)
        gram = columns @ columns.T
        weights, residuals, solve = np.zeros(len(gram)), -rows.target, cholesky_solver(ridged(gram))
        for _ in range(2):  # the second pass recovers the digits that the normal equations lose
            weights = weights - (solve(columns @ residuals) if solve else 0)
            residuals = weights @ columns - rows.target
        return cls(units, rows, columns, gram, weights, residuals)

    @cached_property
    def cost(self) -> float:
        return float(self.residuals @ self.residuals)

    def quadratic(self) -> Quadratic["Fit"] | None:
        """The model in all parameters; only the units' are damped and stepped."""
        units, linear = self.units, len(self.weights)
        if not (0 < self.cost < np.inf and len(units)):
            return None
        jacobian = np.empty((linear + units.freedoms * len(units), len(self.rows)))
        jacobian[:linear] = self.columns
        of_units = jacobian[linear:].reshape(units.freedoms, len(units), -1)
        for block in _blocks(units, len(self.rows)):
            units.sensitivities(self.rows.operator[block], self.weights[: len(units)], of_units[:, :, block])
        gram, gradient, share = ridged(jacobian @ jacobian.T), jacobian @ self.residuals, self.cost / linear
        metric = np.sqrt(gram.diagonal() * share) + share
        metric[:linear] = 0

        def attempt(damped: np.ndarray) -> tuple[Fit, float, float] | None:
            if not (solve := cholesky_solver(damped)) or not np.isfinite(step := -solve(gradient)).all():
                return None
            trial = Fit.of(units.moved(step[linear:].reshape(units.freedoms, -1)), self.rows)
            return trial, trial.cost, -step @ (2 * gradient + gram @ step)

        return Quadratic(self.cost, gram, metric, attempt)


def outputs(units: Units, operator: Operator) -> np.ndarray:
    """What each weight adds to each row."""
    count, dimension = operator.points.shape
    columns = np.empty((len(units) + 1 + dimension, count))
    for block in _blocks(units, count):
        columns[: len(units), block] = units.applied(operator[block])
    columns[len(units) :] = operator.on_linear()
    return columns


def ridged(gram: np.ndarray, ridge: float = _RIDGE) -> np.ndarray:
    return gram + np.diag(ridge * gram.diagonal() + 1e-150)


def _blocks(units: Units, count: int) -> Iterator[slice]:
    length = max(_CACHED_VALUES // (len(units) + 1), 32)
    return (slice(start, start + length) for start in range(0, count, length))

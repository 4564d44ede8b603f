"""Levenberg-Marquardt on the units' positions and shapes, with the output weights solved for exactly."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from permea.least_squares import Quadratic, cholesky_solver
from permea.pinn.gaussian.equations import Rows, E
from permea.pinn.gaussian.units import Operator, Units

_RIDGE = E("RI",1e-13)
_CACHED_VALUES = 12_000  # units times points in one block of work


@dataclass(frozen=True, eq=False)
class Fit:
    """Units with their best output weights. A zone's weights end with those of 1 and each coordinate."""

    layers: Mapping[int, Units]
    rows: Sequence[Rows]
    columns: Sequence[np.ndarray]  # for each group of rows, (weights of its zones, rows)
    gram: np.ndarray
    weights: np.ndarray
    residuals: Sequence[np.ndarray]

    @classmethod
    def of(cls, layers: Mapping[int, Units], rows: Sequence[Rows]) -> Self:
        places = weight_places(layers)
        count = sum(map(len, places.values()))
        columns = [outputs(layers, group) for group in rows]
        touched = [np.concatenate([places[zone] for zone in group.operators]) for group in rows]
        gram = np.zeros((count, count))
        for block, used in zip(columns, touched, strict=True):
            _add_block(gram, used, block @ block.T)
        solve, ridge = None, _RIDGE
        while solve is None:
            solve, ridge = cholesky_solver(gram + np.diag(ridge * gram.diagonal() + 1e-150)), ridge * 100
        weights, residuals = np.zeros(count), [-group.target for group in rows]
        for _ in range(2):  # the second pass recovers the digits that the normal equations lose
            weights = weights - solve(_gathered(count, touched, columns, residuals))
            residuals = [weights[used] @ block - group.target for used, block, group in zip(touched, columns, rows, strict=True)]
        return cls(layers, rows, columns, gram, weights, residuals)

    @cached_property
    def cost(self) -> float:
        return float(sum(residual @ residual for residual in self.residuals))

    def quadratic(self) -> Quadratic["Fit"] | None:
        """The model in all parameters; only the units' are damped and stepped."""
        places, count = weight_places(self.layers), len(self.weights)
        freedoms = {}
        for zone, units in self.layers.items():
            freedoms[zone], count = count + np.arange(units.freedoms * len(units)), count + units.freedoms * len(units)
        gram, gradient = np.zeros((count, count)), np.zeros(count)
        for group, columns, residual in zip(self.rows, self.columns, self.residuals, strict=True):
            used = np.concatenate([part[zone] for part in (places, freedoms) for zone in group.operators])
            jacobian, start = np.empty((len(used), len(group))), len(columns)
            jacobian[:start] = columns
            for zone, operator in group.operators.items():
                units, stop = self.layers[zone], start + len(freedoms[zone])
                out = jacobian[start:stop].reshape(units.freedoms, len(units), len(group))
                for block, part in _blocks(units, operator):
                    units.sensitivities(part, self.weights[places[zone]][: len(units)], out[:, :, block])
                start = stop
            _add_block(gram, used, jacobian @ jacobian.T)
            gradient[used] += jacobian @ residual
        linear = len(self.weights)
        if not (0 < self.cost < np.inf and count > linear):
            return None
        share = self.cost / linear
        metric = np.sqrt(gram.diagonal() * share) + share
        metric[:linear] = 0
        gram.flat[:: count + 1] += _RIDGE * gram.diagonal() + 1e-150

        def attempt(damped: np.ndarray) -> tuple[Fit, float, float] | None:
            if not (solve := cholesky_solver(damped)) or not np.isfinite(step := -solve(gradient)).all():
                return None
            layers = {
                zone: units.moved(step[freedoms[zone]].reshape(units.freedoms, len(units)))
                for zone, units in self.layers.items()
            }
            trial = Fit.of(layers, self.rows)
            return trial, trial.cost, -step @ (2 * gradient + gram @ step)

        return Quadratic(self.cost, gram, metric, attempt)


def weight_places(layers: Mapping[int, Units]) -> dict[int, np.ndarray]:
    counts = [len(units) + 1 + units.centres.shape[1] for units in layers.values()]
    return dict(zip(layers, np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1]), strict=True))


def outputs(layers: Mapping[int, Units], rows: Rows) -> np.ndarray:
    """What each weight of the rows' zones adds to each row."""
    parts = []
    for zone, operator in rows.operators.items():
        units = layers[zone]
        parts += [np.hstack([units.applied(part) for _, part in _blocks(units, operator)]), operator.on_linear()]
    return np.vstack(parts)


def _blocks(units: Units, operator: Operator) -> Iterator[tuple[slice, Operator]]:
    length = max(_CACHED_VALUES // (len(units) + 1), 32)
    for start in range(0, len(operator.value) or 1, length):
        block = slice(start, start + length)
        yield block, Operator(operator.points[block], operator.value[block], operator.slope[block], operator.curvature[block])


def _add_block(gram: np.ndarray, used: np.ndarray, block: np.ndarray) -> None:
    """`gram[used][:, used] += block`, by slices: `used` is a few unbroken runs."""
    starts = [0, *(np.flatnonzero(np.diff(used) != 1) + 1), len(used)]
    runs = [(slice(a, b), slice(used[a], used[a] + b - a)) for a, b in zip(starts, starts[1:], strict=False)]
    for block_rows, gram_rows in runs:
        for block_columns, gram_columns in runs:
            gram[gram_rows, gram_columns] += block[block_rows, block_columns]


def _gathered(
    count: int, touched: Sequence[np.ndarray], columns: Sequence[np.ndarray], residuals: Sequence[np.ndarray]
) -> np.ndarray:
    total = np.zeros(count)
    for used, block, residual in zip(touched, columns, residuals, strict=True):
        total[used] += block @ residual
    return total

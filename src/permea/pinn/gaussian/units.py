"""Gaussian units `exp(-|A (x - c)|^2 / 2)`, with a differential operator applied in closed form."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

_FAINTEST = -200.0  # exponents stop here, clear of the slow subnormal numbers
_LONGEST_STEP = 1.5  # of a shift in widths, or of the logarithm of a stretch


@dataclass(frozen=True, eq=False)
class Operator:
    """`value * u + slope . grad u + curvature : grad grad u` at each point."""

    points: np.ndarray  # (n, d)
    value: np.ndarray  # (n,)
    slope: np.ndarray  # (n, d)
    curvature: np.ndarray  # (n, d, d)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.points[rows], self.value[rows], self.slope[rows], self.curvature[rows])

    def __mul__(self, scale: np.ndarray) -> Self:
        return type(self)(
            self.points, *((term.T * scale).T for term in (self.value, self.slope, self.curvature))
        )

    def on_linear(self) -> np.ndarray:
        """Applied to 1 and to each coordinate: (1 + d, n)."""
        return np.vstack([self.value, self.value * self.points.T + self.slope.T])


@dataclass(frozen=True, eq=False)
class Units:
    centres: np.ndarray  # (units, d)
    shapes: np.ndarray  # (units, d, d): A

    @classmethod
    def none(cls, dimension: int) -> Self:
        return cls(np.zeros((0, dimension)), np.zeros((0, dimension, dimension)))

    def __len__(self) -> int:
        return len(self.centres)

    def __add__(self, other: Self) -> Self:
        return type(self)(np.vstack([self.centres, other.centres]), np.vstack([self.shapes, other.shapes]))

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(self.centres[which], self.shapes[which])

    @property
    def freedoms(self) -> int:
        """Of each unit: a shift along each of its axes, and a strain for each pair of them."""
        return self.centres.shape[1] + len(self._pairs)

    def values(self, points: np.ndarray) -> np.ndarray:
        """(units, points)"""
        return _bell(self._local(points))

    def applied(self, operator: Operator) -> np.ndarray:
        """(units, points)"""
        local = self._local(operator.points)
        return np.asarray(_bell(local) * self._factors(operator, local)[0])

    def sensitivities(self, operator: Operator, weights: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` (freedoms, units, points) with the derivatives of `weights * applied`."""
        local = self._local(operator.points)
        bell = _bell(local) * weights[:, None]
        factor, pull, curvature = self._factors(operator, local)
        shifts = [factor * y - t for y, t in zip(local, pull, strict=True)]
        for axis, shift in enumerate(shifts):
            np.multiply(shift, bell, out=out[axis])
        for row, (i, j) in enumerate(self._pairs, start=len(local)):
            strain = pull[i] * local[j] - shifts[j] * local[i] - 2 * curvature[i, j]
            np.multiply(strain, bell, out=out[row])

    def moved(self, step: np.ndarray) -> Self:
        """After shifts and strains (freedoms, units), each measured in the unit's own widths."""
        dimension = self.centres.shape[1]
        step = step / np.maximum(np.abs(step).max(axis=0, initial=0) / _LONGEST_STEP, 1)
        strains = np.zeros_like(self.shapes)
        for amount, (i, j) in zip(step[dimension:], self._pairs, strict=True):
            strains[:, i, j] += amount / 2
            strains[:, j, i] += amount / 2
        logs, axes = np.linalg.eigh(strains)
        shifts = np.linalg.solve(self.shapes, step[:dimension].T[:, :, None])[:, :, 0]
        return type(self)(self.centres + shifts, (axes * np.exp(logs)[:, None]) @ axes.mT @ self.shapes)

    @cached_property
    def _pairs(self) -> list[tuple[int, ...]]:
        return list(combinations_with_replacement(range(self.centres.shape[1]), 2))

    @cached_property
    def _maps(self) -> np.ndarray:
        offsets = -self.shapes @ self.centres[:, :, None]
        return np.ascontiguousarray(np.concatenate([self.shapes, offsets], axis=2).transpose(1, 0, 2))

    def _local(self, points: np.ndarray) -> np.ndarray:
        """A (x - c), as (axes, units, points)."""
        return np.asarray(self._maps @ np.vstack([points.T, np.ones(len(points))]))

    def _factors(
        self, operator: Operator, local: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray], dict[tuple[int, ...], np.ndarray]]:
        """The operator's result over the bell, its gradient in local coordinates, and the local curvature."""
        dimension, rows = len(local), self.shapes.transpose(1, 0, 2)
        tensors = operator.curvature.reshape(-1, dimension**2).T
        curvature: dict[tuple[int, ...], np.ndarray] = {}
        for i, j in self._pairs:
            both = (rows[i][:, :, None] * rows[j][:, None]).reshape(len(self), dimension**2)
            curvature[i, j] = curvature[j, i] = both @ tensors
        factor, pull = operator.value, []
        for i in range(dimension):
            bent = curvature[i, 0] * local[0]
            for j in range(1, dimension):
                bent += curvature[i, j] * local[j]
            sloped = bent - rows[i] @ operator.slope.T
            factor = factor + (sloped * local[i] - curvature[i, i])
            pull.append(np.add(bent, sloped, out=bent))
        return factor, pull, curvature


def _bell(local: np.ndarray) -> np.ndarray:
    exponent = np.einsum("iun,iun->un", local, local)
    exponent *= -0.5
    return np.asarray(np.exp(np.maximum(exponent, _FAINTEST, out=exponent), out=exponent))

"""The free-form law: one layer of cubic B-spline units.

Range, shape, slope and points are linear conditions on the coefficients. The weights that are fitted span
only the laws through the points, and every step stays inside the inequalities, so all hold by construction.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from permea.closures.knots import Knots, place
from permea.closures.quadratic import nearest
from permea.errors import InputError
from permea.kernels.model import Closure

Points = tuple[np.ndarray, ...]
_INTERVALS = {1: 18, 2: 4}  # over the data, by the number of arguments
_NEGLIGIBLE = 1e-3  # of the size that a law was given
_SIGNS = {"increasing": 1, "decreasing": -1, "convex": 1, "concave": -1}


class Spline:
    """Among a fit's numbers, its weights are the array under the closure's name."""

    def __init__(
        self, closure: Closure, visited: Points, size: float, axes: tuple[Knots, ...] | None = None
    ) -> None:
        self.closure, self.visited, self.size = closure, visited, size
        self.axes = axes or tuple(
            place(
                closure.domain[axis],
                x,
                [point[axis] for point in closure.through],
                _INTERVALS[len(visited)],
                closure.log_argument and axis == 0,
            )
            for axis, x in enumerate(visited)
        )
        curved = any(word in ("convex", "concave") for words in closure.shape for word in words)
        positive = closure.range[1] > 0 and all(point[-1] > 0 for point in closure.through)
        self.logarithmic = closure.log_value and positive and not curved and closure.max_slope is None
        self._origin, self._span = self._through_points()
        self.count = self._span.shape[1]

    def __call__(self, numbers: Mapping[str, Any], *arguments: np.ndarray) -> np.ndarray:
        arrays = np.broadcast_arrays(*arguments)
        design = self.design(tuple(x.ravel() for x in arrays))
        return self.values(design, numbers[self.closure.name]).reshape(arrays[0].shape)

    def design(self, points: Points) -> Points:
        """The link of the law at `points` is the first of these plus the second times the weights."""
        basis = self._basis(points)
        return basis @ self._origin, basis @ self._span

    def values(self, design: Points, weights: np.ndarray) -> np.ndarray:
        return np.clip(self.unlink(design[0] + design[1] @ weights), *self.closure.range)

    def slopes(self, design: Points, weights: np.ndarray) -> np.ndarray:
        """The derivatives of `values` with respect to the weights."""
        return design[1] * (self.values(design, weights)[:, None] if self.logarithmic else self.size)

    def link(self, values: Any) -> np.ndarray:
        """The scale on which the law is a spline: in units of its size, or the logarithm of that."""
        relative = np.asarray(values) / self.size
        return np.log(np.maximum(relative, 1e-30)) if self.logarithmic else relative

    def unlink(self, linked: np.ndarray) -> np.ndarray:
        return self.size * (np.exp(np.minimum(linked, 300)) if self.logarithmic else linked)

    def coefficients(self, weights: np.ndarray) -> np.ndarray:
        return (self._origin + self._span @ weights).reshape([len(axis.sites) for axis in self.axes])

    def imitate(self, points: Points, values: np.ndarray) -> np.ndarray:
        """The admissible weights that come nearest to `values` at `points`."""
        known = np.isfinite(values)
        offset, matrix = self.design(tuple(x[known] for x in points))
        bend_offset, bends = self.bends
        target = np.concatenate([self.link(values[known]) - offset, -1e-3 * bend_offset])
        return self.admissible(np.linalg.lstsq(np.vstack([matrix, 1e-3 * bends]), target)[0])

    def admissible(self, weights: np.ndarray) -> np.ndarray:
        """The nearest weights that hold all that the closure declares."""
        found = nearest(weights, *self.inequalities)
        if found is None:
            raise self._contradiction()
        return found

    def at_fixed_size(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The derivatives of `rows @ weights` relative to the law's size, where that size is free.

        A prior on these cannot pass for knowledge of the size, which the data alone must give.
        """
        along = self._overlaps @ weights
        if self.logarithmic or self._origin.any() or not along @ weights > _NEGLIGIBLE**2:
            return rows
        return rows - np.outer(rows @ weights, along / (along @ weights))

    @cached_property
    def _overlaps(self) -> np.ndarray:
        design = self.design(self.visited)[1]
        return design.T @ design / len(design)

    @cached_property
    def sites(self) -> Points:
        return tuple(x.ravel() for x in np.meshgrid(*(axis.sites for axis in self.axes), indexing="ij"))

    @cached_property
    def bends(self) -> Points:
        """Like `design`, for the measures of roughness that the prior keeps small."""
        return self._bend_rows @ self._origin, self._bend_rows @ self._span

    @cached_property
    def bend_sites(self) -> Points:
        """Where on the domain each of the `bends` lies."""
        return tuple(x[np.abs(self._bend_rows).argmax(axis=1)] for x in self.sites)

    @cached_property
    def inequalities(self) -> tuple[np.ndarray, np.ndarray]:
        """Weights are admissible where the first of these times them is at least the second."""
        conditions = list(self._conditions())
        rows = np.vstack([np.empty((0, len(self._origin))), *(rows for rows, _ in conditions)])
        least = np.concatenate([[], *(np.full(len(rows), x) for rows, x in conditions)])
        lengths = np.linalg.norm(rows, axis=1)
        rows, least = rows @ self._span / lengths[:, None], (least - rows @ self._origin) / lengths
        fixed = np.linalg.norm(rows, axis=1) < 1e-9
        if (least[fixed] > 1e-9).any():
            raise self._contradiction()
        return rows[~fixed], least[~fixed]

    @cached_property
    def _bend_rows(self) -> np.ndarray:
        rows = [self._along(index, axis.bends(stretched=True)) for index, axis in enumerate(self.axes)]
        if len(self.axes) == 2:
            rows.append(np.kron(*(np.diff(np.eye(len(axis.sites)), axis=0) for axis in self.axes)))
        return np.vstack(rows)

    def _conditions(self) -> Iterator[tuple[np.ndarray, float]]:
        closure, identity = self.closure, np.eye(len(self._origin))
        for sign, end in zip((1, -1), closure.range, strict=True):
            if math.isfinite(end) and not (self.logarithmic and end <= 0):
                yield sign * identity, sign * float(self.link(end))
        for index, (axis, words) in enumerate(zip(self.axes, closure.shape, strict=False)):
            slopes = self._along(index, axis.slopes())
            for word in words:
                curved = word in ("convex", "concave")
                yield _SIGNS[word] * (self._along(index, axis.bends()) if curved else slopes), 0.0
                for side in (0, -1) if curved else ():
                    if math.isinf(closure.domain[index][side]):
                        # Beyond the last break the law goes straight on or levels off, in shape and range.
                        outward = (
                            (1 if side else -1) * _SIGNS[word] * self._along(index, axis.slopes()[[side]])
                        )
                        if not self.goes_on(index):
                            yield -outward, 0.0
                        elif any(map(math.isfinite, closure.range)):
                            yield outward, 0.0
            for sign in (1, -1) if closure.max_slope else ():
                yield sign * slopes, -(closure.max_slope or 0) / self.size

    def goes_on(self, index: int) -> int:
        """1 or -1 if the law's curvature carries it up or down without end along an argument; else 0."""
        words, (low, high) = self.closure.shape[index], self.closure.range
        return ("convex" in words and math.isinf(high)) - ("concave" in words and math.isinf(low))

    def _along(self, index: int, rows: np.ndarray) -> np.ndarray:
        factors = [
            rows if other == index else np.eye(len(axis.sites)) for other, axis in enumerate(self.axes)
        ]
        return reduce(np.kron, factors)

    def _basis(self, points: Sequence[np.ndarray]) -> np.ndarray:
        bases = [axis.basis(x) for axis, x in zip(self.axes, points, strict=True)]
        return reduce(
            lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1]), bases
        )

    def _through_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients of one law through the points, and an orthonormal basis of the ways to change it."""
        count = math.prod(len(axis.sites) for axis in self.axes)
        if not self.closure.through:
            return np.zeros(count), np.eye(count)
        *points, values = np.array(self.closure.through, dtype=float).T
        basis = self._basis(points)
        origin, _, rank, _ = np.linalg.lstsq(basis, self.link(values))
        if not np.allclose(basis @ origin, self.link(values), atol=1e-9):
            raise self._contradiction()
        return origin, np.linalg.svd(basis)[2][rank:].T

    def _contradiction(self) -> InputError:
        return InputError(
            f"closure.{self.closure.name}: no smooth law passes `through` these points "
            "with the declared range, shape and max_slope"
        )

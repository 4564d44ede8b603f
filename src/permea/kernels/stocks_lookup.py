"""How a rollout reads a law from its table."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from permea.kernels.model import Closure, Range

# By the number of arguments: knots on each axis, the finest and widest scale resolved, relative accuracy.
_RESOLUTION = {1: (2048, 1e-9, 1e5, 1e-6), 2: (112, 1e-3, 1e2, 1e-4)}


@dataclass(frozen=True)
class Axis:
    """Knots that crowd geometrically toward a domain's finite ends, where power laws are singular."""

    domain: Range
    size: float  # of the argument, measured from the domain's nearer end
    count: int
    finest: float
    widest: float

    @property
    def ends(self) -> Range:
        low, high = self.domain
        reach = self.size * self.widest
        first = low if math.isfinite(low) else min(high, 0.0) - reach
        return first, high if math.isfinite(high) else max(low, 0.0) + reach

    def stretch(self, x: Any, xp: Any) -> Any:
        """The coordinate in which the knots are evenly spaced."""
        (low, high), (near_low, near_high) = self.domain, self._offsets
        match math.isfinite(low), math.isfinite(high):
            case True, True:
                return xp.log((x - low + near_low) / (high - x + near_high))
            case True, False:
                return xp.log(x - low + near_low)
            case False, True:
                return -xp.log(high - x + near_low)
        return xp.arcsinh(x / self.size)

    @property
    def knots(self) -> np.ndarray:
        start, stop = self.stretch(np.array(self.ends), np)
        even = np.linspace(start, stop, self.count)
        (low, high), (near_low, near_high) = self.domain, self._offsets
        match math.isfinite(low), math.isfinite(high):
            case True, True:
                knots = low - near_low + (high - low + near_low + near_high) / (1 + np.exp(-even))
            case True, False:
                knots = low - near_low + np.exp(even)
            case False, True:
                knots = high + near_low - np.exp(-even)
            case _:
                knots = self.size * np.sinh(even)
        knots[[0, -1]] = self.ends
        return knots

    @property
    def _offsets(self) -> Range:
        width = self.domain[1] - self.domain[0]
        return self.finest * min(self.size, width), self.finest * width

    def stencil(self, x: Any, xp: Any) -> list[tuple[Any, Any]]:
        """The four knots around `x`, each with its weight in the cubic through them."""
        first, last = self.ends
        start, stop = self.stretch(np.array(self.ends), np)
        inside = xp.where(x < first, first, xp.where(x > last, last, x))
        position = (self.stretch(inside, xp) - start) * ((self.count - 1) / (stop - start))
        index = xp.clip(position.astype("int32") - 1, 0, self.count - 4)
        t = position - index
        early, late = t * (t - 1), (t - 2) * (t - 3)
        weights = late * (1 - t) / 6, late * t / 2, early * (3 - t) / 2, early * (t - 2) / 6
        return [(index + offset, weight) for offset, weight in enumerate(weights)]


@dataclass(frozen=True)
class Lookup:
    """Cubic interpolation in a table over a closure's whole domain."""

    axes: tuple[Axis, ...]
    accuracy: float

    @classmethod
    def over(cls, closure: Closure, sizes: Sequence[float]) -> Lookup:
        count, finest, widest, accuracy = _RESOLUTION[len(closure.arguments)]
        pairs = zip(closure.domain, sizes, strict=True)
        return cls(tuple(Axis(domain, size, count, finest, widest) for domain, size in pairs), accuracy)

    @property
    def knots(self) -> tuple[np.ndarray, ...]:
        return tuple(x.ravel() for x in np.meshgrid(*(axis.knots for axis in self.axes), indexing="ij"))

    def read(self, table: Any, arguments: Sequence[Any], xp: Any) -> Any:
        stencils = [axis.stencil(xp.asarray(x), xp) for axis, x in zip(self.axes, arguments, strict=True)]
        table = table.reshape([axis.count for axis in self.axes])
        corners = (zip(*corner, strict=True) for corner in itertools.product(*stencils))
        return sum(table[index] * math.prod(weights) for index, weights in corners)

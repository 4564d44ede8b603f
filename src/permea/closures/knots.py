"""Where a free-form law bends: close together where the data are, and ever wider apart beyond them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline

from permea.kernels.model import Range

DEGREE = 3
_GROWTH = 1.6
_RESOLUTION = 1e-4  # of the data's width; a stock that runs out must not crowd the breaks at zero
_BEYOND = 2.0  # how many widths of the data an endless domain is followed for


@dataclass(frozen=True, eq=False)
class Knots:
    """Cubic B-splines along one argument."""

    breaks: np.ndarray
    logarithmic: bool = False

    @cached_property
    def vector(self) -> np.ndarray:
        return np.pad(self.breaks, DEGREE, mode="edge")

    @cached_property
    def sites(self) -> np.ndarray:
        """Greville's abscissae. The spline keeps the range and shape of its coefficients' polygon there."""
        sites = np.convolve(self.vector[1:-1], np.ones(DEGREE) / DEGREE, mode="valid")
        sites[[0, -1]] = self.breaks[[0, -1]]
        return sites

    @cached_property
    def splines(self) -> BSpline:
        return BSpline(self.vector, np.eye(len(self.sites)), DEGREE)

    def basis(self, x: np.ndarray) -> np.ndarray:
        """The value of each B-spline at each point, constant beyond the breaks."""
        return self.splines(np.clip(x, *self.breaks[[0, -1]]))

    def halved(self, chosen: np.ndarray) -> Knots:
        """With a break in the middle of each chosen interval."""
        middles = (self.breaks[1:] + self.breaks[:-1]) / 2
        return Knots(np.union1d(self.breaks, middles[chosen]), self.logarithmic)

    def cornered(self, corners: np.ndarray, reach: np.ndarray, kept: Sequence[float]) -> Knots:
        """With five close breaks at each corner, in place of the others there that are not `kept`."""
        clear = (np.abs(self.breaks[:, None] - corners) > 2 * reach).all(axis=1) | np.isin(self.breaks, kept)
        old, new = self.breaks[clear], (corners + reach * np.linspace(-1, 1, 5)[:, None]).ravel()
        distinct = np.abs(new[:, None] - old).min(axis=1) > np.tile(reach, 5) / 4
        return Knots(np.union1d(old, new[distinct]), self.logarithmic)

    def slopes(self) -> np.ndarray:
        """Rows that give the slope of each side of the polygon."""
        return np.diff(np.eye(len(self.sites)), axis=0) / np.diff(self.sites)[:, None]

    def bends(self, stretched: bool = False) -> np.ndarray:
        """Rows that give each change in slope times the spacing there, on a log axis if that is the law's."""
        sites = self.sites
        if stretched and self.logarithmic:
            sites = np.log(sites if sites[0] > 0 else sites - sites[0] + (sites[1] - sites[0]))
        slopes = np.diff(np.eye(len(sites)), axis=0) / np.diff(sites)[:, None]
        return np.diff(slopes, axis=0) * ((sites[2:] - sites[:-2]) / 2)[:, None]


def place(
    domain: Range, visited: np.ndarray, through: Sequence[float], count: int, logarithmic: bool
) -> Knots:
    """About `count` intervals over the visited arguments, with a break at each declared point."""
    logarithmic = logarithmic and domain[0] >= 0 and bool((visited > 0).any())
    if logarithmic:
        positive = visited[visited > 0]
        logs = np.log(np.maximum(positive, 1e-6 * positive.max()))
        ends = math.log(domain[0]) if domain[0] else min(logs.min(), logs.max() - 3) - 1, math.log(domain[1])
        breaks = np.exp(_spread(ends, logs, count, graded=False))
        breaks[0], breaks[-1] = domain[0], domain[1] if math.isfinite(domain[1]) else breaks[-1]
    else:
        breaks = _spread(domain, visited, count, graded=count > 8)
    for point in through:
        nearest = int(np.abs(breaks - point).argmin())
        movable = 0 < nearest < len(breaks) - 1 and breaks[nearest] not in through
        breaks = np.union1d(np.delete(breaks, nearest) if movable else breaks, [point])
    return Knots(breaks, logarithmic)


def _spread(domain: Range, visited: np.ndarray, count: int, graded: bool) -> np.ndarray:
    low, high = np.clip([visited.min(), visited.max()], *domain)
    if high - low <= 1e-6 * max(abs(low), abs(high)):
        half = min(abs(low) or 1.0, domain[1] - domain[0]) / 2
        low, high = np.clip([low - half, high + half], *domain)
    width = high - low
    low = domain[0] if low - domain[0] < width / count else low
    high = domain[1] if domain[1] - high < width / count else high
    # Half the breaks follow the data's density, so that data spanning decades are resolved.
    step = (high - low) * _RESOLUTION
    x = np.unique(np.clip([low, *(low + step * np.round((visited - low) / step)), high], low, high))
    share = 0.4 * min(len(x) / (2 * count), 1.0) ** 2
    position = (1 - share) * (x - low) / (high - low) + share * np.linspace(0, 1, len(x))
    inner = np.interp(np.linspace(0, 1, count + 1), position, x)
    if graded and low == domain[0] and visited.min() < inner[1]:  # a power law is steepest here
        inner = np.union1d(inner, low + (inner[1] - low) * np.array([0.12, 0.4]))
    below, above = (_outward(min(room, _BEYOND * width) if math.isinf(room) else room, width / count, count)
        for room in (low - domain[0], domain[1] - high))  # fmt: skip
    breaks = np.concatenate([low - below[::-1], inner, high + above])
    breaks[[0, -1]] = np.where(np.isfinite(domain), domain, breaks[[0, -1]])
    return breaks


def _outward(room: float, first: float, count: int) -> np.ndarray:
    """Growing distances that end at `room`."""
    if room <= 0:
        return np.empty(0)
    steps = int(
        np.clip(round(math.log1p(room / first * (_GROWTH - 1)) / math.log(_GROWTH)), 1, max(count // 3, 1))
    )
    return np.geomspace(room, min(first, room), steps)[::-1]

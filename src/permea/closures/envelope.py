"""What a closure's range, shape, slope and points leave of a band."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from permea.closures.spline import Points
from permea.kernels.model import Closure

_MIRRORED = {"increasing": "decreasing", "decreasing": "increasing", "convex": "concave", "concave": "convex"}


def tightened(
    closure: Closure, axes: Points, low: np.ndarray, high: np.ndarray, beyond: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The edges on the lattice of `axes`, which holds the declared points; `beyond` marks it off the data."""
    low, high = np.clip(low, *closure.range), np.clip(high, *closure.range)
    for *point, value in closure.through:
        index = tuple(map(np.searchsorted, axes, point))
        low[index] = high[index] = value
    for axis, (x, words) in enumerate(zip(axes, closure.shape, strict=False)):
        lows, highs, outside = (np.moveaxis(each, axis, -1) for each in (low, high, beyond))  # views
        mirrored = [_MIRRORED[word] for word in words]
        for line in np.ndindex(lows.shape[:-1]):
            lows[line] = _raised(lows[line], x, words, closure.max_slope)
            highs[line] = -_raised(-highs[line], x, mirrored, closure.max_slope)
            if "convex" in words:
                lows[line] = np.where(outside[line], _above_chords(lows[line], highs[line], x), lows[line])
            if "concave" in words:
                ceiling = -_above_chords(-highs[line], -lows[line], x)
                highs[line] = np.where(outside[line], ceiling, highs[line])
    return low, high


def _raised(low: np.ndarray, x: np.ndarray, words: Sequence[str], max_slope: float | None) -> np.ndarray:
    """The least that a law of this shape can be, if it is nowhere below `low`."""
    if "increasing" in words:
        low = np.maximum.accumulate(low)
    if "decreasing" in words:
        low = np.maximum.accumulate(low[::-1])[::-1]
    if max_slope:
        low = (low - max_slope * np.abs(x[:, None] - x)).max(axis=1)
    if "concave" in words:
        from scipy.optimize import isotonic_regression

        corners = isotonic_regression(np.diff(low) / np.diff(x), weights=np.diff(x), increasing=False).blocks
        low = np.interp(x, x[corners], low[corners])
    return low


def _above_chords(low: np.ndarray, high: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The least that a convex law between these edges can be: it lies above each chord, past its ends."""
    least = low
    for ahead in (x[:, None] - x, x - x[:, None]):
        apart = ahead > 1e-6 * np.abs(x)  # a shorter chord's slope is round-off
        slopes = np.where(apart, (low[:, None] - high) / np.where(apart, ahead, 1), -np.inf).max(axis=1)
        least = np.maximum(
            least, np.where(apart, low + slopes * np.where(apart, ahead, 1), -np.inf).max(axis=1)
        )
    return np.minimum(least, high)

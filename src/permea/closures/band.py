"""A 95% band over the admissible laws that fit the data, whatever their formula.

It is the free-form fit's posterior. Where the data speak, a law is taken to be as smooth as they show it to
be; where they are silent, as rough as any law in practice. What the closure declares then tightens the band.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from permea.closures.objective import triangular
from permea.closures.spline import Points, Spline
from permea.closures.training import Trial
from permea.kernels.model import Closure

_ROUGH = 1.0  # the factor on the prior's width where the data are silent


class Posterior:
    """Of the free-form fit's vector; its covariance is `root @ root.T`."""

    def __init__(self, network: Trial, visited: Mapping[str, Points], least_variance: float = 0.0) -> None:
        self.network, priors, roughness = network, network.priors, network.hypothesis.roughness
        self.variance = max(network.variance * network.noise.redundancy, least_variance)
        self._known = np.vstack([network.point.factor / np.sqrt(self.variance), priors.vague])
        rough = {
            name: max(factor, _ROUGH) if name in visited else factor for name, factor in roughness.items()
        }
        self.root = self._root(priors.rows(rough))
        widths = {name: np.full(len(rows), roughness.get(name, 1.0)) for name, rows in priors.tuned.items()}
        for name, spline in network.objective.splines.items():
            widths[name] = np.maximum(widths[name], _ROUGH * self._silence(spline, visited[name]))
        self.root = self._root(*(priors.tuned[name] / width[:, None] for name, width in widths.items()))

    def spread(self, name: str, points: Points) -> np.ndarray:
        """A square root of the covariance of a law's link at `points`."""
        objective = self.network.objective
        return objective.splines[name].design(points)[1] @ self.root[objective.slices[name]]

    def band(self, name: str, axes: Points) -> tuple[np.ndarray, np.ndarray]:
        """The low and high edges on the lattice of `axes`."""
        network, grid = self.network, np.meshgrid(*axes, indexing="ij")
        spline, points = network.objective.splines[name], tuple(x.ravel() for x in grid)
        spare = np.inf if network.noise.stated.all() else max(network.noise.count - network.freedom, 3.0)
        reach = stdtrit(min(spare, 1e6), 0.975) * np.linalg.norm(self.spread(name, points), axis=1)
        centre = spline.link(spline(network.hypothesis.numbers, *points))
        low, high = (spline.unlink(centre + sign * reach).reshape(grid[0].shape) for sign in (-1, 1))
        return _tightened(spline.closure, axes, low, high)

    def _root(self, *priors: np.ndarray) -> np.ndarray:
        return np.linalg.inv(triangular(np.vstack([self._known, *priors])[:, :-1]))

    def _silence(self, spline: Spline, visited: Points) -> np.ndarray:
        """From 0 to 1 at each bend: beyond the data, or known much less well than where they are."""
        name, sites = spline.closure.name, spline.bend_sites
        doubt = np.linalg.norm(self.spread(name, sites), axis=1)
        usual = np.median(np.linalg.norm(self.spread(name, visited), axis=1))
        beyond = np.any(
            [(x < seen.min()) | (x > seen.max()) for x, seen in zip(sites, visited, strict=True)], axis=0
        )
        return np.where(beyond, 1.0, np.clip(doubt / max(3 * usual, 0.02) - 1, 0, 1))


def _tightened(
    closure: Closure, axes: Points, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.clip(low, *closure.range), np.clip(high, *closure.range)
    for axis, (x, words) in enumerate(zip(axes, closure.shape, strict=False)):
        low = np.apply_along_axis(_raised, axis, low, x, words, closure.max_slope)
        high = -np.apply_along_axis(_raised, axis, -high, x, [_MIRRORED[w] for w in words], closure.max_slope)
    return low, high


_MIRRORED = {"increasing": "decreasing", "decreasing": "increasing", "convex": "concave", "concave": "convex"}


def _raised(low: np.ndarray, x: np.ndarray, words: list[str], max_slope: float | None) -> np.ndarray:
    """The least that a law of this shape can be, if it is nowhere below `low`."""
    if "increasing" in words:
        low = np.maximum.accumulate(low)
    if "decreasing" in words:
        low = np.maximum.accumulate(low[::-1])[::-1]
    if max_slope:
        low = (low - max_slope * np.abs(x[:, None] - x)).max(axis=1)
    if "concave" in words:
        from scipy.optimize import isotonic_regression

        slopes = isotonic_regression(np.diff(low) / np.diff(x), weights=np.diff(x), increasing=False).x
        low = low[0] + np.concatenate([[0], np.cumsum(slopes * np.diff(x))])
    return low

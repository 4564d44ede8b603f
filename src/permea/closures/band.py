"""A 95% band over the admissible laws that fit the data, whatever their formula.

It is the free-form fit's posterior. Where the data speak, a law is taken to be as smooth as they show it to
be; where they are silent, as rough as any law in practice. What the closure declares then tightens the band.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from permea.closures.objective import triangular
from permea.closures.priors import steady_bends
from permea.closures.spline import Points, Spline
from permea.closures.training import Trial
from permea.kernels.model import Closure

_ROUGH = 1.0  # the factor on the prior's width between data that are far apart
_GAP = 0.05  # the doubt, in units of the law's size, from which data count as far apart
_BEYOND = 3.0, 8.0  # and beyond the data: more where the declared range leaves more room


class Posterior:
    """Of the free-form fit's vector; its covariance is `root @ root.T`."""

    def __init__(self, network: Trial, visited: Mapping[str, Points]) -> None:
        self.network, priors, roughness = network, network.priors, network.hypothesis.roughness
        self.variance = network.variance * network.noise.redundancy
        self._known = np.vstack([network.point.factor / np.sqrt(self.variance), priors.vague])
        rough = {
            name: max(factor, _ROUGH) if name in visited else factor for name, factor in roughness.items()
        }
        self.root = self._root(priors.rows(rough))
        rows = {name: x / roughness.get(name, 1.0) for name, x in priors.tuned.items()}
        silences = {name: self._silence(x, visited[name]) for name, x in network.objective.splines.items()}
        for name, silence in silences.items():
            rows[name] = priors.tuned[name] / np.maximum(roughness.get(name, 1.0), silence)[:, None]
        self._shift = np.zeros(len(self.root))
        for name, spline in network.objective.splines.items():
            if len(spline.axes) == 1 and not spline.logarithmic:
                self._try_smoother(name, rows, silences[name] < _BEYOND[0])
        self.root = self._root(*rows.values())

    def spread(self, name: str, points: Points) -> np.ndarray:
        """A square root of the covariance of a law's link at `points`."""
        objective = self.network.objective
        return objective.splines[name].design(points)[1] @ self.root[objective.slices[name]]

    def band(self, name: str, axes: Points) -> tuple[np.ndarray, np.ndarray]:
        """The low and high edges on the lattice of `axes`."""
        network, grid = self.network, np.meshgrid(*axes, indexing="ij")
        spline, points = network.objective.splines[name], tuple(x.ravel() for x in grid)
        spare = np.inf if network.noise.stated.all() else max(network.noise.count - network.freedom, 3.0)
        reach = stdtrit(min(spare, 1e6), 0.975) * self._deviation(name, points)
        centre = spline.link(spline(network.hypothesis.numbers, *points))
        centre = centre + spline.design(points)[1] @ self._shift[network.objective.slices[name]]
        low, high = (spline.unlink(centre + sign * reach).reshape(grid[0].shape) for sign in (-1, 1))
        return _tightened(spline.closure, axes, low, high)

    def _try_smoother(self, name: str, rows: dict[str, np.ndarray], among: np.ndarray) -> None:
        """Where the data show that a law's bends change slowly, it cannot wander between them."""
        if among.sum() < 4:
            return
        others = [x for other, x in rows.items() if other != name]
        rest = triangular(np.vstack([self._known, *others, rows[name][~among]]))
        if (steady := steady_bends(rest, self.network.priors.tuned[name][among])) is not None:
            before = self._centre(rest, rows[name][among])
            rows[name] = np.vstack([rows[name][~among], steady])
            self._shift += self._centre(rest, steady) - before

    @staticmethod
    def _centre(*rows: np.ndarray) -> np.ndarray:
        factor = triangular(np.vstack(rows))
        return -np.linalg.solve(factor[:-1, :-1], factor[:-1, -1])

    def _deviation(self, name: str, points: Points) -> np.ndarray:
        """The posterior's variance is the noise's part plus an allowance for bias, which real laws, being
        smoother than the prior's, do not use up. The allowance counts in full only where it dominates.
        """
        spread = self.spread(name, points)
        total = (spread**2).sum(axis=1)
        noise = ((spread @ (self.network.point.factor[:, :-1] @ self.root).T) ** 2).sum(
            axis=1
        ) / self.variance
        bias = np.maximum(total - noise, 0)
        return np.sqrt(noise + bias**2 / np.maximum(total, 1e-300))

    def _root(self, *priors: np.ndarray) -> np.ndarray:
        return np.linalg.inv(triangular(np.vstack([self._known, *priors])[:, :-1]))

    def _silence(self, spline: Spline, visited: Points) -> np.ndarray:
        """The least factor at each bend: 0 unless it is beyond the data, or poorly known among them."""
        name, sites = spline.closure.name, spline.bend_sites
        doubt = np.linalg.norm(self.spread(name, sites), axis=1)
        usual = np.median(np.linalg.norm(self.spread(name, visited), axis=1))
        beyond = np.any(
            [(x < seen.min()) | (x > seen.max()) for x, seen in zip(sites, visited, strict=True)], axis=0
        )
        room = np.ptp(spline.closure.range) / spline.size
        outside = (
            _ROUGH if spline.logarithmic else np.clip(3 * room, *_BEYOND) if room < np.inf else _BEYOND[0]
        )
        return np.where(beyond, outside, _ROUGH * np.clip(doubt / max(3 * usual, _GAP) - 1, 0, 1))


def _tightened(
    closure: Closure, axes: Points, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.clip(low, *closure.range), np.clip(high, *closure.range)
    for axis, (x, words) in enumerate(zip(axes, closure.shape, strict=False)):
        low = np.apply_along_axis(_raised, axis, low, x, words, closure.max_slope)
        high = -np.apply_along_axis(_raised, axis, -high, x, [_MIRRORED[w] for w in words], closure.max_slope)
    return low, high


_MIRRORED = {"increasing": "decreasing", "decreasing": "increasing", "convex": "concave", "concave": "convex"}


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

        slopes = isotonic_regression(np.diff(low) / np.diff(x), weights=np.diff(x), increasing=False).x
        low = low[0] + np.concatenate([[0], np.cumsum(slopes * np.diff(x))])
    return low

"""A 95% band over the admissible laws that fit the data, whatever their formula.

It is the free-form fit's posterior. Where the data speak, a law is taken to be as smooth as they show it to
be; in their gaps, as rough as any law in practice. Beyond them only what the closure declares holds it in.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from permea.closures.envelope import tightened
from permea.closures.objective import triangular
from permea.closures.priors import steady_bends
from permea.closures.spline import Points, Spline
from permea.closures.training import Trial

_ROUGH = 1.0  # the factor on the prior's width between data that are far apart
_GAP = 0.05  # the doubt, in units of the law's size, from which data count as far apart
_BEYOND = 3.0, 8.0  # and beyond the data: more where the declared range leaves more room
_SUDDEN = 5.0  # how many times more a law turns at a kink than nearby
_OPENING = 0.05  # of the data's width: each such step beyond them widens the band e times
_UNBOUNDED = 1e12  # times the law's size: a finite stand-in for an edge that nothing limits


class Posterior:
    """Of the free-form fit's vector; its covariance is `root @ root.T`."""

    def __init__(self, network: Trial, visited: Mapping[str, Points]) -> None:
        self.network, priors, roughness = network, network.priors, network.hypothesis.roughness
        self._visited = visited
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
        spline, visited = self.network.objective.splines[name], self._visited[name]
        through = spline.closure.through
        lattice = tuple(np.union1d(x, [point[i] for point in through]) for i, x in enumerate(axes))
        grid = np.meshgrid(*lattice, indexing="ij")
        points = tuple(x.ravel() for x in grid)
        nearest = tuple(np.clip(x, seen.min(), seen.max()) for x, seen in zip(points, visited, strict=True))
        (low, high), (last_low, last_high) = self._edges(name, points), self._edges(name, nearest)
        leeway = _leeway(spline, points, visited)
        low, high = np.minimum(low, last_low - leeway), np.maximum(high, last_high + leeway)
        low = np.maximum(low, 0) if spline.logarithmic else low
        low, high = tightened(
            spline.closure, lattice, *(x.reshape(grid[0].shape) for x in (low, high, leeway > 0))
        )
        wanted = np.ix_(*map(np.searchsorted, lattice, axes))
        return low[wanted], high[wanted]

    def _edges(self, name: str, points: Points) -> tuple[np.ndarray, np.ndarray]:
        network, spline = self.network, self.network.objective.splines[name]
        spare = np.inf if network.noise.stated.all() else max(network.noise.count - network.freedom, 3.0)
        reach = stdtrit(min(spare, 1e6), 0.975) * self._deviation(name, points)
        centre = spline.link(spline(network.hypothesis.numbers, *points))
        centre = centre + spline.design(points)[1] @ self._shift[network.objective.slices[name]]
        below, above = centre, centre
        if len(points) == 1 and not spline.axes[0].logarithmic:
            seen = self._visited[name][0]
            settings = seen[np.unique(np.round(seen / (1e-6 * np.ptp(seen) or 1.0)), return_index=True)[1]]
            values = spline.link(spline(network.hypothesis.numbers, settings))
            chord, play = _corners(settings, values, points[0])
            below = np.where(play > 0, np.minimum(centre, chord - play), centre)
            above = np.where(play > 0, np.maximum(centre, chord + play), centre)
        return spline.unlink(below - reach), spline.unlink(above + reach)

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


def _corners(settings: np.ndarray, values: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chords between settings, and how far off them a law may be beside a sudden turn.

    The data show such a kink, but not where in the gap it lies.
    """
    chord, gaps = np.interp(x, settings, values), np.diff(settings)
    if len(settings) < 6:
        return chord, np.zeros(len(x))
    turns = np.abs(np.diff(np.diff(values) / gaps))
    around = np.pad(turns, 2, constant_values=np.inf)
    usual = np.maximum(np.minimum(around[:-4], around[4:]), np.quantile(turns, 0.4))
    sudden = np.pad(turns * (turns > _SUDDEN * usual), 1)
    gap = np.searchsorted(settings[1:-1], x)
    share = np.clip((x - settings[gap]) / gaps[gap], 0, 1)
    return chord, (sudden[gap] + sudden[gap + 1]) * gaps[gap] * share * (1 - share)


def _leeway(spline: Spline, points: Points, visited: Points) -> np.ndarray:
    """How far a law may have moved from its value at the nearest data: 0 among them, and soon any amount."""
    distance = np.zeros(len(points[0]))
    for axis, x, seen in zip(spline.axes, points, visited, strict=True):
        if axis.logarithmic and seen.min() > 0:
            x, seen = np.log(np.maximum(x, 1e-300)), np.log(seen)
        outside = np.abs(x - np.clip(x, seen.min(), seen.max()))
        distance += outside / max(np.ptp(seen), 1e-9 * np.ptp(x))
    return spline.size * np.expm1(np.minimum(distance / _OPENING, np.log1p(_UNBOUNDED)))

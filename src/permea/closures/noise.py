"""How far each observation may be trusted: a stated or estimated noise for each series."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from permea.kernels.model import SCATTERED, Model

# The noise at zero as a share of that at a series' largest value: 1 is constant noise, small is proportional.
_BASES = np.array([1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3])
_EVIDENCE = 12.0  # the gain in deviance at which noise is taken to grow with the value


@dataclass(frozen=True, eq=False)
class Noise:
    model: Model
    level: np.ndarray  # by series; where the noise grows with the value, at the largest
    base: np.ndarray  # by series
    predicted: np.ndarray
    redundancy: float = 1.0  # how many observations are worth one independent one
    horizon: float = 1.0  # the share of each run, from its start, that is fitted

    @classmethod
    def initial(cls, model: Model) -> Noise:
        """Before any fit, a series without a stated noise is weighted by its size."""
        seen = model.observations
        sizes = _sizes(model)
        stated = np.array([seen.noise.get(name, np.nan) for name in seen.series_names])
        known = ~np.isnan(stated)
        share = np.median((stated / sizes)[known]) if known.any() else 0.01
        return cls(model, np.where(known, stated, share * sizes), np.ones(len(sizes)), seen.value)

    @cached_property
    def stated(self) -> np.ndarray:
        seen = self.model.observations
        return np.isin(seen.series_names, list(seen.noise))

    @cached_property
    def fitted(self) -> np.ndarray:
        """Each observation's own weight; 0 if it is held out."""
        seen = self.model.observations
        weight = np.ones(len(self.predicted)) if seen.weight is None else seen.weight
        if self.horizon == 1:
            return weight
        first, last = np.full((2, len(seen.run_names)), [[np.inf], [-np.inf]])
        np.minimum.at(first, seen.run[weight > 0], seen.time[weight > 0])
        np.maximum.at(last, seen.run[weight > 0], seen.time[weight > 0])
        return weight * (seen.time - first[seen.run] <= self.horizon * (last - first)[seen.run])

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.fitted))

    @cached_property
    def weights(self) -> np.ndarray:
        series = self.model.observations.series
        return self.fitted / self.deviation(series, self.predicted)

    def deviation(self, series: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The standard deviation of a measurement of `values`."""
        return self.level[series] * _growth(self.base[series], values / self.sizes[series])

    @cached_property
    def sizes(self) -> np.ndarray:
        return _sizes(self.model)

    @cached_property
    def floor(self) -> np.ndarray:
        """By series, the misfit that rounding of the data or the kernel's own error can explain."""
        model, seen = self.model, self.model.observations
        error = np.zeros(len(seen.value)) if model.error is None else model.error
        return np.array(
            [
                max(model.accuracy * size, _rounding(seen.value[here]), np.sqrt(np.mean(error[here] ** 2)))
                for size, here in zip(self.sizes, self._members, strict=True)
            ]
        )

    @cached_property
    def floor_cost(self) -> float:
        return float(np.sum((self.floor[self.model.observations.series] * self.weights) ** 2))

    @cached_property
    def least_variance(self) -> float:
        """The least mean square of weighted residuals that means anything."""
        series = self.model.observations.series
        least = np.maximum(self.floor[series] * self.weights, self.stated[series])
        return float(np.mean(least[self.fitted > 0] ** 2))

    def cost_of(self, share: float) -> float:
        """The sum of squares if every observation were missed by this share of its series' size."""
        return float(np.sum((share * self.sizes[self.model.observations.series] * self.weights) ** 2))

    def deviance(self, cost: float) -> float:
        """Minus twice the log-likelihood of a sum of squares, up to a constant."""
        ratio = cost / (self.count * self.least_variance)
        return float(self.count / self.redundancy * (ratio if ratio < 1 else 1 + np.log(ratio)))

    def resembles(self, other: Noise) -> bool:
        """Whether a fit would come out the same under the other noise."""
        ratios = np.log(self.weights[self.fitted > 0] / other.weights[self.fitted > 0])
        shift = np.ptp(np.append(ratios, 0) if self.stated.any() else ratios)
        return bool(shift < 0.2 and abs(np.log(self.redundancy / other.redundancy)) < 0.5)

    def variance(self, cost: float, freedom: float) -> float:
        """The factor on the noise's variance that a sum of squares implies, with `freedom` numbers fitted."""
        return max(cost / max(self.count - freedom, 1.0), self.least_variance)

    def updated(self, predicted: np.ndarray, leverage: np.ndarray) -> Noise:
        """Estimated from a fit's residuals; `leverage` is how much of each residual the fit has absorbed."""
        seen = self.model.observations
        squares = ((predicted - seen.value) * self.fitted) ** 2
        level, base, spare = self.level.copy(), self.base.copy(), np.zeros(len(self.level))
        for series, here in enumerate(self._members):
            here = here[self.fitted[here] > 0]
            spare[series] = len(here) - leverage[here].sum()
            if self.stated[series] or spare[series] < 0.5:
                continue
            relative = predicted[here] / self.sizes[series]
            total = squares[here] + self.floor[series] ** 2
            base[series] = (
                _likeliest_base(total, relative) if seen.proportional and spare[series] > 8 else 1.0
            )
            scaled = squares[here] / _growth(base[series], relative) ** 2
            level[series] = max(np.sqrt(scaled.sum() / spare[series]), self.floor[series] / base[series])
        if (ample := spare >= 4).any():  # a short series that happens to be met must not outweigh the rest
            usual = np.median((level / self.sizes)[ample]) * self.sizes
            level = np.where(
                ample | self.stated, level, np.where(spare < 0.5, usual, np.maximum(level, usual))
            )
        noise = replace(self, level=level, base=base, predicted=predicted)
        return replace(noise, redundancy=noise._redundancy())

    def _redundancy(self) -> float:
        """From the correlation between the residuals of neighbours in time.

        A kernel's own error is systematic, so what the residuals leave of it counts as fully correlated.
        """
        seen = self.model.observations
        order = np.lexsort((seen.time, seen.run, seen.series))
        order = order[self.fitted[order] > 0]
        residual = ((self.predicted - seen.value) * self.weights)[order]
        paired = (np.diff(seen.run[order]) == 0) & (np.diff(seen.series[order]) == 0)
        power = max(residual @ residual, self.count * self.least_variance)
        unfilled = max(self.floor_cost - residual @ residual, 0)
        shared = (residual[1:] * residual[:-1])[paired].sum() + unfilled * (self.model.error is not None)
        correlation = shared / power
        if seen.time_label == SCATTERED or correlation < 3 / np.sqrt(self.count):
            return 1.0
        return float(min((1 + correlation) / max(1 - correlation, 1e-9), max(self.count / 20, 1.0)))

    @cached_property
    def _members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.model.observations.series == index) for index in range(len(self.level))]


def _sizes(model: Model) -> np.ndarray:
    seen = model.observations
    sizes = np.zeros(len(seen.series_names))
    np.maximum.at(sizes, seen.series, np.abs(seen.value))
    return np.where(sizes > 0, sizes, sizes.max() or 1.0)


def _growth(base: np.ndarray, relative: np.ndarray) -> np.ndarray:
    return np.sqrt(base**2 + (1 - base**2) * relative**2)


def _likeliest_base(squares: np.ndarray, relative: np.ndarray) -> float:
    thinning = -(-len(squares) // 20_000)
    variances = _growth(_BASES[:, None], relative[::thinning]) ** 2
    deviance = variances.shape[1] * np.log(np.mean(squares[::thinning] / variances, axis=1))
    deviance += np.log(variances).sum(axis=1) + _EVIDENCE * (_BASES < 1)
    return float(_BASES[deviance.argmin()])


def _rounding(values: np.ndarray) -> float:
    """The largest error of rounding to the values' last decimal, where that is finer than they vary."""
    values = values[:: -(-len(values) // 1000)]
    size = np.abs(values).max()
    for step in 10.0 ** (np.floor(np.log10(size)) - np.arange(2, 8)) if size else ():
        if np.allclose(values / step, np.round(values / step), rtol=0, atol=1e-6):
            return float(step / 2)
    return 0.0

"""A smooth, unknown field of ln K: a Gaussian process with Matern's covariance, as a sum of cosines.

The weights of the cosines are independent, so a change of the correlation length changes only their widths.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from permea.kernels.model import Constant

MODES = 400
_SMOOTHNESS = 2.5  # Matern's nu: twice differentiable
_MARGIN = 0.1  # of the domain on each side, since the cosines are flat at the ends of their box
_LENGTHS = np.geomspace(0.04, 1.0, 15)  # as shares of the domain's size
_USUAL = 0.2


@dataclass(frozen=True, eq=False)
class SmoothField:
    bounds: np.ndarray  # of the domain
    lengths: np.ndarray  # of the correlation, along each axis
    stated: bool

    @classmethod
    def over(cls, bounds: np.ndarray, lengths: np.ndarray | None) -> Self:
        """Unless stated, the lengths are equal along x and y, and the same share of the domain along z."""
        extent = np.ptp(bounds, axis=1)
        usual = _USUAL * np.append(np.full(2, extent[:2].max()), extent[2:])
        return cls(bounds, usual if lengths is None else lengths, lengths is not None)

    @cached_property
    def waves(self) -> np.ndarray:
        """The wave numbers (modes, axes) that are lowest in units of the lengths."""
        units = np.pi / ((1 + 2 * _MARGIN) * np.ptp(self.bounds, axis=1))
        orders = np.zeros((1, 0), dtype=int)
        for axis in range(1, len(units) + 1):
            orders = np.column_stack([orders.repeat(MODES, axis=0), np.tile(np.arange(MODES), len(orders))])
            heights = ((orders * (units * self.lengths / self.lengths[0])[:axis]) ** 2).sum(axis=1)
            orders = orders[np.argsort(heights.astype(np.float32), kind="stable")[:MODES]]
        return orders * units

    @property
    def widths(self) -> np.ndarray:
        """Of the weights, for a field of unit variance."""
        heights = ((self.waves * self.lengths) ** 2).sum(axis=1)
        power = (2 * _SMOOTHNESS + heights) ** -(_SMOOTHNESS + len(self.lengths) / 2)
        power *= 2.0 ** np.count_nonzero(self.waves, axis=1)
        return np.sqrt(power / (power / 2.0 ** np.count_nonzero(self.waves, axis=1)).sum())

    @property
    def weights(self) -> tuple[Constant, ...]:
        return tuple(
            Constant(f"field {mode}", 0.0, spread=width) for mode, width in enumerate(self.widths.tolist())
        )

    def basis(self, points: np.ndarray) -> np.ndarray:
        origin = self.bounds[:, 0] - _MARGIN * np.ptp(self.bounds, axis=1)
        basis = np.ones((len(points), MODES))
        for along, waves in zip((points - origin).T, self.waves.T, strict=True):
            distinct, mode = np.unique(waves, return_inverse=True)
            basis *= np.cos(np.outer(along, distinct))[:, mode]
        return basis

    def likeliest(self, slopes: np.ndarray, targets: np.ndarray, noise_known: bool) -> Self:
        """With the lengths under which `targets = slopes @ weights + noise` is most probable.

        The noise is 1 if it is known. It is this field itself unless another is clearly better.
        """
        usual = self.over(self.bounds, None)
        fields = [self, *(replace(self, lengths=usual.lengths * share / _USUAL) for share in _LENGTHS)]
        deviances = [
            _deviance(slopes * field.widths, targets, noise_known)
            + np.log(field.lengths[0] / usual.lengths[0]) ** 2
            for field in fields
        ]
        return fields[np.argmin(deviances)] if min(deviances) < deviances[0] - 1 else self


def _deviance(slopes: np.ndarray, targets: np.ndarray, noise_known: bool) -> float:
    """Minus twice the log marginal likelihood, at the best variance of the field."""
    axes, gains, _ = np.linalg.svd(slopes, full_matrices=False)
    along = targets @ axes
    variances = 1 + np.outer(np.geomspace(1e-2, 1e3, 61), gains) ** 2
    squares = (along**2 / variances).sum(axis=1) + max(targets @ targets - along @ along, 0)
    misfit = squares if noise_known else len(targets) * np.log(squares)
    return float((misfit + np.log(variances).sum(axis=1)).min())

"""What is assumed where the data are silent: laws bend gently, and a field's weights stay near their guesses.

The data set the width of each assumption, by the marginal likelihood of the linearised fit.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from permea.closures.objective import Objective, triangular

FIELD = "field weights"
# The bend, in units of a law's size, of about the roughest law that is met in practice; by its arguments.
_ROUGH = {1: 0.07, 2: 0.25}
_LOGARITHMIC = 8.0  # a law that spans decades bends this much more, in its logarithm
_LEVEL = 5.0  # how far a law may lie from where it stands, in units of its size
_FACTORS = np.geomspace(0.01, 10, 16)
_LIKENESS = (0.0, 0.7, 0.88)  # correlations between neighbouring bends
_EVIDENCE = 5.0  # the gain in deviance at which they are believed
_MARGIN = 1.6  # on that prior's width, since a law bends more in some places than in others
_USUAL, _DOUBT = 0.2, 1.5  # the factor's own prior: its median, and the deviation of its logarithm


@dataclass(frozen=True, eq=False)
class Priors:
    """Rows like a linearisation's: each holds derivatives by the vector, and then a weighted residual."""

    tuned: Mapping[str, np.ndarray]  # at a factor of 1 on their widths
    vague: np.ndarray  # what keeps all finite: nothing changes out of recognition

    @classmethod
    def at(cls, objective: Objective, vector: np.ndarray) -> Priors:
        scalars, count, identity = objective.scalars, len(objective.scalars), np.eye(len(vector) + 1)
        tuned, widths = {}, [scalars.strides(vector[:count]) * np.where(scalars.weights, 1e3, 1)]
        if scalars.weights.any():
            tuned[FIELD] = identity[:count][scalars.weights]
            tuned[FIELD][:, -1] = (vector[:count] - scalars.guess)[scalars.weights]
        for name, spline in objective.splines.items():
            (offset, bends), part = spline.bends, objective.slices[name]
            unit = _LOGARITHMIC if spline.logarithmic else 1.0
            rows = spline.at_fixed_size(bends, vector[part]) @ identity[part]
            rows[:, -1] = offset + bends @ vector[part]
            tuned[name] = rows / (_ROUGH[len(spline.axes)] * unit)
            widths.append(np.full(spline.count, _LEVEL * unit * np.sqrt(spline.count)))
        return cls(tuned, identity[:-1] / np.concatenate(widths)[:, None])

    def rows(self, factors: Mapping[str, float]) -> np.ndarray:
        return np.vstack(
            [self.vague[:0], *(rows / factors.get(name, _usual(name)) for name, rows in self.tuned.items())]
        )

    def likeliest(self, data: np.ndarray, factors: Mapping[str, float]) -> dict[str, float]:
        """The factors under which the data, as rows in units of their noise, are most probable."""
        factors = {name: factors.get(name, _usual(name)) for name in self.tuned}
        for name, rows in self.tuned.items():
            others = [x / factors[other] for other, x in self.tuned.items() if other != name]
            rest = triangular(np.vstack([data, self.vague, *others]))
            deviance = _deviance(rest, rows, _FACTORS) + (np.log(_FACTORS / _usual(name)) / _DOUBT) ** 2
            fine = _FACTORS[deviance.argmin()] * np.geomspace(0.7, 1 / 0.7, 9)
            fine = np.clip(fine, *_FACTORS[[0, -1]])
            factors[name] = float(
                fine[(_deviance(rest, rows, fine) + (np.log(fine / _usual(name)) / _DOUBT) ** 2).argmin()]
            )
        return factors


def steady_bends(rest: np.ndarray, bends: np.ndarray) -> np.ndarray | None:
    """A prior in which each bend resembles the last, if the rows in `rest` clearly favour one."""
    options = []
    for likeness in _LIKENESS:
        innovation = np.sqrt(1 - likeness**2)
        rows = np.vstack([bends[:1], (bends[1:] - likeness * bends[:-1]) / innovation])
        deviance = _deviance(rest, rows, _FACTORS) + (np.log(_FACTORS / _USUAL) / _DOUBT) ** 2
        deviance += 2 * (len(rows) - 1) * np.log(innovation) + _EVIDENCE * (likeness > 0)
        width = _MARGIN * _FACTORS[deviance.argmin()]
        options.append((deviance.min(), rows / width if likeness else None))
    return min(options, key=lambda option: option[0])[1]


def _usual(name: str) -> float:
    return 1.0 if name == FIELD else _USUAL


def _deviance(rest: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Minus twice the log marginal likelihood at each factor on `rows`, up to a constant."""
    count = rows.shape[1] - 1
    whitened = np.linalg.solve(rest[:count, :count].T, rows[:, :-1].T).T
    residual = rows[:, -1] - whitened @ rest[:count, -1]  # at the best fit without these rows
    directions, gains, _ = np.linalg.svd(whitened, full_matrices=False)
    seen = gains > 1e-12 * gains[0]
    variances = factors[:, None] ** 2 + gains[seen] ** 2
    return (np.log(variances) + (residual @ directions[:, seen]) ** 2 / variances).sum(axis=1)

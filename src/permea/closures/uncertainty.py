"""Standard errors and correlations of the fitted numbers, and what the data cannot identify."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from permea.closures.band import Posterior
from permea.closures.misfit import widening
from permea.closures.spline import Points
from permea.closures.training import Trial

_CORRELATED = 0.99
_UNKNOWN_SCALE = 0.5  # a relative standard deviation at which a size is not identified


@dataclass(frozen=True, eq=False)
class Estimates:
    """The constants, and the formulas' parameters as `closure.name`, given the formulas."""

    names: tuple[str, ...]
    values: np.ndarray
    root: np.ndarray  # of their covariance
    identified: np.ndarray

    @property
    def std(self) -> dict[str, float | None]:
        deviations = np.linalg.norm(self.root, axis=1).tolist()
        return {
            name: x if known else None
            for name, x, known in zip(self.names, deviations, self.identified, strict=True)
        }

    @property
    def correlation(self) -> np.ndarray:
        unit = self.root / np.maximum(np.linalg.norm(self.root, axis=1, keepdims=True), 1e-300)
        return np.clip(unit @ unit.T, -1, 1)


def covariance_root(trial: Trial) -> np.ndarray:
    """For the scalars of the vector, in their own units."""
    count = len(trial.objective.scalars)
    slopes = trial.objective.scalars.slopes(trial.point.vector[:count])
    return _deviation(trial) * slopes[:, None] * trial.root[:count]


def _deviation(trial: Trial) -> float:
    return float(np.sqrt(trial.variance)) * widening(trial)


def estimate(trial: Trial) -> Estimates:
    objective, count = trial.objective, len(trial.objective.scalars)
    scalars, here = objective.scalars, trial.point.vector[:count]

    def named(numbers: Mapping[str, float]) -> dict[str, float]:
        values = {x.name: numbers[x.name] for x in objective.model.constants if x.spread is None}
        shared = set()
        for name, law in objective.formulas.items():
            for key, value in law.parameters(numbers).items():
                if key not in law.template.held and (law.family.name, key) not in shared:
                    values[f"{name}.{key}"] = value
            shared |= {(law.family.name, key) for key in law.family.shared}
        return values

    values = named(scalars.numbers(here))
    slopes = np.zeros((len(values), count))
    for index in np.flatnonzero(~scalars.weights).tolist():
        below, above, distance = scalars.nudged(here, index)
        slopes[:, index] = np.subtract(list(named(above).values()), list(named(below).values())) / distance
    root = _deviation(trial) * slopes @ trial.root[:count]
    reach = np.linalg.norm(slopes * scalars.strides(here), axis=1)
    identified = (np.linalg.norm(root, axis=1) <= 50 * reach) & ~_in_null_space(trial, slopes)
    return Estimates(tuple(values), np.array(list(values.values())), root, identified)


def _in_null_space(trial: Trial, slopes: np.ndarray) -> np.ndarray:
    """Which numbers can change with no effect on the fit beyond the error of its derivatives."""
    scalars = trial.objective.scalars
    columns = trial.point.factor[:, : len(scalars)][:, ~scalars.weights]
    lengths = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    _, gains, axes = np.linalg.svd(np.vstack([columns / lengths, np.zeros((len(lengths),) * 2)]))
    blind = np.abs(axes[gains < 1e-6]).max(axis=0, initial=0) > 1e-3
    return (slopes[:, ~scalars.weights][:, blind] != 0).any(axis=1)


def doubts(estimates: Estimates, trial: Trial) -> Iterator[str]:
    """Sentences on the numbers that the data fix poorly or not at all."""
    names, std, correlation = estimates.names, estimates.std, estimates.correlation
    if lost := [name for name in names if std[name] is None]:
        how = "fix only a combination of them, if that" if len(lost) > 1 else "do not depend on it"
        yield f"{', '.join(lost)} cannot be identified: the data {how}."
    solved = [f"{name}.{key}" for name, law in trial.objective.formulas.items() for key in law.solved]
    free = np.flatnonzero(estimates.identified & ~np.isin(names, solved))
    pairs = [pair for pair in itertools.combinations(free, 2) if abs(correlation[pair]) > _CORRELATED]
    for i, j in sorted(pairs, key=lambda pair: -abs(correlation[pair]))[:4]:
        yield (
            f"{names[i]} and {names[j]} are strongly correlated (correlation {correlation[i, j]:.4f}): "
            "the data fix a combination of them far better than either."
        )
    scalars = trial.objective.scalars
    for unknown, z, low, high in zip(
        scalars.unknowns, trial.point.vector, scalars.lower, scalars.upper, strict=False
    ):
        if min(z - low, high - z) < 1e-6:
            yield f"{unknown.name} stopped at an end of its range, so its standard error says little."


@dataclass(frozen=True)
class Confounding:
    """Closures and constants whose sizes the data fix only together, if the laws may take any form."""

    names: tuple[str, ...]
    constant_std: Mapping[str, float]
    message: str


def confounded(posterior: Posterior, visited: Mapping[str, Points]) -> Iterator[Confounding]:
    network = posterior.network
    scalars, vector = network.objective.scalars, network.point.vector
    sizes = {}  # a square root of the covariance of each one's relative size
    for name, spline in network.objective.splines.items():
        linked = spline.link(spline(network.hypothesis.numbers, *visited[name]))
        spread = posterior.spread(name, visited[name])
        if spline.logarithmic:  # a size is known if it is known anywhere, so take the better half
            widths = np.linalg.norm(spread, axis=1)
            linked = 1.0 * (widths <= np.median(widths))
        declared = any(point[-1] for point in spline.closure.through)
        sizes[name] = (not declared) * linked @ spread / max(linked @ linked, 1e-300)
    closures, slopes = list(sizes), scalars.slopes(vector[: len(scalars)])
    for i in np.flatnonzero(~scalars.weights):
        sizes[scalars.names[i]] = posterior.root[i] * (
            1.0 if scalars.logarithmic[i] else np.sign(vector[i] or 1) / max(abs(vector[i]), 1e-3)
        )
    vague = {name: x / norm for name, x in sizes.items() if (norm := np.linalg.norm(x)) > _UNKNOWN_SCALE}
    told: set[str] = set()
    for name in [x for x in closures if x in vague]:
        if name in told:
            continue
        partners = {
            other: x @ vague[name]
            for other, x in vague.items()
            if other != name and abs(x @ vague[name]) > 0.5
        }
        told |= set(partners)
        group = (name, *partners)
        if not partners:
            message = f"The size of {name} cannot be identified: the data hardly depend on it."
        else:
            link = min(partners.values()) if len(partners) == 1 else 0.0
            together = "product" if link < -0.95 else "ratio" if link > 0.95 else "combination"
            message = (
                f"{' and '.join(group)} cannot be identified separately: the data fix only their {together}. "
                "The split shown is one of many; fix one of them, or give a closure a `through` point."
            )
        std = {
            x: float(np.linalg.norm(posterior.root[i]) * slopes[i])
            for i, x in enumerate(scalars.names)
            if x in partners
        }
        yield Confounding(group, std, message)

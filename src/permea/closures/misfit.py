"""Signs that the kernel, or what a closure declares, does not describe the data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from permea.closures.training import Trial
from permea.kernels.model import SCATTERED, Observations

_VISIBLE = 1e-3  # of a series' size; a smaller misfit may be the free-form law's own
_OUTLYING = 7.0  # times the scatter of the series' other points
_PATTERNED = 2.0  # the redundancy beyond which the standard errors are widened


def widening(trial: Trial) -> float:
    """The factor on the standard errors for residuals that follow a pattern in time."""
    redundancy = trial.noise.redundancy
    return float(np.sqrt(redundancy)) if redundancy > _PATTERNED else 1.0


def misfits(best: Trial, network: Trial) -> Iterator[str]:
    """Sentences for the user, the likeliest cause first."""
    for name in _held_back(best, network):
        yield (
            f"The data pull {name} beyond what it declares: it would fit much better "
            "outside its range, shape or max_slope. Check those, and the units."
        )
    yield from _outliers(best)
    if (factor := widening(best)) > 1:
        yield (
            "The residuals follow a pattern in time, so either the noise drifts or the kernel misses "
            f"something. The standard errors and bands are widened {factor:.2g} times for it."
        )


def _held_back(best: Trial, network: Trial) -> Iterator[str]:
    """The closures whose declarations a step would break, if that step removes much of the misfit."""
    point, noise, priors = network.point, network.noise, network.priors
    if not network.objective.splines or point.cost < noise.cost_of(_VISIBLE):
        return
    scale = np.sqrt(network.variance * noise.redundancy)
    rows = np.vstack([point.factor, scale * priors.rows(network.hypothesis.roughness), scale * priors.vague])
    free = np.arange(len(point.vector)) >= len(network.objective.scalars)
    step = np.zeros(len(point.vector))
    step[free] = np.linalg.lstsq(rows[:, :-1][:, free], -rows[:, -1])[0]
    # The recommended laws hold the declarations too, so only a gain on them counts.
    ratio = best.history[-1] / network.history[-1]
    gain = min(ratio, 1.0) * point.cost - np.sum((point.factor @ np.append(step, 1)) ** 2)
    if gain > max(0.3 * point.cost, 30 * network.variance):
        for name, spline in network.objective.splines.items():
            limits, least = spline.inequalities
            if (limits @ (point.vector + step)[network.objective.slices[name]] < least - 0.01).any():
                yield name


def _outliers(best: Trial) -> Iterator[str]:
    noise, seen = best.noise, best.noise.model.observations
    errors = best.point.predicted - seen.value
    squares = (errors * noise.weights) ** 2
    for series, name in enumerate(seen.series_names):
        here = np.flatnonzero((seen.series == series) & (noise.fitted > 0))
        if len(here) < 12:
            continue
        worst = here[squares[here].argmax()]
        others = np.sort(squares[here])[: -max(len(here) // 200, 1)].mean()
        visible = abs(errors[worst]) > _VISIBLE * noise.sizes[series]
        if squares[worst] > _OUTLYING**2 * others and visible and _stands_alone(worst, here, errors, seen):
            run = f" in run {seen.run_names[seen.run[worst]]}" * (len(seen.run_names) > 1)
            place = f" at {seen.time_label} = {seen.time[worst]:g}" * (seen.time_label != SCATTERED)
            yield (
                f"{name} = {seen.value[worst]:g}{run}{place} lies far from the fit, "
                f"{best.point.predicted[worst]:.4g}, and pulls on it. If it is a slip, empty its cell."
            )


def _stands_alone(worst: int, series: np.ndarray, errors: np.ndarray, seen: Observations) -> bool:
    """A slip is not shared by the next point in time, as a misfit of the law is."""
    others = series[(seen.run[series] == seen.run[worst]) & (series != worst)]
    if seen.time_label == SCATTERED or not len(others):
        return True
    return bool(errors[others[np.abs(seen.time[others] - seen.time[worst]).argmin()]] / errors[worst] < 0.5)

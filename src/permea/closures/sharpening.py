"""More knots for a free-form law of one argument, where the data show a kink or a step that it misses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from permea.closures.knots import Knots
from permea.closures.settling import reweighted
from permea.closures.spline import Spline
from permea.closures.training import Trial, train

_ROUNDS = 6
_MOST = 80  # intervals, beyond which a law gets no more
_CLOSE = 2e-5  # of each series' size: a misfit that is not worth more knots
_EVIDENCE = 10.0  # the gain in chi-squared, beyond 2 for each number fitted, at which knots are added
_MOVED = 0.3  # of a law's largest change with every interval halved: where knots are added
_SPARSE = 0.3  # of an interval: the gap from which settings count as far apart
_CORNER = 0.04  # of the gap to the next setting: how far a corner is rounded


def sharpened(trial: Trial) -> Trial:
    """Halves every interval on trial; while that fits clearly better, adds knots where it mattered."""
    for _ in range(_ROUNDS):
        splines = {
            name: x
            for name, x in trial.hypothesis.splines.items()
            if len(x.axes) == 1 and len(x.axes[0].breaks) <= _MOST
        }
        if not splines or not _may_underfit(trial):
            break
        everywhere = {name: x.axes[0].halved(_among_data(x)) for name, x in splines.items()}
        probe = _on_knots(trial, everywhere, steps=8 if trial.noise.model.cheap else 1)
        if probe is None or not _clearly_better(probe, trial):
            break
        finer = _on_knots(trial, {name: _where_needed(name, trial, probe) for name in splines})
        if finer is None:
            break
        finer = finer if finer.point.cost < (trial.point.cost + probe.point.cost) / 2 else probe
        trial = reweighted(replace(finer, history=trial.history + finer.history[1:]))
    return trial


def _may_underfit(trial: Trial) -> bool:
    """A costly kernel is tried with more knots only if its residuals follow a pattern."""
    noise = trial.noise
    least = max(noise.cost_of(_CLOSE), noise.count * noise.least_variance)
    return trial.point.cost > least and (noise.model.cheap or noise.redundancy > 1)


def _clearly_better(probe: Trial, trial: Trial) -> bool:
    noise = probe.noise.updated(probe.point.predicted, probe.leverage())
    gain = trial.point.cost - probe.point.cost
    needed = _EVIDENCE + 2 * max(probe.freedom - trial.freedom, 0)
    # What is left of a pattern must not hide a gain as large as this.
    redundancy = 1.0 if gain > 0.5 * trial.point.cost else noise.redundancy
    return gain > needed * probe.variance * redundancy


def _among_data(spline: Spline) -> np.ndarray:
    breaks, (visited,) = spline.axes[0].breaks, spline.visited
    return (breaks[1:] >= visited.min()) & (breaks[:-1] <= visited.max())


def _where_needed(name: str, trial: Trial, probe: Trial) -> Knots:
    """Finer knots around the arguments at which the probe changed the law most."""
    spline = trial.hypothesis.splines[name]
    knots, visited = spline.axes[0], np.unique(spline.visited[0])
    before, after = (spline.link(x.hypothesis.functions[name](visited)) for x in (trial, probe))
    moved = np.abs(after - before) >= _MOVED * np.abs(after - before).max()
    # Between sparse settings more knots only wander, so the law may turn a corner at the settings instead.
    gaps = np.diff(visited, prepend=visited[0], append=visited[-1])
    gaps, here = np.minimum(gaps[1:], gaps[:-1]), np.searchsorted(knots.breaks[1:-1], visited)
    sparse = gaps > _SPARSE * np.diff(knots.breaks)[here]
    near = np.convolve(
        np.bincount(here[moved & ~sparse], minlength=len(knots.breaks) - 1), np.ones(3), "same"
    )
    kept = [*knots.breaks[[0, -1]], *(point[0] for point in spline.closure.through)]
    return knots.halved(near > 0).cornered(visited[moved & sparse], _CORNER * gaps[moved & sparse], kept)


def _on_knots(trial: Trial, knots: Mapping[str, Knots], steps: int = 60) -> Trial | None:
    hypothesis = trial.hypothesis
    for name, axis in knots.items():
        coarse = hypothesis.splines[name]
        fine = Spline(coarse.closure, coarse.visited, coarse.size, (axis,))
        weights = fine.imitate(fine.sites, hypothesis.functions[name](*fine.sites))
        hypothesis = hypothesis.with_laws({name: fine}, {name: weights})
    return train(hypothesis, trial.noise, steps)

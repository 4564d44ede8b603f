"""Training every closure as a free-form law, with knots where the runs turn out to go."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from permea.closures.first_guess import visited_by
from permea.closures.objective import Hypothesis, Law
from permea.closures.settling import settled
from permea.closures.sharpening import sharpened
from permea.closures.spline import Points, Spline
from permea.closures.training import Trial, train
from permea.kernels.model import STARTS

_PLACEMENTS = 5


def fit_free_form(trial: Trial) -> Trial:
    """From an earlier fit, of formulas or of free-form laws."""
    for _ in range(_PLACEMENTS):
        hypothesis = replaced(trial)
        if hypothesis is None or (refit := train(hypothesis, trial.noise)) is None:
            break
        earlier = trial.history if trial.hypothesis.splines else ()
        trial = replace(refit, history=earlier + refit.history)
    if len(trial.hypothesis.splines) < len(trial.hypothesis.laws):
        return trial
    unsettled, trial = trial.hypothesis, settled(trial)
    if (finer := sharpened(trial)) is trial:
        return trial
    # The coarse laws' misfit may have passed for noise in the starts, so that is judged again.
    fitted = {name: x for name, x in finer.hypothesis.numbers.items() if name != STARTS}
    refit = train(unsettled.with_laws(finer.hypothesis.laws, fitted), finer.noise)
    return settled(replace(refit, history=finer.history + refit.history[1:]) if refit else finer)


def replaced(trial: Trial) -> Hypothesis | None:
    """The hypothesis with new splines for the laws that need them; None if none does."""
    model, hypothesis = trial.noise.model, trial.hypothesis
    visited = visited_by(model, hypothesis.tables(model), hypothesis.constants(model))
    for name, law in trial.hypothesis.laws.items():
        function = trial.hypothesis.functions[name]
        size = float(np.abs(function(*visited[name])).max())
        if size and not _suits(law, visited[name], size):
            spline = Spline(law.closure, visited[name], size)
            points = tuple(np.concatenate(x) for x in zip(visited[name], _dense(spline), strict=True))
            hypothesis = hypothesis.with_laws(
                {name: spline}, {name: spline.imitate(points, function(*points))}
            )
    return None if hypothesis is trial.hypothesis else hypothesis


def _dense(spline: Spline) -> Points:
    axes = [np.union1d(axis.breaks, (axis.sites[1:] + axis.sites[:-1]) / 2) for axis in spline.axes]
    return tuple(x.ravel() for x in np.meshgrid(*axes, indexing="ij"))


def _suits(law: Law, visited: Points, size: float) -> bool:
    if not isinstance(law, Spline) or not 0.5 < size / law.size < 2:
        return False
    for axis, then, now in zip(law.axes, law.visited, visited, strict=True):
        moved = max(abs(then.min() - now.min()), abs(then.max() - now.max()))
        if moved > 0.1 * np.ptp(now) or now.min() < axis.breaks[0] or now.max() > axis.breaks[-1]:
            return False
    return True

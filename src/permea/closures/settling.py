"""Refitting until the fit agrees with all that was estimated from it: the noise, the starts and the grid."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from permea.closures.objective import Objective, triangular
from permea.closures.training import Trial, train
from permea.kernels.model import STARTS

_ROUNDS = 5
_SUNK = 4.0  # how far a logarithm has fallen below its guess
_REFINEMENTS = 6
_EVIDENCE = 10.0  # the gain in deviance at which measured starts are taken to be noisy


def settled(trial: Trial) -> Trial:
    trial = reweighted(revived(trial))
    if _starts_look_noisy(trial):
        trial = reweighted(_again(trial, train(replace(trial.hypothesis, noisy_starts=True), trial.noise)))
    fine = refined(coarse := _emptied(trial))
    return fine if fine is coarse else refined(reweighted(fine))  # the coarse grid's error passed for noise


def revived(trial: Trial) -> Trial:
    """A number fitted by its logarithm can sink so low that no step lifts it, though the data want it."""
    scalars, point = trial.objective.scalars, trial.point
    columns, residual = point.factor[:, : len(scalars)], point.factor[:, -1]
    pull, stiffness = -residual @ columns, np.maximum((columns**2).sum(axis=0), 1e-300)
    sunk = scalars.logarithmic & (point.vector[: len(scalars)] < scalars.guess - _SUNK)
    sunk &= (pull > 10 * stiffness) & (pull**2 > stiffness * trial.variance * 0.01)
    if not sunk.any():
        return trial
    lifted = point.vector.copy()
    lifted[: len(scalars)] += np.log1p(np.where(sunk, pull / stiffness, 0) / sunk.sum())
    numbers = trial.objective.hypothesis(trial.objective.admissible(lifted)).numbers
    refit = train(replace(trial.hypothesis, numbers=numbers), trial.noise)
    return _again(trial, refit) if refit and refit.point.cost < point.cost else trial


def reweighted(trial: Trial) -> Trial:
    for _ in range(_ROUNDS):
        noise = trial.noise.updated(trial.point.predicted, trial.leverage())
        if noise.resembles(trial.noise):
            break
        trial = _again(trial, train(trial.hypothesis, noise))
    return trial


def refined(trial: Trial) -> Trial:
    for _ in range(_REFINEMENTS):
        hypothesis, model = trial.hypothesis, trial.noise.model
        finer = model.refine(hypothesis.tables(model), hypothesis.constants(model), hypothesis.functions)
        if finer is None:
            break
        refit = train(hypothesis, replace(trial.noise, model=finer))
        if refit is None:
            return replace(trial, converged=False)
        trial = _again(trial, refit)
    return trial


def _again(trial: Trial, refit: Trial | None) -> Trial:
    return trial if refit is None else replace(refit, history=trial.history + refit.history[1:])


def _emptied(trial: Trial) -> Trial:
    """Noisy starts of a stock that is really empty can be fitted only too high, which biases all the rest."""
    starts = trial.noise.model.starts
    for state in range(len(starts.names)) if starts else ():
        free, hypothesis = trial.objective.free_starts, trial.hypothesis
        if not free or not (measured := free.weights[:, state] > 0).any():
            continue
        lower = free.starts.lower[:, state]
        if np.mean((hypothesis.numbers[STARTS][:, state] <= lower)[measured]) < 0.2:
            continue
        refit = train(replace(hypothesis, empty=(*hypothesis.empty, state)), trial.noise)
        left_out = np.sum((((free.starts.value[:, state] - lower) * free.weights[:, state]) ** 2)[measured])
        if refit and refit.point.cost + left_out - trial.point.cost < (measured.sum() + 3) * trial.variance:
            trial = _again(trial, refit)
    return trial


def _starts_look_noisy(trial: Trial) -> bool:
    """A likelihood-ratio test on the linearised fit, with the starts as noisy as the other rows."""
    noise, starts = trial.noise, trial.noise.model.starts
    if starts is None or starts.noisy is not None or trial.hypothesis.noisy_starts:
        return False
    if not starts.doubtful.any() or trial.point.cost <= noise.count * noise.least_variance:
        return False
    objective = Objective(replace(trial.hypothesis, noisy_starts=True), noise)
    point = objective.linearise(objective.start)
    if point is None or point.starts is None:
        return False
    priors = np.sqrt(trial.variance) * trial.priors.rows(trial.hypothesis.roughness)
    exact, noisy = (triangular(np.vstack([x.factor, priors]))[-1, -1] ** 2 for x in (trial.point, point))
    occam = point.starts.occam - (trial.point.starts.occam if trial.point.starts else 0.0)
    return bool(noise.count * np.log(exact / max(noisy, 1e-300)) > occam + _EVIDENCE)

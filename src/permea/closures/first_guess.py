"""Where fitting starts: each law at the right order of magnitude, and the best of several guesses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from permea.closures.families import Template
from permea.closures.formula_law import FormulaLaw
from permea.closures.noise import Noise
from permea.closures.objective import Hypothesis, Objective
from permea.closures.spline import Points, Spline
from permea.closures.training import Trial, train
from permea.errors import InputError
from permea.kernels.model import STARTS, Closure, Model, Values

_SCATTERED = 16
_ROUNDS, _RESTARTS = 5, 3  # of scattered guesses, and of the kernel's own
_POWERS = sorted(range(-14, 13), key=abs)


def first_fit(model: Model, random: np.random.Generator) -> Trial:
    """Closures that have a family to start from take it; the others are free-form."""
    noise, hypothesis = Noise.initial(model), _plainest(model)
    for _ in range(2 if len(model.closures) > 1 else 1):
        for closure in model.closures:
            if closure.start is None:
                hypothesis = _best_size(closure, hypothesis, noise)
    best = train(hypothesis, noise)
    for attempt in range(_ROUNDS if model.cheap else 1):
        others = _other_guesses(hypothesis, noise, random, desperate=best is None)
        best = _best_of(best, others, noise)
        if best and noise.updated(best.point.predicted, best.leverage()).redundancy == 1:
            break  # the residuals show no pattern
        if model.starts and model.cheap:
            guesses = others[:1] if attempt else [hypothesis]
            best = _best_of(best, (_from_early_times(x, noise) for x in guesses), noise)
    if best is None:
        raise InputError(
            "the kernel gives no finite result at the guesses or near them: check the guesses, "
            "the time step, and rates that divide by zero or take the root or logarithm of a negative number"
        )
    for _ in range(_RESTARTS):
        if noise.stated.all() and best.point.cost < noise.count:
            break
        before, changes = best, model.restarts(best.hypothesis.constants(model))
        best = _best_of(before, (before.hypothesis.with_laws({}, x) for x in changes), noise) or before
        if best is before:
            break
    return best


def _from_early_times(hypothesis: Hypothesis, noise: Noise) -> Hypothesis:
    """Fitted to ever more of each run: early on, a wrong guess has not put an oscillation out of phase."""
    for horizon in (0.1, 0.25, 0.5):
        if trial := train(hypothesis, replace(noise, horizon=horizon), steps=20):
            hypothesis = trial.hypothesis
    return hypothesis


def _best_of(best: Trial | None, others: Iterable[Hypothesis], noise: Noise) -> Trial | None:
    for other in others:
        rival = train(other, noise, rival=0.8 * best.point.cost if best else np.inf)
        if rival and (best is None or rival.point.cost < 0.9 * best.point.cost):
            best = rival
    return best


def visited_by(model: Model, tables: Values, constants: Values) -> dict[str, Points]:
    """The arguments that each closure meets, within its domain."""
    visited, inside = model.inspect(tables, constants).visited, {}
    for closure in model.closures:
        pairs = zip(visited[closure.name], closure.domain, strict=True)
        inside[closure.name] = tuple(np.clip(x if len(x) else np.zeros(1), *ends) for x, ends in pairs)
    return inside


def _plainest(model: Model) -> Hypothesis:
    numbers: dict[str, object] = {}
    guesses = {constant.name: constant.guess for constant in model.constants}
    starts = model.starts
    noisy = bool(starts and starts.noisy)
    if starts and starts.noisy is None:  # only noise can put a measured start out of its range
        noisy = bool(
            (starts.doubtful & ((starts.value < starts.lower) | (starts.value > starts.upper))).any()
        )
    if starts and noisy:
        numbers[STARTS] = np.clip(starts.value, starts.lower, starts.upper)
    laws = {x.name: FormulaLaw(x, Template(x.start), guesses) for x in model.closures if x.start}
    hypothesis = Hypothesis(laws, {**guesses, **numbers}, noisy)
    free = [closure for closure in model.closures if closure.start is None]
    if free:
        idle = {x.name: np.full(len(model.knots[x.name][0]), np.clip(1e-12, *x.range)) for x in free}
        visited = visited_by(model, hypothesis.tables(model) | idle, hypothesis.constants(model))
        for closure in free:
            hypothesis = _with_ramp(hypothesis, closure, visited[closure.name], next(_sizes(closure)))
    return hypothesis


def _sizes(closure: Closure) -> Iterator[float]:
    """Signed sizes by which a law may depart from its value nearest zero, the likeliest first."""
    low, high = np.array(closure.range) - np.clip(0.0, *closure.range)
    stated = [abs(x) for x in (low, high, *(point[-1] for point in closure.through)) if 0 < abs(x) < math.inf]
    unit = 0.5 * min(stated, default=2.0)
    return (
        size for power in _POWERS for size in (unit * 10.0**power, -unit * 10.0**power) if low <= size <= high
    )


def _with_ramp(hypothesis: Hypothesis, closure: Closure, visited: Points, size: float) -> Hypothesis:
    base = float(np.clip(0.0, *closure.range))
    spline = Spline(
        closure, visited, max(abs(base + size), *(abs(point[-1]) for point in closure.through), 0)
    )
    ramp = np.ones(len(spline.sites[0]))
    for x, seen, words in zip(spline.sites, visited, closure.shape, strict=False):
        along = np.clip((x - x.min()) / ((seen.max() - x.min()) or np.ptp(x)), 0, 1)
        direction = np.sign(size) * (("increasing" in words) - ("decreasing" in words))
        ramp *= 1.0 if not direction else 0.1 + 0.9 * (along if direction > 0 else 1 - along)
    weights = spline.imitate(spline.sites, base + size * ramp)
    return hypothesis.with_laws({closure.name: spline}, {closure.name: weights})


def _best_size(closure: Closure, hypothesis: Hypothesis, noise: Noise) -> Hypothesis:
    model, name = noise.model, closure.name

    def cost(trial: Hypothesis) -> float:
        objective = Objective(trial, noise)
        return objective.cost(objective.start)

    visited = hypothesis.splines[name].visited
    best, least, chosen = hypothesis, math.inf, next(_sizes(closure))
    for size in _sizes(closure):
        if abs(math.log10(abs(size / chosen))) < 2.5 or model.cheap or least == math.inf:
            trial = _with_ramp(hypothesis, closure, visited, size)
            if (found := cost(trial)) < least * (1 - 1e-9):
                best, least, chosen = trial, found, size
    visited = visited_by(model, best.tables(model), best.constants(model))[name]
    return min((_with_ramp(best, closure, visited, chosen * x) for x in (1.0, 0.4, 2.0)), key=cost)


def _other_guesses(
    hypothesis: Hypothesis, noise: Noise, random: np.random.Generator, desperate: bool
) -> list[Hypothesis]:
    """The most promising of many guesses that are up to ten times off."""
    objective = Objective(hypothesis, noise)
    scalars, count = objective.scalars, len(objective.scalars)
    if scalars.weights.any() or not count or (objective.splines and not (noise.model.cheap or desperate)):
        return []
    vectors = np.tile(objective.start, (_SCATTERED * (4 if desperate or noise.model.cheap else 1), 1))
    for vector in vectors:
        vector[:count] = scalars.scattered(vector[:count], random)
    costs = np.array([objective.cost(vector) for vector in vectors])
    return [
        objective.hypothesis(vectors[i])
        for i in costs.argsort()[: 2 + noise.model.cheap]
        if np.isfinite(costs[i])
    ]

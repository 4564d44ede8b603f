"""The whole fit: a first guess, free-form laws, formulas, and then how far each can be trusted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from permea.closures.admissible import glance
from permea.closures.band import Posterior
from permea.closures.first_guess import first_fit, visited_by
from permea.closures.fitted import FittedLaw
from permea.closures.formula_law import FormulaLaw
from permea.closures.free_form import fit_free_form
from permea.closures.objective import Hypothesis, Objective
from permea.closures.selection import Ranking, Selection
from permea.closures.settling import settled
from permea.closures.spline import Points, Spline
from permea.closures.spline_formula import spline_formula
from permea.closures.training import Trial, train
from permea.kernels.model import STARTS, Model
from permea.progress import Progress

TABLE = "table"
_SUBSET = 30_000  # observations on which a large study finds its way
_ROWS = {1: 201, 2: 41}  # of a law's table, along each argument
_DIGITS = 10


@dataclass(frozen=True, eq=False)
class Learned:
    """`best` holds the recommended laws, and `network` the free-form ones; without closures they are one."""

    best: Trial
    network: Trial
    posterior: Posterior
    visited: Mapping[str, Points]
    rankings: Mapping[str, Ranking]
    laws: Mapping[str, FittedLaw]


def learn(model: Model, random: np.random.Generator, progress: Progress) -> Learned:
    first, network = train_free_form(model, random, progress)
    visited, best, rankings = _visited(network), network, dict[str, Ranking]()
    if model.closures and len(network.hypothesis.splines) == len(model.closures):
        progress("refitting formulas", 0.5)
        hypothesis, rankings = Selection(network, visited, first, progress).choose()
        if len(hypothesis.splines) < len(hypothesis.laws):
            best = settled(train(hypothesis, network.noise) or network)
    if not best.hypothesis.splines:
        best = _polished(best)
    progress("measuring the uncertainty", 0.85)
    posterior, reached = Posterior(network, visited), _visited(best)
    laws = {name: _fitted(name, best.hypothesis, posterior, reached[name]) for name in best.hypothesis.laws}
    return Learned(best, network, posterior, visited, rankings, laws)


def train_free_form(
    model: Model, random: np.random.Generator, progress: Progress
) -> tuple[Hypothesis, Trial]:
    """The fit of the starting families, and the free-form fit."""
    progress("fitting from the guesses", 0.1)
    runs, count = len(model.observations.run_names), len(model.observations.value)
    wanted = max(runs * _SUBSET // count, 20)
    part = model.subset(np.sort(random.choice(runs, wanted, replace=False))) if 2 * wanted < runs else None
    first = first_fit(part or model, random)
    if not first.hypothesis.splines:
        first = settled(first)
    progress("training the free-form laws" if model.closures else "fitting the constants", 0.25)
    network = fit_free_form(first) if model.closures else first
    if part:
        progress("fitting all the runs", 0.35)
        network = _on_all_runs(network, model) or first_fit(model, random)
        network = fit_free_form(network) if model.closures else settled(network)
    return first.hypothesis, network


def _on_all_runs(trial: Trial, model: Model) -> Trial | None:
    numbers = {name: x for name, x in trial.hypothesis.numbers.items() if name != STARTS}
    noise = replace(trial.noise, model=model, predicted=model.observations.value)
    if model.starts and trial.hypothesis.noisy_starts:
        numbers[STARTS] = np.clip(model.starts.value, model.starts.lower, model.starts.upper)
    whole = train(Objective(replace(trial.hypothesis, numbers=numbers), noise).with_best_starts(), noise)
    return whole and replace(whole, history=trial.history + whole.history)


def _polished(trial: Trial) -> Trial:
    """Data without noise are fitted to round-off, and the numbers lose digits that mean nothing."""
    noise = trial.noise
    if noise.model.error is None and trial.point.cost < noise.count * noise.least_variance:
        trial = replace(
            train(trial.hypothesis, noise, steps=6, precise=True) or trial, converged=trial.converged
        )
    numbers = {
        x.name: float(np.clip(float(f"{trial.hypothesis.numbers[x.name]:.{_DIGITS}g}"), *x.range))
        for x in trial.objective.scalars.unknowns
    }
    return replace(trial, hypothesis=trial.hypothesis.with_laws({}, numbers))


def _visited(trial: Trial) -> dict[str, Points]:
    model, hypothesis = trial.noise.model, trial.hypothesis
    return visited_by(model, hypothesis.tables(model), hypothesis.constants(model)) if hypothesis.laws else {}


def _fitted(name: str, hypothesis: Hypothesis, posterior: Posterior, visited: Points) -> FittedLaw:
    law, numbers, free = hypothesis.laws[name], hypothesis.numbers, posterior.network.hypothesis
    spline = free.splines[name]
    if isinstance(law, FormulaLaw):
        family, parameters = law.family.name, law.parameters(numbers)
        formula = law.formula(numbers, glance(law, numbers, spline)[1])
    else:
        family, parameters, formula = TABLE, {}, spline_formula(law, numbers[name])
    ranges = tuple((float(x.min()), float(x.max())) for x in visited)
    fitted = FittedLaw(law.closure, family, parameters, formula, ranges, {})
    axes = _table_axes(spline)
    points = [x.ravel() for x in np.meshgrid(*axes, indexing="ij")]
    value, network = np.clip(fitted(*points), *law.closure.range), spline(free.numbers, *points)
    low, high = (x.ravel() for x in posterior.band(name, axes))
    edges = {
        "low": np.minimum.reduce([low, value, network]),
        "high": np.maximum.reduce([high, value, network]),
    }
    table = {
        **dict(zip(law.closure.arguments, points, strict=True)),
        "value": value,
        **edges,
        "network": network,
    }
    return replace(fitted, table=table)


def _table_axes(spline: Spline) -> Points:
    """Even steps over the domain, and more among the data where those steps would pass over their detail."""
    count, axes = _ROWS[len(spline.axes)], []
    for axis in spline.axes:
        x = np.linspace(axis.breaks[0], axis.breaks[-1], count)
        x[1:-1] = [float(f"{value:.14g}") for value in x[1:-1]]
        if len(spline.axes) == 1 and (
            axis.logarithmic or np.median(np.diff(axis.breaks)) < 3 * (x[1] - x[0])
        ):
            x = np.union1d(
                x,
                np.interp(
                    np.arange(0, len(axis.breaks) - 1, 0.125), np.arange(len(axis.breaks)), axis.breaks
                ),
            )
            x = x[np.diff(x, prepend=-np.inf) > 1e-9 * np.abs(x)]
        axes.append(x)
    return tuple(axes)

"""What a fit found, checked and put as the entries of its summary."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from permea.closures.design import suggest
from permea.closures.fitted import FittedLaw
from permea.closures.learning import TABLE, Learned
from permea.closures.misfit import misfits
from permea.closures.printing import for_sympy, written
from permea.closures.search import EXPRESSION
from permea.closures.selection import Candidate, Ranking
from permea.closures.training import Trial
from permea.closures.uncertainty import confounded, covariance_root, doubts, estimate
from permea.io.study_result import declared
from permea.kernels.model import Check
from permea.kernels.proofs.declarations import check_law
from permea.kernels.proofs.invariant import Invariant
from permea.kernels.stocks import StocksKernel
from permea.progress import Progress

_POOR = 0.9  # an R2 below which a series is said to be fitted poorly


def findings(
    learned: Learned, random: np.random.Generator, progress: Progress
) -> tuple[dict[str, Any], pd.DataFrame, Mapping[str, np.ndarray]]:
    """The summary's entries, the observations beside their fits, and the kernel's own arrays."""
    best, laws = learned.best, learned.laws
    model, estimates = best.noise.model, estimate(best)
    tables, constants = best.hypothesis.tables(model), best.hypothesis.constants(model)
    exact = model.predict_exactly(laws, constants)
    runs = _runs(learned, model.predict(tables, constants) if exact is None else exact)
    series = {
        name: _series(part, best, index)
        for index, (name, part) in enumerate(runs.groupby("series", observed=False))
    }
    std, warnings = estimates.std, list(doubts(estimates, best))
    for confounding in confounded(learned.posterior, learned.visited):
        if not any(
            law.closure.pinned not in (None, TABLE) for name, law in laws.items() if name in confounding.names
        ):
            warnings.insert(0, confounding.message)
            std |= {
                name: std[name] and max(std[name] or 0, x) for name, x in confounding.constant_std.items()
            }
    suggestion = suggest(learned.posterior, laws, random)
    progress("checking the invariants", 0.92)
    checks = model.inspect(tables, constants).checks
    invariants = [
        *_proofs(learned, constants),
        *(_refuted(x) for x in checks if not x.violation <= x.tolerance),
    ]
    shortfalls = [f"{x.name}: {x.status}" for x in invariants if x.status != "proved"]
    loss = float((((runs.fitted - runs.observed) * (runs.weight > 0)) ** 2).sum(skipna=False))
    shortfalls = [*_unsettled(best, loss), *shortfalls]
    poor, shown = list(_poor(best, series)), model.reported(constants)
    root = covariance_root(best)[: len(model.constants)]
    summary = {
        "converged": not shortfalls,
        "shortfalls": shortfalls,
        "loss": loss,
        "rmse": np.sqrt(loss / best.noise.count),
        "observations": best.noise.count,
        "runs_fitted": len(model.observations.run_names),
        "constants": {
            x.name: {"value": shown[x.name], "std": std[x.name], "unit": x.unit}
            for x in model.constants
            if x.spread is None
        },
        "closures": {name: _closure(law, learned.rankings.get(name), std) for name, law in laws.items()},
        "correlations": {"names": estimates.names, "matrix": estimates.correlation},
        "series": series,
        "time_label": model.observations.time_label,
        "starts": model.starts and ("noisy" if best.hypothesis.noisy_starts else "exact"),
        "network_loss": learned.network.history[-1],
        "loss_history": learned.network.history,
        "invariants": [x.as_json() for x in invariants],
        "checks": [x._asdict() for x in checks],
        "warnings": [*poor, *misfits(best, learned.network), *warnings],
        "poor_fit": bool(poor),
        "notes": model.notes,
        "next_experiment": suggestion and asdict(suggestion),
    }
    return summary, runs, model.extras(tables, constants, root @ root.T)


def _runs(learned: Learned, fitted: np.ndarray) -> pd.DataFrame:
    noise = learned.best.noise
    seen = noise.model.observations
    labels = {
        "run": pd.Categorical.from_codes(seen.run, list(map(str, seen.run_names))),
        "series": pd.Categorical.from_codes(seen.series, list(seen.series_names)),
    }
    values = {
        "time": seen.time,
        "observed": seen.value,
        "fitted": fitted,
        "network": learned.network.point.predicted,
    }
    return pd.DataFrame({**labels, **values, "weight": noise.fitted})


def _series(part: pd.DataFrame, best: Trial, index: int) -> dict[str, Any]:
    fitted, held, noise = part[part.weight > 0], part[part.weight == 0], best.noise
    rmse, spread = _rmse(fitted, "fitted"), fitted.observed.std(ddof=0)
    return {
        "count": len(fitted),
        "rmse": rmse,
        "r2": 1 - (rmse / spread) ** 2 if spread > 0 else None,
        "network_rmse": _rmse(fitted, "network"),
        "held_out_rmse": _rmse(held, "fitted"),
        "network_held_out_rmse": _rmse(held, "network"),
        "noise": noise.level[index] * (1.0 if noise.stated[index] else np.sqrt(best.variance)),
        "noise_kind": "stated"
        if noise.stated[index]
        else "proportional"
        if noise.base[index] < 1
        else "estimated",
    }


def _rmse(part: pd.DataFrame, column: str) -> float:
    return float(np.sqrt(((part[column] - part.observed) ** 2).mean()))


def _closure(law: FittedLaw, ranking: Ranking | None, std: Mapping[str, float | None]) -> dict[str, Any]:
    name, ranges = law.closure.name, [list(ends) for ends in law.data_range]
    shared = {
        key.partition(".")[2]: x for key, x in std.items() if "." in key
    }  # listed under one closure only
    alike = dict.fromkeys(x.law.family.name for x in ranking.alike) if ranking else {}
    return {
        "formula": for_sympy(law.formula),
        "family": law.family,
        "parameters": law.parameters,
        "parameter_std": {
            key: std.get(
                f"{name}.{key}",
                shared.get(key)
                if ranking and ranking.chosen and key in ranking.chosen.law.family.shared
                else 0.0,
            )
            for key in law.parameters
        },
        "data_range": ranges[0] if len(ranges) == 1 else ranges,
        "indistinguishable": [x for x in alike if x != law.family or x == EXPRESSION],
        "candidates": [_candidate(x, ranking) for x in ranking.candidates] if ranking else [],
        "expression": law.formula.text,
        "declared": declared(law.closure),
    }


def _label(candidate: Candidate) -> str:
    held = candidate.law.template.held
    return candidate.law.family.name + (f" with k = {held['k']:g}" if "k" in held else "")


def _candidate(candidate: Candidate, ranking: Ranking) -> dict[str, Any]:
    return {
        "family": _label(candidate),
        "formula": written(candidate.law.formula(candidate.hypothesis.numbers, candidate.clipped), digits=4),
        "parameter_count": len(candidate.law.unknowns),
        "score": candidate.score - (ranking.chosen or ranking.candidates[0]).score,
        "rmse": candidate.rmse,
        "held_out_rmse": candidate.held_out_rmse,
        "fault": candidate.fault,
        "alike": candidate in ranking.alike,
    }


def _proofs(learned: Learned, constants: Mapping[str, Any]) -> Iterator[Invariant]:
    kernel = getattr(learned.best.noise.model, "kernel", None)
    if isinstance(kernel, StocksKernel):
        from permea.kernels.proofs.fitted import prove_fitted

        yield from prove_fitted(kernel, constants, {name: law.formula for name, law in learned.laws.items()})
    for law in learned.laws.values():
        yield from check_law(law.closure, law.formula)


def _refuted(check: Check) -> Invariant:
    return Invariant(f"{check.name}, in the fitted runs", "refuted", {"relative violation": check.violation})


def _unsettled(best: Trial, loss: float) -> Iterator[str]:
    if not (best.converged and np.isfinite(loss)):
        yield "the misfit was still falling when the fit ran out of steps, or the kernel broke down"


def _poor(best: Trial, series: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for name, x in series.items():
        if x["noise_kind"] == "stated" and x["count"] > 4 and x["rmse"] > 2 * x["noise"]:
            times = x["rmse"] / x["noise"]
            yield f"{name} is missed by {times:.2g} times its stated noise; the errors are widened to match."
        elif x["r2"] is not None and x["r2"] < _POOR and best.noise.redundancy > 1:
            yield f"{name} is fitted poorly (R2 = {x['r2']:.3f}): check the kernel, units and guesses."

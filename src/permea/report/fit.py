"""The page of a fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from permea.closures.fitted import FittedLaw
from permea.report.fit_figures import MOST_RUNS, closures_figure, runs_figure
from permea.report.page import Block, Picture, Rows

_MOST_CORRELATED = 14


def fit_blocks(summary: Mapping[str, Any], laws: Mapping[str, FittedLaw], runs: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = []
    if laws:
        caption = "The band holds, at 95%, the admissible laws that fit the data, whatever their formula."
        blocks.append(Picture("Closures", closures_figure(summary, laws, runs), caption))
    caption = "Dots are observed, rings are held out, and lines are fitted."
    caption += f" {MOST_RUNS} of the runs are shown." * (summary["runs_fitted"] > MOST_RUNS)
    blocks.append(Picture("Observed and fitted runs, and the loss", runs_figure(summary, runs), caption))
    blocks += [_candidates(name, entry) for name, entry in summary["closures"].items() if entry["candidates"]]
    return [*blocks, *_estimates(summary), _series(summary["series"]), *_invariants(summary)]


def _candidates(name: str, entry: Mapping[str, Any]) -> Rows:
    def verdict(x: Mapping[str, Any]) -> str:
        if x["score"] == 0 and entry["family"] != "table":
            return "recommended"
        return x["fault"] or ("cannot be told apart" if x["alike"] else "less likely")

    keys = ("family", "formula", "parameter_count", "score", "rmse", "held_out_rmse")
    header = ("family", "formula", "parameters", "score", "RMSE", "held-out RMSE", "verdict")
    caption = (
        "The score is the information criterion, less that of the recommended law; lower is better. "
        "A formula without an RMSE was ruled out on the kernel linearised about the free-form fit."
    )
    return Rows(
        f"Formulas for {name}",
        header,
        [(*(x[key] for key in keys), verdict(x)) for x in entry["candidates"]],
        caption,
    )


def _estimates(summary: Mapping[str, Any]) -> Iterator[Rows]:
    rows = [(name, x["value"], x["std"], x["unit"]) for name, x in summary["constants"].items()]
    for name, entry in summary["closures"].items():
        rows += [
            (f"{name}.{key}", x, entry["parameter_std"][key], "") for key, x in entry["parameters"].items()
        ]
    if rows:
        caption = (
            "The errors take the recommended formulas as given. A dash: not identified. Zero: held fixed."
        )
        yield Rows("Fitted numbers", ("name", "value", "standard error", "unit"), rows, caption)
    names, matrix = summary["correlations"]["names"], summary["correlations"]["matrix"]
    if 1 < len(names) <= _MOST_CORRELATED:
        cells = [(name, *(x and round(x, 3) for x in row)) for name, row in zip(names, matrix, strict=True)]
        yield Rows("Correlations", ("", *names), cells)


def _series(series: Mapping[str, Mapping[str, Any]]) -> Rows:
    titles = {
        "count": "points",
        "rmse": "RMSE",
        "r2": "R2",
        "network_rmse": "free-form RMSE",
        "noise": "noise",
        "noise_kind": "noise is",
    }
    if any(x["held_out_rmse"] is not None for x in series.values()):
        titles |= {"held_out_rmse": "held-out RMSE", "network_held_out_rmse": "free-form held-out RMSE"}
    return Rows(
        "Series",
        ("series", *titles.values()),
        [(name, *(x[key] for key in titles)) for name, x in series.items()],
    )


def _invariants(summary: Mapping[str, Any]) -> Iterator[Rows]:
    if invariants := summary["invariants"]:
        rows = [(x["name"], x["status"], str(x["counterexample"] or "")) for x in invariants]
        yield Rows("Proofs for the fitted laws", ("invariant", "status", "counterexample"), rows)
    if checks := summary["checks"]:
        rows = [(x["name"], x["violation"], x["tolerance"]) for x in checks]
        yield Rows("Checks on the fitted runs", ("invariant", "worst relative violation", "tolerance"), rows)

"""The closure notebook's published figures, its recipe run here, and our fit of the same data."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from permea.api.fit import Fit, fit
from permea.api.result import summarise
from permea.io import folders
from permea.io.documents import read_document
from permea.progress import Progress, silent
from permea.report.page import Block, Picture, Rows, new_figure, render
from permea.reproduce import notebook_recipe as recipe

_STOCKS = ("C_up", "C_down", "C_sorb")
_STUDY = {
    "kernel": {
        "dt": recipe.DT,
        "constants": {"v": recipe.VELOCITY, "k_ads": recipe.SORPTION, "Q_max": recipe.CAPACITY},
        "inputs": {"S": [recipe.RESIDUAL, 1]},
        "stocks": {"C_up": [0, math.inf], "C_down": [0, math.inf], "C_sorb": [0, "Q_max"]},
        "total": [0, 1],
        "transfer": [
            {"from": "C_up", "to": "C_down", "rate": "v * k_rel(S) * C_up"},
            {"from": "C_down", "to": "C_sorb", "rate": "k_ads * C_down * (Q_max - C_sorb)"},
        ],
    },
    "closure": {"k_rel": {"of": "S", "domain": [recipe.RESIDUAL, 1], "range": [0, 1], "shape": "increasing"}},
    "data": {"run": "run", "time": "time"},
}
_HEADER = ("", "published", "its recipe, run here", "permea")
_DOMAIN = np.linspace(recipe.RESIDUAL, 1, 401)
_SHOWN_RUN, _SHOWN_MASS = 4, 0.7


def reproduce(out: Path, progress: Progress = silent) -> str:
    """Write the comparison and the notebook's four plots to `out`, and return the comparison as text."""
    folders.check_destination(out)
    progress("training by the notebook's recipe", 0.0)
    truth, theirs = recipe.runs_of(recipe.power_law(recipe.SATURATION)), recipe.train()
    progress("fitting by permea", 0.4)
    ours = fit(_STUDY, data=_long_table(truth))
    our_runs = recipe.runs_of(ours.laws["k_rel"](recipe.SATURATION))
    rows = _comparison(theirs, ours, our_runs)
    progress("writing the report", 0.8)
    figure = _plots(truth, theirs, ours, our_runs)
    blocks: list[Block] = [
        Rows("The two recipes", _HEADER, rows),
        Picture("The notebook's four plots", figure),
    ]
    summary = summarise(
        "reproduction", read_document(_STUDY), 0, converged=ours.converged, table=[_HEADER, *rows]
    )
    with folders.replacing(out) as stage:
        figure.savefig(stage / "plots.png")
        page = render({**summary, "input_name": "the closure notebook"}, ["The true law is Se^3."], blocks)
        (stage / "report.html").write_text(page, encoding="utf-8")
        folders.write_summary(stage, summary)
    widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (_HEADER, *rows)]
    return "\n".join([*lines, f"Report: {out / 'report.html'}"])


def _long_table(runs: np.ndarray) -> pd.DataFrame:
    step, run = np.indices(runs[:, 0].shape).reshape(2, -1)
    stocks = {name: runs[step, row, run] for row, name in enumerate(_STOCKS)}
    return pd.DataFrame({"run": run + 1, "time": step * recipe.DT, "S": recipe.SATURATION[run], **stocks})


def _comparison(theirs: recipe.Trained, ours: Fit, our_runs: np.ndarray) -> list[tuple[str, ...]]:
    law, both = ours.laws["k_rel"], (theirs.runs, our_runs)
    formulas = [recipe.power_law(_DOMAIN, *x) for x in ((0.825, 2.4), (theirs.scale, theirs.exponent))]
    errors = [np.abs(values - recipe.power_law(_DOMAIN)).max() for values in (*formulas, law(_DOMAIN))]
    exponent = law.parameters["n"] if law.family == "corey" else None
    our_formula = f"{law(1.0):.3f} Se^{exponent:.3f}" if exponent else law.formula.text
    proved = all(invariant["status"] == "proved" for invariant in ours.invariants)
    return [
        ("first loss", "10.460019", f"{theirs.losses[0]:.6f}", ""),
        ("final loss", "0.014038", f"{theirs.losses[-1]:.6f}", f"{ours.loss:.2g}"),
        ("formula", "0.825 Se^2.400", f"{theirs.scale:.3f} Se^{theirs.exponent:.3f}", our_formula),
        ("its largest error", *(f"{error:.2g}" for error in errors)),
        ("mass drift", "1.2e-07", *(f"{np.abs(runs.sum(axis=1) - recipe.MASS).max():.1e}" for runs in both)),
        ("non-negative", "True", *(str(runs.min() >= 0) for runs in both)),
        ("within capacity", "True", *(str(runs[:, 2].max() <= recipe.CAPACITY) for runs in both)),
        ("evidence", "nine runs", "nine runs", "proved for every run" if proved else "nine runs"),
    ]


def _plots(truth: np.ndarray, theirs: recipe.Trained, ours: Fit, our_runs: np.ndarray) -> Figure:
    figure = new_figure(11, 8)
    figure.set_layout_engine("constrained")
    loss, closure, run, final = figure.subplots(2, 2).flat
    loss.semilogy(theirs.losses, color="C1", label=f"notebook (permea ends at {ours.loss:.1g})")
    loss.set(title="Training loss", xlabel="epoch", ylabel="sum of squares")

    points = recipe.TEST_SATURATIONS
    closure.plot(points, recipe.power_law(points), color="0.75", linewidth=5, label="truth")
    closure.plot(points, theirs.network, "--", color="C1", label="notebook's network")
    closure.plot(
        points,
        recipe.power_law(points, theirs.scale, theirs.exponent),
        ":",
        color="C3",
        label="notebook's formula",
    )
    closure.plot(points, ours.laws["k_rel"](points), color="C0", label="permea")
    closure.set(title="Relative permeability", xlabel="S", ylabel="k_rel")

    chosen = np.flatnonzero(np.isclose(recipe.MASS, _SHOWN_MASS))
    styles: list[tuple[str, np.ndarray, dict[str, Any]]] = [
        ("truth", truth, {"color": "0.75", "linewidth": 5}),
        ("notebook", theirs.runs, {"color": "C1", "linestyle": "--"}),
        ("permea", our_runs, {"color": "C0"}),
    ]
    for label, runs, style in styles:
        run.plot(runs[:, :, _SHOWN_RUN], **style)[0].set_label(label)
        final.plot(recipe.SATURATION[chosen], runs[-1, 2, chosen], marker="o", label=label, **style)
    for name, height in zip(_STOCKS, truth[-2, :, _SHOWN_RUN], strict=True):
        run.annotate(name, (recipe.STEPS - 1, height), xytext=(0, 8), textcoords="offset points")
    run.set(
        title=f"The run at S = {recipe.SATURATION[_SHOWN_RUN]}, mass {recipe.MASS[_SHOWN_RUN]}", xlabel="step"
    )
    final.set(title=f"Sorbed at the last step, mass {_SHOWN_MASS}", xlabel="S", ylabel="C_sorb")
    for axes in figure.axes:
        axes.legend()
    return figure

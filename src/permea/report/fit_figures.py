"""The figures of a fit: its closures with their bands, and its runs beside the data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from permea.closures.fitted import FittedLaw
from permea.kernels.model import SCATTERED
from permea.report.page import literal, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_RUNS = 20
_MOST_SERIES = 11
_SHOWN = 10  # times a law's size: where an unbounded band is cut off, outside the picture
_BLUE, _ORANGE = "#1f5fa8", "#d9730d"


def closures_figure(summary: Mapping[str, Any], laws: Mapping[str, FittedLaw], runs: pd.DataFrame) -> Figure:
    figure, panels = _panels(sum(len(law.closure.arguments) for law in laws.values()), 2, 5.6, 3.9)
    for name, law in laws.items():
        if len(law.closure.arguments) == 2:
            _draw_surface(panels.pop(0), panels.pop(0), law)
        else:
            _draw_curve(
                panels.pop(0), law, runs[runs.series == name] if summary["kernel"] == "direct" else None
            )
    return figure


def runs_figure(summary: Mapping[str, Any], runs: pd.DataFrame) -> Figure:
    names = list(summary["series"])[:_MOST_SERIES]
    figure, panels = _panels(
        len(names) + 1, 2 if len(names) == 3 else 3, *((5.6, 3.0) if len(names) == 3 else (3.8, 3.2))
    )
    shown = runs[runs.run.cat.codes % -(-summary["runs_fitted"] // MOST_RUNS) == 0]
    for name, axes in zip(names, panels, strict=False):
        _draw_series(axes, shown[shown.series == name], name, summary["time_label"])
    history = np.log10(np.maximum(np.array([*summary["loss_history"], summary["loss"]], dtype=float), 1e-300))
    panels[-1].plot(history[:-1], ".-", color=_ORANGE, label="free-form" if summary["closures"] else "loss")
    panels[-1].axhline(history[-1], color=_BLUE, linewidth=1, label="recommended")
    panels[-1].set(xlabel="step", ylabel="log10 of the loss")
    panels[-1].locator_params(axis="x", integer=True)
    panels[-1].legend(frameon=False, loc="upper right")
    return figure


def _panels(count: int, across: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """Margins are fixed in inches, since laying a figure out costs as much as drawing it."""
    across = min(across, count)
    down = -(-count // across)
    figure = new_figure(across * width, down * height)
    panels = []
    for index in range(count):
        left, bottom = index % across + 0.85 / width, down - 1 - index // across + 0.55 / height
        size = (1 - 1.0 / width) / across, (1 - 0.8 / height) / down
        panels.append(figure.add_axes((left / across, bottom / down, *size)))
        panels[-1].locator_params(nbins=5)
    return figure, panels


def _draw_curve(axes: Axes, law: FittedLaw, measured: pd.DataFrame | None) -> None:
    closure, table, (first, last) = law.closure, law.table, law.data_range[0]
    x = table[closure.arguments[0]]
    axes.axvspan(first, last, color="0.93", label="range of the data")
    reach = _SHOWN * np.abs(table["value"]).max()
    least, most = (np.clip(table[edge], -reach, reach) if reach else table[edge] for edge in ("low", "high"))
    axes.fill_between(x, least, most, color=_BLUE, alpha=0.2, linewidth=0, label="95% band")
    axes.plot(x, table["value"], color=_BLUE, label=literal(law.family))
    axes.plot(x, table["network"], "--", color=_ORANGE, label="free-form")
    if measured is not None:
        axes.plot(measured.time, measured.observed, "k.", label="measured")
    if closure.log_argument and x[0] >= 0:
        axes.set_xscale("log")
    margin = last - first or np.ptp(x)  # an endless or much wider domain would hide the data
    near = (
        np.ones(len(x), dtype=bool)
        if closure.log_argument or np.ptp(x) < 5 * margin
        else (x >= first - margin) & (x <= last + margin)
    )
    shown = np.concatenate([table["value"][near], table["network"][near]])
    if closure.log_value and shown.min() > 0:
        axes.set(yscale="log", ylim=(shown.min() / 5, shown.max() * 5))
    elif span := np.ptp(shown):
        low, high = (
            max(table["low"][near].min(), shown.min() - span / 2),
            min(table["high"][near].max(), shown.max() + span / 2),
        )
        axes.set_ylim(low - span / 20, high + span / 20)
    if not near.all():
        axes.set_xlim(x[near][0], x[near][-1])
    axes.set(
        xlabel=closure.arguments[0], ylabel=literal(closure.name + f" [{closure.unit}]" * bool(closure.unit))
    )
    axes.legend(frameon=False, fontsize="small", loc="upper left" if shown[0] <= shown[-1] else "upper right")


def _draw_surface(left: Axes, right: Axes, law: FittedLaw) -> None:
    names, table = law.closure.arguments, law.table
    x, y = (np.unique(table[name]) for name in names)
    width = np.minimum(table["high"] - table["low"], np.abs(table["value"]).max() or 1.0)
    maps = {law.closure.name: table["value"], "width of the 95% band, up to the law's size": width}
    (x0, x1), (y0, y1) = law.data_range
    for axes, (title, values), colours in zip((left, right), maps.items(), ("viridis", "magma"), strict=True):
        mesh = axes.pcolormesh(x, y, values.reshape(len(x), len(y)).T, cmap=colours)
        axes.plot([x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], "w--", linewidth=1)
        axes.set(xlabel=names[0], ylabel=names[1])
        axes.figure.colorbar(mesh, ax=axes, label=title)


def _draw_series(axes: Axes, rows: pd.DataFrame, name: str, time_label: str) -> None:
    scattered = time_label == SCATTERED
    for colour, (_, run) in enumerate(rows.sort_values("time").groupby("run", observed=True)):
        x, held = run.fitted if scattered else run.time, run.weight == 0
        style: dict[str, Any] = {"color": f"C{colour % 10}", "markersize": 3 if len(run) < 200 else 1}
        axes.plot(x[~held].to_numpy(), run.observed[~held].to_numpy(), "o", **style)
        if held.any():
            axes.plot(x[held], run.observed[held], "o", **{**style, "markersize": 5, "fillstyle": "none"})
        axes.plot(
            x.to_numpy(),
            run.fitted.to_numpy(),
            linewidth=1,
            color="k" if len(run) == len(rows) else style["color"],
        )
    axes.set(xlabel=literal(f"fitted {name}" if scattered else time_label), ylabel=literal(name))

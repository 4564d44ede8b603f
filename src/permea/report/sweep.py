"""The report of a sweep: maps or curves of the spread, then the tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from permea.grids.grid import Grid
from permea.report.page import Block, Picture, Rows, literal, new_figure
from permea.report.raster import Raster

_SHOWN_MEMBERS, _SHOWN_CHARACTERS = 200, 200


def sweep_blocks(
    table: pd.DataFrame,
    statistics: pd.DataFrame,
    grid: Grid | None,
    maps: Mapping[str, np.ndarray],
    curves: Mapping[str, pd.DataFrame],
) -> list[Block]:
    blocks: list[Block] = [_maps(grid, maps)] if grid and maps else []
    blocks += [_curve(name, curve) for name, curve in curves.items()]
    if len(statistics):
        rows = list(statistics.itertuples())
        blocks.append(Rows("Over the converged members", ("", *statistics.columns), _cells(rows)))
    shown = table.sort_values("cause", key=lambda causes: causes == "", kind="stable").head(_SHOWN_MEMBERS)
    caption = f"Members that fell short come first. All {len(table):,} are in table.csv."
    return [
        *blocks,
        Rows("Members", list(table.columns), _cells(list(shown.itertuples(index=False))), caption),
    ]


def _cells(rows: list[tuple]) -> list[list[object]]:
    def cell(value: object) -> object:
        if isinstance(value, str) and len(value) > _SHOWN_CHARACTERS:
            return value[:_SHOWN_CHARACTERS] + "..."
        return None if pd.isna(value) else value

    return [[cell(value) for value in row] for row in rows]


def _maps(grid: Grid, maps: Mapping[str, np.ndarray]) -> Picture:
    raster = Raster.across(grid, 400)
    figure = new_figure(11, 2 * raster.panel_height(2.6))
    figure.set_layout_engine("constrained")
    panels = iter(figure.subplots(2, 3).flat)
    limits = np.nanmin(maps["p10"]), np.nanmax(maps["p90"])
    for name, title in (
        ("p10", "10th percentile"),
        ("p50", "median"),
        ("p90", "90th percentile"),
        ("mean", "mean"),
    ):
        raster.draw(next(panels), maps[name][raster.cells], title, limits=limits)
    for values, title in ((maps["std"], "standard deviation"), (maps["p90"] - maps["p10"], "90th less 10th")):
        raster.draw(next(panels), values[raster.cells], title, "magma")
    return Picture("Pressure", figure, f"Over the converged members, cell by cell.{raster.note}")


def _curve(name: str, curve: pd.DataFrame) -> Picture:
    figure = new_figure(6.5, 4)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.fill_between(curve.index, curve["p5"], curve["p95"], alpha=0.3, label="5% to 95%")
    axes.plot(curve.index, curve["p50"], label="median")
    axes.set(xlabel=literal(curve.index.name), ylabel=literal(name))
    axes.legend()
    caption = "The spread of the members' recommended laws. Where there are no data, it says little."
    return Picture(f"The law {name}", figure, caption)

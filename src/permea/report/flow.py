"""The maps of a flow study, and a tracer's breakthrough."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from permea.grids.arrays import from_arrays
from permea.grids.grid import Grid
from permea.kernels.flow.study import CONCENTRATION, PRESSURE
from permea.report.page import Block, Picture, literal, new_figure
from permea.report.raster import Raster

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PANELS = {
    "log_k": ("ln of the size of K", "viridis"),
    "log_k_std": ("standard deviation of ln K", "magma"),
    "pressure": ("pressure", "cividis"),
    "concentration": ("concentration at the end", "Blues"),
}
_PIXELS, _STICKS = 240, 12
_LEAST_RATIO = 1.05  # of the principal values, for their direction to be drawn


def flow_blocks(
    summary: Mapping[str, Any], extras: Mapping[str, np.ndarray], runs: pd.DataFrame
) -> list[Block]:
    raster = Raster.across(from_arrays(extras), _PIXELS)
    names = [name for name in _PANELS if name in extras]
    gauged = ((runs.series == PRESSURE) & (runs.run.cat.codes == 0)).to_numpy()
    count = len(names) + int(gauged.any())
    across = 3 if count in (3, 5) and raster.shape > 0.8 else 2
    down = -(-count // across)
    figure = new_figure(11, down * raster.panel_height(min(7.6 / across, 3.8 / raster.shape)))
    figure.set_layout_engine("constrained")
    shown = ["xyz".index(label) for label in raster.labels]
    points = np.unique(extras["points"][np.isfinite(extras["points"][:, 0])][:, shown], axis=0)
    caption = "The size of K is the geometric mean of its principal values."
    for number, name in enumerate(names, start=1):
        axes = figure.add_subplot(down, across, number)
        raster.draw(axes, extras[name][raster.cells], *_PANELS[name])
        axes.autoscale(False)
        axes.plot(*points.T, "o", color="w", markeredgecolor="k", markersize=4 if len(points) < 200 else 1)
        if name == "log_k" and _draw_directions(axes, raster, extras["permeability"][:, shown][..., shown]):
            caption += " Strokes lie along its greatest."
    if gauged.any():
        axes, misfit = figure.add_subplot(down, across, count), (runs.observed - runs.fitted)[gauged]
        largest = abs(misfit).max() or 1.0
        raster.draw(axes, 0 * raster.cells, "measured less fitted pressure", "RdBu_r", (-largest, largest))
        axes.autoscale(False)
        colours = axes.images[0].to_rgba(misfit.to_numpy())
        x, y = extras["points"][gauged][:, shown].T
        axes.scatter(x, y, c=colours, edgecolors="k", linewidths=0.5)
    caption += " Dots are where the measurements were made." * bool(len(points))
    caption += " The flow is that of the first run." * (summary["runs_fitted"] > 1)
    return [Picture("The fitted flow", figure, caption + raster.note)]


def tracer_picture(grid: Grid, final: np.ndarray, curves: pd.DataFrame) -> Picture:
    raster = Raster.across(grid, _PIXELS)
    figure = new_figure(11, float(np.clip(raster.panel_height(3.8), 3.5, 5)))
    figure.set_layout_engine("constrained")
    left, right = figure.subplots(1, 2)
    for name in curves.columns[1:]:
        left.plot(curves.time, curves[name], label=literal(name.removeprefix(f"{CONCENTRATION}_")))
    left.set(xlabel="time", ylabel=CONCENTRATION)
    left.legend(frameon=False)
    raster.draw(right, final[raster.cells], *_PANELS[CONCENTRATION])
    caption = "Each curve is the concentration of all the water that leaves by one outlet."
    return Picture("Breakthrough", figure, caption + raster.note)


def _draw_directions(axes: Axes, raster: Raster, tensors: np.ndarray) -> bool:
    """Whether K is anisotropic anywhere, so that there was something to draw."""
    lattice, stride = np.zeros_like(raster.inside), _PIXELS // _STICKS
    lattice[stride // 2 :: stride, stride // 2 :: stride] = True
    picked = lattice[raster.inside]
    values, vectors = np.linalg.eigh(tensors[raster.cells[picked]])
    oblong = values[:, 1] > _LEAST_RATIO * values[:, 0]
    if oblong.any():
        points = raster.points[picked][oblong][:, ["xyz".index(label) for label in raster.labels]]
        stroke: dict[str, Any] = {
            "headwidth": 0,
            "headlength": 0,
            "headaxislength": 0,
            "pivot": "middle",
            "width": 0.005,
        }
        axes.quiver(*points.T, *vectors[oblong, :, 1].T, angles="xy", color="tab:red", scale=20, **stroke)
    return bool(oblong.any())

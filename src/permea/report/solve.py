"""The report of a solve: pressure and flux, the residual and training, K, and any comparison."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from permea.grids.grid import Grid
from permea.pinn.flow_field import FlowField
from permea.problem.fields import AXES
from permea.report.page import Block, Picture, Rows, new_figure
from permea.report.raster import Raster

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PIXELS = 256
_GLYPHS = 16  # along the longer side of a panel
_DECADES = 5  # that a logarithmic colour scale spans, at most
_WIDTH, _PANEL = 11.0, 3.8  # inches
_LOSSES = {"features": ("refinement", "gap in energy")}


def solve_blocks(
    summary: Mapping[str, Any], grid: Grid, cell_data: Mapping[str, np.ndarray], field: FlowField | None
) -> list[Block]:
    raster = Raster.across(grid, _PIXELS)
    pixels = {name: values[raster.cells] for name, values in cell_data.items()}
    blocks: list[Block] = [_flow(raster, pixels), _rock(raster, pixels, field is not None)]
    if field:
        blocks.append(_training(field))
    outflows = {summary["method"]: summary["boundary_outflow"]}
    if other := summary.get("comparison"):
        blocks.append(_difference(raster, pixels, other["method"]))
        outflows[f"compared: {other['method']}"] = other["boundary_outflow"]
    rows = [(name, *(rates.get(name) for rates in outflows.values())) for name in summary["boundary_outflow"]]
    return [*blocks, Rows("Outflow", ("boundary", *outflows), rows, "Totals; a negative one flows in.")]


def _flow(raster: Raster, pixels: Mapping[str, np.ndarray]) -> Picture:
    figure, (left, right) = _panels(raster)
    raster.draw(left, pixels["pressure"], "pressure")
    _draw_logarithm(raster, right, np.linalg.norm(pixels["flux"], axis=1), "log10 |flux|", "magma")
    chosen, places, shown = _glyphs(raster)
    arrows = pixels["flux"][chosen][:, shown] * _stretch(raster)
    lengths = np.linalg.norm(arrows, axis=1, keepdims=True)
    directions = np.divide(arrows, lengths, out=np.zeros_like(arrows), where=lengths > 0)
    right.quiver(*places.T, *directions.T, color="tab:cyan", pivot="middle", scale=7, scale_units="inches")
    return Picture("Pressure and flux", figure, f"Arrows show the flux's direction.{raster.note}")


def _rock(raster: Raster, pixels: Mapping[str, np.ndarray], by_network: bool) -> Picture:
    from matplotlib.collections import EllipseCollection

    figure, (left, right) = _panels(raster)
    tensors = pixels["permeability"].astype(float)
    _draw_logarithm(
        raster, left, np.einsum("nii->n", tensors) / tensors.shape[1], "log10 mean K", "winter", 12
    )
    chosen, places, shown = _glyphs(raster)
    values, vectors = np.linalg.eigh(tensors[chosen][:, shown][:, :, shown])
    widths = np.sqrt(
        np.divide(values[:, 0].clip(0), values[:, 1], out=np.zeros(len(values)), where=values[:, 1] > 0)
    )
    angles, size = np.degrees(np.arctan2(vectors[:, 1, 1], vectors[:, 0, 1])), 0.8 * _PANEL / _GLYPHS
    style: dict[str, Any] = {"facecolor": "none", "edgecolor": "white", "linewidth": 0.8, "units": "inches"}
    left.add_collection(
        EllipseCollection(
            np.full_like(widths, size),
            size * widths,
            angles,
            offsets=places,
            offset_transform=left.transData,
            **style,
        )
    )
    _draw_logarithm(raster, right, abs(pixels["residual"]), "log10 residual", "cividis")
    residual = (
        "The residual is the size of v + K grad u, between the conservative flux and the network's pressure, "
        "over the mean size of v."
        if by_network
        else "The residual is each cell's outflow less its source."
    )
    caption = f"An ellipse's axes are as the square roots of K's principal values. {residual}{raster.note}"
    return Picture("Permeability and residual", figure, caption)


def _training(field: FlowField) -> Picture:
    figure = new_figure(_WIDTH, 2.8)
    figure.subplots_adjust(left=0.08, right=0.97, bottom=0.18, top=0.95)
    step, loss = _LOSSES.get(field.network.kind, ("step", "loss"))
    axes = figure.subplots()
    with np.errstate(divide="ignore"):
        axes.plot(np.log10(field.history), marker="." if len(field.history) < 200 else "")
    axes.set(xlabel=step, ylabel=f"log10 {loss}")
    return Picture("Loss history", figure, f"Of {field.network.describe()}.")


def _difference(raster: Raster, pixels: Mapping[str, np.ndarray], method: str) -> Picture:
    figure, (left, right) = _panels(raster)
    reach = float(np.nanmax(abs(pixels["difference"]), initial=0)) or 1.0
    raster.draw(left, pixels["pressure"] - pixels["difference"], f"pressure by {method}")
    raster.draw(right, pixels["difference"], "difference", "RdBu_r", (-reach, reach))
    return Picture(f"Comparison with {method}", figure, f"This solve less an independent one.{raster.note}")


def _panels(raster: Raster) -> "tuple[Figure, Any]":
    """Two panels, placed by hand: a layout engine would draw everything twice."""
    height = min(raster.panel_height(_PANEL), 6.0) + 0.3
    figure = new_figure(_WIDTH, height)
    figure.subplots_adjust(left=0.09, right=0.9, bottom=0.55 / height, top=1 - 0.4 / height, wspace=0.42)
    return figure, figure.subplots(1, 2)


def _draw_logarithm(
    raster: Raster, axes: "Axes", sizes: np.ndarray, title: str, cmap: str, decades: int = _DECADES
) -> None:
    top = float(np.nanmax(sizes, initial=0)) or 1.0
    logarithms = np.log10(np.maximum(sizes, top * 10.0**-decades))
    low, high = np.log10(top) - max(np.log10(top) - np.nanmin(logarithms), 0.1), np.log10(top)
    raster.draw(axes, logarithms, title, cmap, (low, high))


def _glyphs(raster: Raster) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """A lattice of the raster's pixels, where they lie in the panel, and the panel's two axes."""
    counts = np.round(_GLYPHS * np.array([raster.shape, 1]) / max(raster.shape, 1))
    rows, columns = (((np.arange(count) + 0.5) / count * _PIXELS).astype(int) for count in counts)
    lattice = np.zeros_like(raster.inside)
    lattice[np.ix_(rows, columns)] = True
    chosen, shown = lattice[raster.inside], [AXES.index(label) for label in raster.labels]
    return chosen, raster.points[chosen][:, shown], shown


def _stretch(raster: Raster) -> np.ndarray:
    """Lengths in the panel, per unit along each of its axes."""
    return np.asarray(np.array([1, raster.shape]) / np.ptp(raster.bounds, axis=1))

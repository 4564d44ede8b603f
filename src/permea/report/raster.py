"""Pixels across a grid of any kind, for drawing a field on it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from permea.grids.grid import OUTSIDE, Grid
from permea.grids.locate import locate
from permea.problem.fields import AXES
from permea.report.page import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Raster:
    """`points` and `cells` are those of the pixels that lie in the grid."""

    bounds: np.ndarray  # of the two axes that are drawn
    labels: tuple[str, ...]
    inside: np.ndarray  # (rows, columns)
    points: np.ndarray
    cells: np.ndarray
    note: str

    @classmethod
    def across(cls, grid: Grid, pixels: int) -> Self:
        """In 3D, the middle slice across the axis along which the cells' centres spread least."""
        bounds = np.stack([grid.nodes.min(axis=0), grid.nodes.max(axis=0)], axis=1)
        spread = np.ptp(grid.cell_centres, axis=0) * [1, 1, 0.99][: grid.dimension]
        shown = np.sort(np.argsort(-spread)[:2])
        points = np.tile(bounds.mean(axis=1), (pixels, pixels, 1))
        ticks = (
            bounds[shown, :1] + np.ptp(bounds[shown], axis=1)[:, None] * (np.arange(pixels) + 0.5) / pixels
        )
        points[..., shown] = np.stack(np.meshgrid(*ticks), axis=-1)
        cells = locate(grid, points.reshape(-1, grid.dimension)).reshape(pixels, pixels)
        cut = [
            f" A slice at {AXES[a]} = {bounds[a].mean():.5g}."
            for a in range(grid.dimension)
            if a not in shown
        ]
        inside = cells != OUTSIDE
        return cls(
            bounds[shown], tuple(AXES[a] for a in shown), inside, points[inside], cells[inside], "".join(cut)
        )

    @property
    def shape(self) -> float:
        """A panel's height over its width: true to scale, unless that is extreme."""
        width, height = np.ptp(self.bounds, axis=1)
        return float(np.clip(height / width, 0.3, 2))

    def panel_height(self, width: float) -> float:
        return width * self.shape + 0.7

    def draw(
        self,
        axes: "Axes",
        values: np.ndarray,
        title: str,
        cmap: str = "viridis",
        limits: tuple[float, ...] = (),
    ) -> None:
        image = np.full(self.inside.shape, np.nan)
        image[self.inside] = values
        drawn = axes.imshow(image, cmap, origin="lower", extent=tuple(self.bounds.ravel()), aspect="auto")
        if limits:
            drawn.set_clim(*limits)
        axes.set(title=literal(title), xlabel=self.labels[0], ylabel=self.labels[1], box_aspect=self.shape)
        axes.figure.colorbar(drawn, cax=axes.inset_axes((1.04, 0, 0.05, 1)))

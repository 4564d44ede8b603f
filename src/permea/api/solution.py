"""The result of a solve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from permea.api.result import Result
from permea.grids.grid import OUTSIDE, Grid, sum_by
from permea.grids.locate import locate
from permea.io.grid_file import load_grid, save_grid
from permea.io.npz import read_arrays, write_arrays
from permea.io.vtu import write_vtu
from permea.pinn.flow_field import FlowField
from permea.problem.fields import AXES
from permea.report.solve_lines import solve_lines

if TYPE_CHECKING:
    import pandas as pd

    from permea.report.page import Block

_GRID, _CELLS, _WEIGHTS, _CURVES = "grid.npz", "cells.npz", "weights.npz", "breakthrough.csv"


@dataclass(frozen=True, eq=False)
class Solution(Result):
    """A pressure and a flux. A network's are defined everywhere; `grid` is only where they are drawn."""

    summary: Mapping[str, Any]
    grid: Grid
    cell_data: Mapping[str, np.ndarray]  # pressure, flux, residual and permeability at the cells' centres
    face_flux: np.ndarray | None = None  # of finite volumes: the total along each face's normal
    field: FlowField | None = None  # of a network
    breakthrough: pd.DataFrame | None = None  # of a tracer: the time, and the concentration at each outlet

    @property
    def pressure(self) -> np.ndarray:
        return self.cell_data["pressure"]

    @property
    def flux(self) -> np.ndarray:
        return self.cell_data["flux"]

    def sample(self, points: Any) -> pd.DataFrame:
        """The points of a table, a file or an array (n, axes), with `pressure`, `flux_x` and so on."""
        import pandas as pd

        from permea.io.points import read_columns, refuse_outside

        axes = AXES[: self.grid.dimension]
        points, where = read_columns(points, axes)
        cells = self._locate(points)
        refuse_outside(cells == OUTSIDE, points, where)
        flux = self.field.flux.in_cells(cells, points) if self.field else self.flux[cells]
        names = [*axes, "pressure", *(f"flux_{axis}" for axis in axes)]
        return pd.DataFrame(np.column_stack([points, self._pressure(points, cells), flux]), columns=names)

    def pressure_at(self, points: np.ndarray) -> np.ndarray:
        """The pressure alone at an array of points (n, axes); NaN outside the domain."""
        points = np.atleast_2d(np.asarray(points, dtype=float))
        return self._pressure(points, self._locate(points))

    def pressure_on(self, grid: Grid) -> np.ndarray:
        """At the centres of another grid's cells; or, where these cells are the finer, their mean in each."""
        values = self.pressure_at(grid.cell_centres)
        if self.field is None and self.grid.cell_count > grid.cell_count:
            holders = locate(grid, self.grid.cell_centres)
            volumes = np.where(holders == OUTSIDE, 0, self.grid.cell_volumes)
            totals, sums = (sum_by(holders.clip(0), volumes * f, len(values)) for f in (1, self.pressure))
            np.divide(sums, totals, out=values, where=totals > 0)
        return values

    def describe(self) -> list[str]:
        return solve_lines(self.summary)

    def report(self) -> list[Block]:
        from permea.report.solve import solve_blocks

        blocks = solve_blocks(self.summary, self.grid, self.cell_data, self.field)
        if self.breakthrough is not None:
            from permea.report.flow import tracer_picture

            blocks.insert(0, tracer_picture(self.grid, self.cell_data["concentration"], self.breakthrough))
        return blocks

    def write_data(self, folder: Path) -> None:
        write_vtu(folder / "fields.vtu", self.grid, self.cell_data)
        save_grid(folder / _GRID, self.grid)
        faces = {} if self.face_flux is None else {"face_flux": self.face_flux}
        write_arrays(folder / _CELLS, {**self.cell_data, **faces})
        if self.field:
            write_arrays(folder / _WEIGHTS, self.field.arrays())
        if self.breakthrough is not None:
            self.breakthrough.to_csv(folder / _CURVES, index=False)

    @classmethod
    def read_data(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        cell_data = read_arrays(folder / _CELLS)
        face_flux = cell_data.pop("face_flux", None)
        field = FlowField.from_arrays(read_arrays(folder / _WEIGHTS)) if "network" in summary else None
        curves = None
        if "tracer" in summary:
            import pandas as pd

            curves = pd.read_csv(folder / _CURVES, dtype=object).astype(float)  # Python reads every digit
        return cls(summary, load_grid(folder / _GRID), cell_data, face_flux, field, curves)

    def _locate(self, points: np.ndarray) -> np.ndarray:
        return self.field.locate(points) if self.field else locate(self.grid, points)

    def _pressure(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        if self.field:
            return self.field.pressure(points, cells)
        return np.where(cells == OUTSIDE, np.nan, self.pressure[cells])

"""What a sweep gives: one table, and the spread over its converged members."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from permea.api.result import Result
from permea.api.sweep.gather import spread
from permea.api.sweep.members import NAME
from permea.api.sweep.task import OK
from permea.grids.grid import Grid
from permea.io.grid_file import load_grid, save_grid
from permea.io.npz import read_arrays, write_arrays
from permea.io.vtu import write_vtu
from permea.report.page import Block

_SHOWN_FAILURES, _SHOWN_STATISTICS = 5, 12
_NOT_FINDINGS = ["seconds", "mass_imbalance", "error_estimate"]


@dataclass(frozen=True, eq=False)
class Sweep(Result):
    """`table` has a row for each member. For solves, `maps` holds statistics of the pressure in each cell
    of `grid`; for fits, `curves` holds those of each law."""

    summary: Mapping[str, Any]
    table: pd.DataFrame
    grid: Grid | None
    maps: Mapping[str, np.ndarray]
    curves: Mapping[str, pd.DataFrame]

    @property
    def statistics(self) -> pd.DataFrame:
        """The spread of each number in the table, over the converged members."""
        good = self.table[self.table["status"] == OK].loc[:, "status":].select_dtypes("number")
        good = good.drop(columns=_NOT_FINDINGS, errors="ignore").dropna(axis=1, how="all")
        return pd.DataFrame(spread(good.to_numpy(float)), index=good.columns)

    def describe(self) -> list[str]:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        earlier = f" ({self.resumed:,} from an earlier run)" if self.resumed else ""
        lines = [f"{self.members:,} {self.job}s in {self.seconds:.1f} s{earlier}: {counts}."]
        statistics = self.statistics[~self.statistics.index.str.endswith(".std")].head(_SHOWN_STATISTICS)
        width = max(map(len, statistics.index), default=0)
        for name, row in statistics.iterrows():
            some = f" (in {row.members:.0f} members)" if row.members < self.counts[OK] else ""
            lines.append(
                f"  {name:<{width}}  mean {row['mean']:<11.5g} 5% to 95%: {row.p5:.5g} to {row.p95:.5g}{some}"
            )
        short = self.table[self.table["status"] != OK]
        if len(short):
            lines.append("Left out of the statistics:")
            lines += [
                f"  member {row[NAME]}: {row.cause}" for _, row in short.head(_SHOWN_FAILURES).iterrows()
            ]
        if len(short) > _SHOWN_FAILURES:
            lines.append(f"  and {len(short) - _SHOWN_FAILURES:,} more")
        if "error_estimate" not in self.table and self.maps:
            lines.append(
                "The finite volumes' grid error is not estimated; check a member with finer --cells."
            )
        return lines

    def report(self) -> list[Block]:
        from permea.report.sweep import sweep_blocks

        return sweep_blocks(self.table, self.statistics, self.grid, self.maps, self.curves)

    def write_data(self, folder: Path) -> None:
        safe = self.table.map(_as_cell).rename(columns=_as_cell)
        safe.to_csv(folder / "table.csv", index=False, lineterminator="\n")
        exact = {
            "table": self.table.to_dict("list"),
            "curves": {name: curve.to_dict("tight") for name, curve in self.curves.items()},
        }
        tables = np.frombuffer(json.dumps(exact).encode(), np.uint8)
        write_arrays(folder / "sweep.npz", {**self.maps, "tables": tables})
        for name, curve in self.curves.items():
            curve.to_csv(folder / f"closure_{name}.csv", lineterminator="\n")
        if self.grid is not None:
            save_grid(folder / "grid.npz", self.grid)
            write_vtu(folder / "maps.vtu", self.grid, self.maps)

    @classmethod
    def read_data(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        maps = read_arrays(folder / "sweep.npz")
        exact = json.loads(maps.pop("tables").tobytes())
        curves = {name: pd.DataFrame.from_dict(curve, "tight") for name, curve in exact["curves"].items()}
        grid = load_grid(folder / "grid.npz") if summary["job"] == "solve" else None
        return cls(summary, pd.DataFrame(exact["table"]), grid, maps, curves)


def _as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

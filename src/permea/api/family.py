"""One network for a family of problems, and what can be asked of it."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from permea.api.result import Result, summarise
from permea.errors import InputError, NotConverged
from permea.io.documents import Document, read_document
from permea.io.npz import read_arrays, write_arrays
from permea.io.problem_file import ADDED_TABLES, read_family
from permea.pinn.family.network import FamilyNetwork, Queries
from permea.pinn.tolerance import JUMPING, default_tolerance
from permea.problem.family import ProblemFamily
from permea.problem.fields import AXES
from permea.problem.permeability import Cells
from permea.progress import Progress, silent

if TYPE_CHECKING:
    import pandas as pd

    from permea.pinn.family.training import TrainedFamily
    from permea.report.page import Block

TIME_LIMIT = 300.0
_WEIGHTS, _PROBLEM = "weights.npz", "problem.json"


@dataclass(frozen=True, eq=False)
class Family(Result):
    """Each call takes points, as a table, a file or an array (n, axes), and a value of every parameter.

    A parameter is a column of the points, or a keyword with one value or with one for each point.
    """

    summary: Mapping[str, Any]
    network: FamilyNetwork
    history: np.ndarray  # each training member's error before it was learned from
    entries: Mapping[str, Any]  # of the problem, with its cell data in place of their files' names

    def sample(self, points: Any, /, **values: Any) -> pd.DataFrame:
        """The points and parameters, with `pressure` and `flux_x`, `flux_y`[, `flux_z`]."""
        import pandas as pd

        queries = self._queries(points, values)
        found, axes = self.network.raw(queries, flux=True), AXES[: queries.points.shape[1]]
        found[:, 0] = np.clip(found[:, 0], *self.network.bounds(queries))
        columns = [*axes, *self.network.family.names, "pressure", *(f"flux_{axis}" for axis in axes)]
        return pd.DataFrame(
            np.hstack([queries.points, queries.members[queries.member_of], found]), None, columns
        )

    def pressure(self, points: Any, /, **values: Any) -> np.ndarray:
        """The pressure alone, which is quicker."""
        return self.network.pressure(self._queries(points, values))

    def derivatives(self, points: Any, /, **values: Any) -> pd.DataFrame:
        """The derivative of the pressure with respect to each parameter, in a column of its name."""
        import pandas as pd

        queries, names = self._queries(points, values), self.network.family.names
        return pd.DataFrame({name: self.network.derivative(queries, i) for i, name in enumerate(names)})

    def describe(self) -> list[str]:
        ranges = ", ".join(f"{name} in [{low:g}, {high:g}]" for name, (low, high) in self.parameters.items())
        worst = max(self.checks, key=lambda check: np.inf if check["error"] is None else check["error"])
        where = self.network.family.shown(np.array(list(worst["parameters"].values())))
        return [
            f"Trained one network for {ranges} in {self.seconds:.1f} s."
            if self.converged
            else f"Not converged: {self.shortfall}.",
            f"  error     {worst['error'] or 0:.1e} (tolerance {self.tol:g}): "
            f"the worst of {len(self.checks)} checked members, at {where}",
            f"  flux      -K grad u, with an error of up to {self.flux_error_estimate:.1e} in those members",
            f"  pressure  {self.min:.6g} to {self.max:.6g} "
            f"(before bounds: {self.raw_min:.6g} to {self.raw_max:.6g})",
            f"  network   {self.network.describe()}",
        ]

    def report(self) -> list[Block]:
        from permea.report.family import family_blocks

        return family_blocks(self.summary, self.network, self.history)

    def write_data(self, folder: Path) -> None:
        write_arrays(folder / _WEIGHTS, {**self.network.arrays(), "history": self.history})
        (folder / _PROBLEM).write_text(json.dumps(self.entries, default=np.ndarray.tolist), encoding="utf-8")

    @classmethod
    def read_data(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        entries = json.loads((folder / _PROBLEM).read_text(encoding="utf-8"))
        family = read_family(Document(entries, folder, str(folder / _PROBLEM)))
        arrays = read_arrays(folder / _WEIGHTS)
        return cls(summary, FamilyNetwork.from_arrays(family, arrays), arrays["history"], entries)

    def _queries(self, points: Any, values: Mapping[str, Any]) -> Queries:
        from permea.io.family_points import read_queries

        return read_queries(self.network, points, values)


def solve_family(
    document: Document,
    *,
    tol: float | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    progress: Progress = silent,
) -> Family:
    """Raises NotConverged, which carries the result, unless every checked member is within `tol`."""
    from threadpoolctl import threadpool_limits

    from permea.pinn.family.training import train

    start, family = time.monotonic(), _trainable(document)
    if tol is None:  # a smooth problem's own default would take a much larger trunk
        tol = max(default_tolerance(family.template), JUMPING)
    with document.blamed(), threadpool_limits(1, "blas"):
        trained = train(
            family, tol, seed, start + (TIME_LIMIT if time_limit is None else time_limit), progress
        )
    shortfall, checks = _shortfall(trained, tol), trained.checks
    summary = summarise(
        "family",
        document,
        seed,
        converged=not shortfall,
        shortfall=shortfall,
        method="pinn",
        seconds=time.monotonic() - start,
        parameters=dict(zip(family.names, family.ranges, strict=True)),
        tol=tol,
        error_estimate=trained.error,
        flux_error_estimate=max(check.flux_error for check in checks),
        min=min(check.extremes[0] for check in checks),
        max=max(check.extremes[1] for check in checks),
        raw_min=min(check.raw_extremes[0] for check in checks),
        raw_max=max(check.raw_extremes[1] for check in checks),
        checks=[
            {"parameters": family.named(check.values), "error": check.error, "flux_error": check.flux_error}
            for check in checks
        ],
    )
    cells = {law.key: law.values for law in family.template.laws if isinstance(law, Cells)}
    result = Family(summary, trained.network, trained.history, read_document(document.entries, cells).entries)
    if shortfall:
        raise NotConverged(shortfall, result)
    return result


def _trainable(document: Document) -> ProblemFamily:
    for name in document.entries.keys() & set(ADDED_TABLES):
        raise InputError(f"{document.name}: {name}: a family does not take this table; permea sweep does")
    family = read_family(document)
    for field in family.moving_jumps():
        raise InputError(
            f"{document.name}: {field.key}: a parameter moves a jump of K, but the members of a family share "
            "their shapes; smooth the jump with tanh, or use permea sweep"
        )
    return family


def _shortfall(trained: TrainedFamily, tol: float) -> str:
    if not trained.error <= tol:
        cause = (
            f"training reached {trained.obstacle}"
            if trained.obstacle
            else "more training did not close the gap"
        )
        return (
            f"the worst error, {trained.error:.1e}, is above the tolerance of {tol:g}; {cause}. "
            "Narrow the ranges, raise --tol or --time-limit, or use permea sweep"
        )
    if not trained.checked_fully:
        return (
            f"the time limit left only {len(trained.checks)} members checked, too few to vouch for the rest"
        )
    return ""

"""Fitting a study's closures and constants to its data."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from permea.api.result import Result, summarise
from permea.closures.fitted import FittedLaw
from permea.errors import InputError, NotConverged
from permea.io.documents import Document, Overrides, Source
from permea.io.study_result import read_fit, write_fit
from permea.kernels.model import Model
from permea.progress import Progress, silent
from permea.report.fit_lines import describe

if TYPE_CHECKING:
    import pandas as pd

    from permea.report.page import Block


@dataclass(frozen=True, eq=False)
class Fit(Result):
    """`laws` holds each closure's recommended law, as a function; `runs`, each observation beside its fit."""

    summary: Mapping[str, Any]
    laws: Mapping[str, FittedLaw]
    runs: pd.DataFrame
    extras: Mapping[str, np.ndarray]  # arrays of the kernel's own, such as a permeability field

    def describe(self) -> list[str]:
        return describe(self.summary, self.laws)

    def report(self) -> list[Block]:
        from permea.report.fit import fit_blocks

        blocks = fit_blocks(self.summary, self.laws, self.runs)
        if self.kernel == "flow" and self.extras:
            from permea.report.flow import flow_blocks

            return [*flow_blocks(self.summary, self.extras, self.runs), *blocks]
        return blocks

    def write_data(self, folder: Path) -> None:
        write_fit(folder, self.laws, self.runs, self.extras)
        if self.kernel == "flow" and self.extras:
            from permea.io.flow_fields import write_flow_fields

            write_flow_fields(folder, self.extras)

    @classmethod
    def read_data(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        return cls(summary, *read_fit(folder, summary))


def fit(
    study: Source,
    *,
    data: Any = None,
    seed: int = 0,
    overrides: Overrides = None,
    progress: Progress = silent,
) -> Fit:
    """Learn a study's closures and constants. `data`, a path or a DataFrame, replaces the study's own.

    Raises NotConverged, which carries the result, unless the fit converged and its invariants hold.
    """
    from permea.io.study_file import read_study

    progress("reading the study", 0.0)
    return fit_model(*read_study(study, data, overrides), seed=seed, progress=progress)


def fit_model(model: Model, document: Document, *, seed: int = 0, progress: Progress = silent) -> Fit:
    """Fit a study that has already been read."""
    from threadpoolctl import threadpool_limits

    from permea.api.fit_findings import findings
    from permea.closures.learning import learn
    from permea.io.study_file import kernel_type

    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed: expected a whole number that is not negative, got {seed!r}")
    start, random = time.monotonic(), np.random.default_rng(seed)
    with document.blamed(), threadpool_limits(1, "blas"):  # idle BLAS threads would spin against XLA's
        learned = learn(model.prepare(random, progress), random, progress)
        found, runs, extras = findings(learned, random, progress)
    summary = summarise(
        "fit", document, seed, **found, kernel=kernel_type(document), seconds=time.monotonic() - start
    )
    result = Fit(summary, learned.laws, runs, extras)
    if not result.converged:
        raise NotConverged("; ".join(result.shortfalls), result)
    return result

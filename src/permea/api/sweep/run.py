"""Runs the members that have no outcome yet, then gathers them all."""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

from permea.api.result import summarise
from permea.api.solve_options import check_numbers, checked_method, parse_cells
from permea.api.sweep.gather import curves_of, maps_of, table_of
from permea.api.sweep.journal import Journal
from permea.api.sweep.keys import keys_of
from permea.api.sweep.members import Files, Member, is_study, members_of
from permea.api.sweep.result import Sweep
from permea.api.sweep.task import BAD_INPUT, NOT_CONVERGED, OK, Job
from permea.api.sweep.workers import on_cluster, on_processes
from permea.errors import InputError, NotConverged
from permea.grids.grid import Grid
from permea.io.documents import Document, Overrides, Source, read_document
from permea.io.folders import check_destination
from permea.progress import Progress, silent


def sweep(
    source: Source,
    *,
    table: Any = None,
    files: Files | None = None,
    bootstrap: int | None = None,
    out: str | PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    method: str | None = None,
    cells: Any = None,
    tol: float | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    overrides: Overrides = None,
    progress: Progress = silent,
) -> Sweep:
    """Solve a problem or fit a study for each row of `table`, each of `files`, or `bootstrap` resamples.

    With `out`, the result is saved there, and each outcome is kept in `<out>.members` as it arrives: a
    later call runs only what is missing. `scheduler` is a Dask address, cluster or client. Raises
    NotConverged, which carries the result, unless every member converged.
    """
    start, read = time.monotonic(), read_document(source, overrides)
    document = Document(read.entries, read.folder.resolve(), read.name)
    given = {"method": method, "cells": cells, "tol": tol, "time_limit": time_limit}
    options = {name: value for name, value in given.items() if value is not None}
    check_numbers(tol, time_limit, seed)
    _check_options(document, options, workers, scheduler)
    if out is not None:
        check_destination(Path(out))
    members = members_of(document, table, files, bootstrap)
    grid = None if is_study(document) else _map_grid(document, members, cells)
    job = Job(document, seed, options, grid.cell_centres if grid else None)
    keys = keys_of(job, members)
    with ExitStack() as stack:
        folder = (
            f"{Path(out).resolve()}.members" if out else stack.enter_context(tempfile.TemporaryDirectory())
        )
        journal = Journal(Path(folder))
        resumed = _run_missing(
            job, dict(zip(keys, members, strict=True)), journal, workers, scheduler, progress
        )
        progress("gathering the members", 1.0)
        rows = table_of(members, keys, journal)
        good = [key for key, status in zip(keys, rows["status"], strict=True) if status == OK]
        maps, curves = (maps_of(good, journal), {}) if grid else ({}, curves_of(good, journal))
    counts = Counter(rows["status"])
    if counts[BAD_INPUT] == len(members):
        raise InputError(f"every member has bad input; member {members[0].name}: {rows['cause'][0]}")
    summary = summarise(
        "sweep",
        document,
        seed,
        converged=len(good) == len(members),
        job="solve" if grid else "fit",
        members=len(members),
        counts=counts,
        resumed=sum(key in resumed for key in keys),
        bootstrap=bootstrap is not None,
        options=options,
        seconds=time.monotonic() - start,
    )
    result = Sweep(summary, rows, grid, maps, curves)
    if out is not None:
        result.save(out)
    if not result.converged:
        raise NotConverged(
            f"{len(members) - len(good)} of {len(members)} members fell short; the table gives each cause",
            result,
        )
    return result


def _check_options(
    document: Document, options: Mapping[str, Any], workers: int | None, scheduler: Any
) -> None:
    if options and is_study(document):
        raise InputError(
            f"--{next(iter(options)).replace('_', '-')} is for solves, but {document.name} is a study"
        )
    checked_method("method", options.get("method", "auto"))
    if scheduler == "":
        raise InputError("--scheduler: expected an address, such as tcp://HOST:8786")
    if workers is not None and (scheduler is not None or workers < 1):
        raise InputError("--workers is a positive number of local processes; a scheduler has its own workers")


def _map_grid(document: Document, members: list[Member], cells: Any) -> Grid:
    """The finite-volume grid of the first member that has one."""
    from permea.fv.meshing import mesh_problem
    from permea.io.problem_file import read_problem

    counts, first_error = parse_cells(cells), None
    for member in members:
        try:
            with document.blamed():
                return mesh_problem(read_problem(member.document(document)), counts).grid
        except InputError as error:
            first_error = first_error or error
    raise InputError(f"every member has bad input; member {members[0].name}: {first_error}")


def _run_missing(
    job: Job,
    members: Mapping[str, Member],
    journal: Journal,
    workers: int | None,
    scheduler: Any,
    progress: Progress,
) -> set[str]:
    """Returns the keys that an earlier sweep had finished. A member that failed then is run again."""
    finished = {
        key for key in members if (found := journal.read(key)) and found.status in (OK, NOT_CONVERGED)
    }
    missing = {key: member for key, member in members.items() if key not in finished}
    if missing:
        progress(f"running {len(missing):,} of {len(members):,} members", len(finished) / len(members))
        outcomes = (
            on_processes(job, missing, workers) if scheduler is None else on_cluster(job, missing, scheduler)
        )
        with closing(outcomes):
            for done, (key, outcome) in enumerate(outcomes, start=len(finished) + 1):
                journal.record(key, outcome)
                progress(
                    f"reached {10 * (10 * done // len(members))}%: {done:,} of {len(members):,}",
                    done / len(members),
                )
    return finished

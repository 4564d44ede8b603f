"""Steady flow: `div v = q`, `v = -K grad u`."""

import time
from dataclasses import replace
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from permea.api.result import summarise
from permea.api.solution import Solution
from permea.api.solve_methods import Solver, solve_by
from permea.api.solve_options import FINER, Cells, Options, check_numbers, checked_method, parse_cells
from permea.errors import InputError, NotConverged
from permea.io.checkpoint import CheckpointFile
from permea.io.documents import Overrides, Source, read_document
from permea.io.parameters import parameter_ranges
from permea.io.problem_file import ADDED_TABLES, read_problem
from permea.problem.problem import Problem
from permea.progress import Progress, silent


def solve(
    problem: Source,
    *,
    method: Any = "auto",
    cells: Cells = None,
    tol: float | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    compare: Any = None,
    overrides: Overrides = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
) -> Any:
    """Solve a problem file, or a mapping of the same form. Gives a `Solution`, or for ranges a `Family`.

    `method` and `compare` are names or `Recipe`s; `compare="finer"` repeats a finite-volume solve on twice
    the cells per axis. A recipe given as `method` keeps its state in the file `checkpoint`, and resumes
    from it. Raises InputError, or NotConverged with the result so far.
    """
    start = time.monotonic()
    method = checked_method("method", method)
    compare = None if compare is None else checked_method("compare", compare, FINER)
    check_numbers(tol, time_limit, seed)
    options = Options(parse_cells(cells), tol, seed, start + (time_limit or inf), progress)
    document = read_document(problem, overrides)
    if parameter_ranges(document) and method in ("auto", "pinn"):
        from permea.api.family import solve_family

        if cells is not None or compare is not None:
            raise InputError(f"{document.name}: a family of problems takes neither cells nor compare")
        return solve_family(document, tol=tol, seed=seed, time_limit=time_limit, progress=progress)
    posed = read_problem(document)
    solver: Solver = solve_by
    if document.entries.keys() & set(ADDED_TABLES):
        from permea.api.flow import solver_with_additions

        solver = solver_with_additions(document, posed)
    kept = None if checkpoint is None else CheckpointFile(Path(checkpoint))
    with document.blamed():
        solution = solver(posed, method, replace(options, checkpoint=kept))
        seconds = time.monotonic() - start
        if compare is not None:
            solution = _compared(solution, solver, posed, compare, replace(options, tol=None, deadline=inf))
    solution = replace(
        solution, summary=summarise("solve", document, seed, seconds=seconds, **solution.summary)
    )
    if not solution.converged:
        raise NotConverged(solution.shortfall, solution)
    return solution


def _compared(
    solution: Solution, solver: Solver, problem: Problem, method: Any, options: Options
) -> Solution:
    """With the difference from a second solve. If that cannot be made, the first is kept and says why."""
    start, grid = time.monotonic(), solution.grid
    try:
        if method == FINER:
            if solution.field or solution.cells is None:
                raise InputError("it needs finite volumes on a grid that permea can refine")
            method, options = solution.method, replace(options, cells=tuple(2 * n for n in solution.cells))
        other = solver(problem, method, options)
    except InputError as error:
        notes = [*solution.notes, f"The comparison was not made: {error}."]
        return replace(solution, summary={**solution.summary, "notes": notes})
    difference = solution.pressure - other.pressure_on(grid)
    known = np.isfinite(difference)
    volumes, values = grid.cell_volumes[known], solution.pressure[known]
    variation = volumes @ (values - np.average(values, weights=volumes)) ** 2
    comparison = {
        **{
            key: other.summary[key]
            for key in ("method", "converged", "cells", "min", "max", "boundary_outflow")
        },
        "difference": np.sqrt(volumes @ difference[known] ** 2 / (variation or 1.0)),
        "seconds": time.monotonic() - start,
    }
    if solution.breakthrough is not None:
        from permea.api.flow import curve_differences

        comparison["breakthrough"] = curve_differences(solution, other)
    cell_data = {**solution.cell_data, "difference": difference}
    return replace(solution, summary={**solution.summary, "comparison": comparison}, cell_data=cell_data)

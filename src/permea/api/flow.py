"""Solving a problem that has a k(u), a tracer, or both."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from permea.api.solution import Solution
from permea.api.solve_methods import Solver, volume_solution
from permea.api.solve_options import SCHEMES, Options
from permea.errors import InputError
from permea.fv.meshing import mesh_problem
from permea.fv.solve import solve_cells
from permea.io.documents import Document
from permea.io.flow_tables import read_additions
from permea.kernels.flow.kirchhoff import solve_nonlinear
from permea.kernels.flow.law import Law
from permea.kernels.flow.study import CONCENTRATION
from permea.kernels.flow.tracer import TOLERANCE, Breakthrough, Tracer, breakthrough
from permea.problem.problem import Problem


def solver_with_additions(document: Document, problem: Problem) -> Solver:
    """What takes the place of `solve_by` for a document with `[nonlinear]` or `[tracer]`."""
    k, tracer = read_additions(document, problem)
    if tracer and tracer.until is None:
        raise InputError(f"{document.name}: tracer.until: this entry is required: the time at which to stop")
    return partial(_solve, k, tracer)


def curve_differences(first: Solution, second: Solution) -> dict[str, float]:
    """The greatest difference between two solves' breakthrough curves, at each outlet that both have."""
    ours, theirs = first.breakthrough, second.breakthrough
    if ours is None or theirs is None:
        return {}
    shared = ours.columns.intersection(theirs.columns).drop("time")
    return {name: abs(np.interp(ours.time, theirs.time, theirs[name]) - ours[name]).max() for name in shared}


def _solve(k: Law | None, tracer: Tracer | None, problem: Problem, method: Any, options: Options) -> Solution:
    method = "fv" if method == "auto" else method
    if method not in SCHEMES:
        raise InputError(f"method: a network takes no [{'nonlinear' if k else 'tracer'}]; use the method fv")
    options.progress("Making the grid", 0.0)
    meshed = mesh_problem(problem, options.cells)
    if k:
        found = solve_nonlinear(meshed, k, method, options.progress)
    else:
        found = solve_cells(meshed, method, options.progress)
    solution = volume_solution(problem, meshed, method, found)
    if k:
        solution = replace(solution, cell_data={**solution.cell_data, "k": k(found.pressure, {})})
    if tracer and found.converged:
        return _with_curves(
            solution, breakthrough(tracer, problem, meshed, found.face_flux, options.progress)
        )
    return solution


def _with_curves(solution: Solution, found: Breakthrough) -> Solution:
    import pandas as pd

    steps = len(found.times) - 1
    summary = {
        **solution.summary,
        "tracer": {
            "outlets": list(found.curves),
            "steps": steps,
            "step_error": found.error,
            "mass_imbalance": found.imbalance,
            "min": found.lowest,
        },
        "notes": [
            *solution.notes,
            f"The tracer took {steps} time steps, whose error is about {found.error:.1e} of the area "
            f"under a curve. Its mass balances to {found.imbalance:.1e}, and its least concentration is "
            f"{found.lowest:.3g}.",
        ],
    }
    if not found.converged:
        shortfall = f"the tracer's steps miss their tolerance of {TOLERANCE:g}; try fewer cells"
        summary |= {"converged": False, "shortfall": shortfall}
    curves = {f"{CONCENTRATION}_{name}": curve for name, curve in found.curves.items()}
    return replace(
        solution,
        summary=summary,
        cell_data={**solution.cell_data, CONCENTRATION: found.final},
        breakthrough=pd.DataFrame({"time": found.times, **curves}),
    )

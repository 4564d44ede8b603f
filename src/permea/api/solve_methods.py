"""One solve by one method. The summary of each result holds only its findings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from permea.api.solution import Solution
from permea.api.solve_options import SCHEMES, Options
from permea.errors import InputError
from permea.fv.meshing import MeshedProblem, cell_counts, mesh_problem
from permea.fv.meshing_domain import default_cells, fitted_grid
from permea.problem.domain import Meshed
from permea.problem.permeability import Cells
from permea.problem.problem import Problem

Solver = Callable[[Problem, Any, Options], Solution]
_LEAST_DRAWN = {2: 128, 3: 32}  # cells along an axis, for a network on cell data


def solve_by(problem: Problem, method: Any, options: Options) -> Solution:
    if method == "auto":
        on_a_grid = isinstance(problem.domain, Meshed) or any(isinstance(law, Cells) for law in problem.laws)
        method = "fv" if on_a_grid or problem.wells else "pinn"
    return (_by_volumes if method in SCHEMES else _by_network)(problem, method, options)


def _by_volumes(problem: Problem, method: str, options: Options) -> Solution:
    from permea.fv.solve import solve_cells

    options.progress("Making the grid", 0.0)
    meshed = mesh_problem(problem, options.cells)
    return volume_solution(problem, meshed, method, solve_cells(meshed, method, options.progress))


def volume_solution(problem: Problem, meshed: MeshedProblem, method: str, found: Any) -> Solution:
    """From a `CellSolution` of the meshed problem."""
    low, high = found.pressure.min(), found.pressure.max()
    notes = [*meshed.notes, *found.notes]
    findings = {
        "converged": found.converged,
        "shortfall": "" if found.converged else notes.pop().rstrip("."),
        "method": method,
        "scheme": found.scheme,
        "cells": meshed.cells,
        "cell_count": meshed.grid.cell_count,
        **{"min": low, "max": high, "raw_min": low, "raw_max": high},
        "error_estimate": None,
        "boundary_outflow": {
            name: found.boundary_outflow[name]
            for name in problem.reported_boundaries
            if name in found.boundary_outflow
        },
        "mass_imbalance": found.mass_imbalance,
        "notes": notes,
    }
    cell_data = _cell_data(found.pressure, found.cell_flux, found.imbalance, meshed.tensors)
    return Solution(findings, meshed.grid, cell_data, face_flux=found.face_flux)


def _by_network(problem: Problem, method: Any, options: Options) -> Solution:
    from threadpoolctl import threadpool_limits

    from permea.pinn.solve import solve_network

    if problem.wells or isinstance(problem.domain, Meshed):
        raise InputError("method: a network takes no wells, meshes or grids; use the method fv")
    recipe = None
    if method != "pinn":
        from permea.pinn.recipes.presets import RECIPES

        recipe = RECIPES[method] if isinstance(method, str) else method
    cells = cell_counts(problem, options.cells) or _drawn_cells(problem)
    drawn, grid, _ = fitted_grid(problem, cells)
    centres = grid.cell_centres
    tensors = drawn.tensor_at(centres)
    with threadpool_limits(1, "blas"):
        found = solve_network(
            problem,
            recipe,
            tolerance=options.tol,
            seed=options.seed,
            deadline=options.deadline,
            progress=options.progress,
            checkpoint=options.checkpoint,
        )
    field = found.field
    holders = field.locate(centres)
    raw = field.raw_pressure(centres, holders)
    pressure = raw.clip(*field.limits)
    findings = {
        "converged": not found.shortfall,
        "shortfall": found.shortfall,
        "method": recipe.name if recipe else "pinn",
        "network": field.network.describe(),
        "cells": cells,
        "cell_count": grid.cell_count,
        **{"min": np.nanmin(pressure), "max": np.nanmax(pressure)},
        **{"raw_min": np.nanmin(raw), "raw_max": np.nanmax(raw), "bounds": field.limits},
        "tol": found.tolerance,
        "error_estimate": found.error,
        "flow_error_estimate": found.flow_error,
        "boundary_outflow": found.boundary_outflow,
        "mass_imbalance": found.mass_imbalance,
        "notes": found.notes,
    }
    cell_data = _cell_data(pressure, field.flux.in_cells(holders, centres), found.residuals[holders], tensors)
    return Solution(findings, grid, cell_data, field=field)


def _drawn_cells(problem: Problem) -> tuple[int, ...]:
    least = _LEAST_DRAWN[problem.dimension]
    return tuple(count * -(-least // count) for count in default_cells(problem))


def _cell_data(
    pressure: np.ndarray, flux: np.ndarray, residual: np.ndarray, tensors: np.ndarray
) -> dict[str, np.ndarray]:
    return {
        "pressure": pressure,
        "flux": flux,
        "residual": residual,
        "permeability": tensors.astype(np.float32),
    }

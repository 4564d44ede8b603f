"""Solve a sampled problem with a named scheme, or with the one that suits it."""

from dataclasses import replace

import numpy as np

from permea.errors import InputError, unknown_name
from permea.fv.cell_problem import CellProblem, CellSolution
from permea.fv.compartments import Compartments, seal
from permea.fv.consistent import consistent_flow
from permea.fv.flux_operator import Flow
from permea.fv.halves import Halves
from permea.fv.limiter import Bounds, limit
from permea.fv.linear import BALANCE_TOLERANCE, Solver, total_flow
from permea.fv.mfd import mfd
from permea.fv.mpfa import mpfa
from permea.fv.ntpfa import ntpfa
from permea.fv.tpfa import ORTHOGONALITY_TOLERANCE, has_outflow, is_oblique, skewness, tpfa
from permea.grids.grid import sum_by
from permea.progress import Progress, silent

METHODS = ("fv", "tpfa", "mpfa", "mfd", "ntpfa")
_LINEAR_SCHEMES = {"tpfa": tpfa, "mpfa": mpfa, "mfd": mfd}


def solve_cells(problem: CellProblem, method: str = "fv", progress: Progress = silent) -> CellSolution:
    """Solve by one of `METHODS`. A solve that fails to converge is returned, marked as such."""
    if method not in METHODS:
        raise InputError(unknown_name("finite-volume method", method, METHODS))
    try:
        return _solve(problem, method, progress)
    except np.linalg.LinAlgError:
        raise InputError(
            f"domain: a cell is too flat or too stretched for {method} to compute on; check the coordinates"
        ) from None


def _solve(problem: CellProblem, method: str, progress: Progress) -> CellSolution:
    progress("Assembling", 0.0)
    sealed, halves = seal(problem)
    compartments = Compartments.of(sealed)
    posed, notes = compartments.pose(sealed)
    bounds = Bounds.of(sealed, compartments)
    strengths = sum_by(halves.cells, halves.transmissibilities, posed.grid.cell_count)

    progress("Solving", 0.2)
    scheme = "tpfa" if method in ("fv", "tpfa") and _suits_tpfa(method, posed, halves) else method
    solver = Solver(
        posed.grid, compartments.anchors(strengths), scheme != "tpfa" and is_oblique(posed, halves)
    )
    if scheme == "fv":
        scheme, flow = consistent_flow(posed, halves, solver)
        flow = limit(flow, tpfa(posed, halves), bounds, solver, progress)
    elif scheme == "ntpfa":
        flow = ntpfa(posed, halves, bounds, solver, progress)
    else:
        flow = solver.solve(_LINEAR_SCHEMES[scheme](posed, halves))
    pressure = flow.pressure
    if method != "fv" and (excess := abs(bounds.excess(pressure))).any():
        notes += (
            f"{np.count_nonzero(excess)} cells break the maximum principle, by up to {excess.max():.2g}. "
            "The method fv keeps to it.",
        )
    flow = replace(
        flow, pressure=compartments.restore(pressure, posed.grid.cell_volumes), notes=notes + flow.notes
    )
    return _checked_solution(posed, halves, flow, scheme, problem.grid.face_count)


def _suits_tpfa(method: str, problem: CellProblem, halves: Halves) -> bool:
    skew = skewness(problem, halves)
    if skew > ORTHOGONALITY_TOLERANCE and method == "tpfa":
        raise InputError(
            f"method: tpfa needs a K-orthogonal grid, but here two-point fluxes miss up to "
            f"{100 * skew:.3g}% of K times a face's normal, an error that refinement does not remove. "
            "Use fv, mfd or mpfa"
        )
    return skew <= ORTHOGONALITY_TOLERANCE


def _checked_solution(
    problem: CellProblem, halves: Halves, flow: Flow, scheme: str, faces: int
) -> CellSolution:
    """Measure the balance afresh, from the fluxes that the user gets. `faces` were there before sealing."""
    grid = problem.grid
    flux = np.where(has_outflow(problem), problem.face_values, flow.flux)
    imbalance = sum_by(halves.cells, halves.signs * flux[halves.faces], grid.cell_count) - problem.sources
    worst = max(abs(imbalance).max(), abs(imbalance.sum()))
    relative = float(worst / (total_flow(grid, problem.sources, flux) or worst or 1.0))
    converged = flow.converged and relative <= BALANCE_TOLERANCE
    failure = f"The {scheme} solve did not converge; its cells balance to {relative:.1e} of the total flow."
    return CellSolution(
        pressure=flow.pressure,
        face_flux=flux[:faces],
        cell_flux=halves.cell_vectors(flux),
        imbalance=imbalance,
        scheme=scheme,
        converged=converged,
        boundary_outflow={name: float(flux[group].sum()) for name, group in grid.boundaries.items()},
        mass_imbalance=relative,
        notes=flow.notes if converged else (*flow.notes, failure),
    )

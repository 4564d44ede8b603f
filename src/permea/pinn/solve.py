"""Solve by network: train it, bound it, measure its error and add a conservative flux."""

import time
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from permea.pinn.bounds import pressure_limits
from permea.pinn.elements.bracket import Bracket
from permea.pinn.elements.features import FeatureMesh
from permea.pinn.flow_field import FlowField
from permea.pinn.network import Checkpoint, Trained
from permea.pinn.referee import FLOW_GAP, Referee
from permea.pinn.rounding import rounded
from permea.pinn.tolerance import SMOOTH, default_tolerance
from permea.problem.discs import with_discs_as_regions
from permea.problem.domain import Circle
from permea.problem.problem import Problem
from permea.progress import Progress

if TYPE_CHECKING:
    from permea.pinn.recipes.presets import Recipe

_MARGIN = 0.8  # of the tolerance: what training aims for
_BALANCE = 1e-6
_FEW_CELLS = 800
_ROUND_OFF = 1e-9  # a doubt below this is no fault of the data


@dataclass(frozen=True, eq=False)
class NetworkSolution:
    field: FlowField
    tolerance: float | None
    error: float
    flow_error: float  # about the relative error of a flow rate, at worst
    boundary_outflow: dict[str, float]
    mass_imbalance: float
    residuals: np.ndarray  # of Darcy's law, in each cell of the flux's mesh
    notes: tuple[str, ...]
    shortfall: str  # why it cannot be vouched for; empty if it can


def solve_network(
    problem: Problem,
    recipe: "Recipe | None",
    *,
    tolerance: float | None,
    seed: int,
    deadline: float,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
) -> NetworkSolution:
    """Without a recipe, by our own network. A recipe is run unaltered, and held only to a given tolerance."""
    progress("Surveying the problem", 0.0)
    aim = tolerance or default_tolerance(problem)
    shape_error = shape_flow_error = 0.0
    if recipe is None:
        meshable = with_discs_as_regions(problem)
        start, tolerance = partial(Referee, meshable, aim, deadline, progress), aim
        referee = start(0 if meshable.discs else 1)
        referee.sharpen(_MARGIN * aim, FLOW_GAP)
        if meshable.discs:
            referee, shape_error, shape_flow_error = rounded(referee, start, _MARGIN * aim, deadline)
        limits = pressure_limits(problem)
        trained = _train(referee, aim, seed, deadline, progress)
    else:
        from permea.pinn.recipes.training import train

        referee, limits = Referee(problem, aim), (-np.inf, np.inf)
        trained = train(
            problem, recipe, seed=seed, deadline=deadline, progress=progress, checkpoint=checkpoint
        )
        referee.sharpen(np.inf, FLOW_GAP)
    late = time.monotonic() > deadline
    progress("Measuring the error", 0.9)
    network = trained.network
    if isinstance(network, FeatureMesh):
        bracket, error = referee.bracket, max(referee.own_error, shape_error)
        # Where all is smooth the gap overstates this error, and a finer solve measures it cheaply.
        cheap = len(bracket.sampled.mesh) < _FEW_CELLS and default_tolerance(problem) == SMOOTH
        if cheap and problem.dimension == 2 and referee.sharpen(bracket.gap / 4):
            error = referee.error_of(network.pressure)
    else:
        error = referee.error_of(lambda points: network.pressure(points).clip(*limits))
        bracket = referee.bracket
    flow_error = max(referee.flow_error, bracket.energy_gap, referee.neck_error, shape_flow_error)
    return NetworkSolution(
        FlowField(network, limits, bracket.flux(), trained.history),
        tolerance,
        error,
        flow_error,
        {name: bracket.outflow_through(name) for name in problem.reported_boundaries},
        bracket.imbalance,
        bracket.darcy_residuals(None if isinstance(network, FeatureMesh) else network.pressure),
        (*trained.notes, *_cautions(referee, bracket)),
        _pressure_shortfall(referee, trained, error, tolerance, late)
        or _flux_shortfall(bracket, flow_error, tolerance),
    )


def _train(referee: Referee, tolerance: float, seed: int, deadline: float, progress: Progress) -> Trained:
    """Gaussian units where the solution is smooth enough for them, and otherwise the feature mesh."""
    notes: tuple[str, ...] = ()
    if default_tolerance(referee.problem) == SMOOTH and referee.own_error <= _MARGIN * tolerance:
        from permea.pinn.gaussian.training import train

        trained = train(referee, _MARGIN * tolerance, seed, deadline, progress)
        if trained.finished:
            return trained
        notes = trained.notes
    return Trained(FeatureMesh(referee.bracket.pressure()), np.array(referee.history), True, notes)


def _cautions(referee: Referee, bracket: Bracket) -> list[str]:
    zones = bracket.sampled.mesh.zones
    cautions = [
        f"{region.key} has no effect: it is outside the domain, or under later regions."
        for zone, region in enumerate(referee.problem.regions, start=1)
        if region.key
        and zone not in zones
        and not isinstance(region.shape, Circle)  # a ball has no cells of its own
    ]
    if bracket.has_pressure_jump:
        cautions.append(
            "The given pressure jumps along the boundary. The true flow across the jump is infinite, so the "
            "outflows of the sides that meet there depend on the mesh."
        )
    if referee.misfit * bracket.sway > 10 * _BALANCE:
        cautions.append(
            f"The flux's mesh follows the source only to {referee.misfit:.0e} of its total in one cell; "
            "a control volume that cuts such a cell balances no better."
        )
    return cautions


def _pressure_shortfall(
    referee: Referee, trained: Trained, error: float, tolerance: float | None, late: bool
) -> str:
    if not trained.finished:
        return trained.notes[-1].rstrip(".")
    if late:
        return f"the time limit was reached before the checks ended, with an estimated error of {error:.1e}"
    if tolerance is not None and not error <= tolerance:
        if referee.neck_error > tolerance:
            return (
                f"a circle touches a boundary or another region, or nearly, and the flow depends on a neck "
                f"too narrow to mesh; the estimated error is {error:.1e}. Let them overlap, or widen the neck"
            )
        if referee.doubt > max(tolerance, _ROUND_OFF):
            return (
                f"K, the source or an outflow is too narrow or too rough to follow; the estimated error "
                f"is {error:.1e}. If it is a layer or lens of K, give it a [[region]] of its own"
            )
        return f"the estimated error, {error:.1e}, is above the tolerance of {tolerance:g}"
    return ""


def _flux_shortfall(bracket: Bracket, flow_error: float, tolerance: float | None) -> str:
    """Of the flux that is returned, which may be coarser than the referee's last."""
    if tolerance and flow_error > max(10 * FLOW_GAP, tolerance) and not bracket.has_pressure_jump:
        return f"the pressure meets the tolerance, but flow rates may be off by {100 * flow_error:.2g}%"
    if not bracket.imbalance <= _BALANCE:
        return f"the flux balances only to {bracket.imbalance:.1e} of the total flow"
    return ""

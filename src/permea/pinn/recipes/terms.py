"""The terms of a recipe's loss: for each, its points and what the networks should do there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from permea.errors import InputError
from permea.pinn.recipes import points as placing
from permea.pinn.recipes.presets import Recipe
from permea.pinn.recipes.units import Units
from permea.problem.problem import Problem

Kind = Literal["equation", "pressure", "outflow", "interface"]


@dataclass(frozen=True, eq=False)
class Term:
    """Arrays have a row for each point, and are in the training's units."""

    kind: Kind
    owners: np.ndarray  # (n, networks): one network, or the two that meet
    points: np.ndarray
    vectors: np.ndarray  # (n, m, dimension): K's Cholesky columns then div K, or K n for each owner
    targets: np.ndarray
    share: float  # the weight of each point's squared residual


def loss_terms(problem: Problem, recipe: Recipe, units: Units, seed: int) -> list[Term]:
    """The terms of a recipe that is settled for this problem."""
    inside = placing.interior(problem, recipe.sampler, recipe.interior_points, seed)
    terms = [_equation(problem, inside, units), *_boundary(problem, recipe, units)]
    meeting = placing.interfaces(problem, recipe.interface_points)
    if count := len(meeting.points):
        sides = [_beside(problem, meeting, sign, units) for sign in (-1, 1)]
        owners, conormals = (np.stack(part, axis=1) for part in zip(*sides, strict=True))
        points = (meeting.points - units.origin) / units.length
        terms.append(
            Term("interface", owners, points, conormals, np.zeros(count), recipe.interface_weight / count)
        )
    needed = np.concatenate([term.owners.ravel() for term in terms])
    if len(missed := np.setdiff1d(needed, terms[0].owners)):
        zone = int(np.argmax(placing.network_of_zone(problem) == missed[0]))
        key = problem.regions[zone - 1].key if zone else "permeability"
        raise InputError(
            f"{key}: no training point lies in its zone; raise recipe.interior_points, or use pinn"
        )
    return terms


def _equation(problem: Problem, points: np.ndarray, units: Units) -> Term:
    zones, step = problem.zone_at(points), placing.nudge(problem)
    divergence = np.zeros_like(points)
    for axis, shift in enumerate(step * np.eye(problem.dimension)):
        change = problem.tensor_at(points + shift, zones) - problem.tensor_at(points - shift, zones)
        divergence += change[:, axis] / (2 * step) * units.length / units.permeability
    columns = np.linalg.cholesky(problem.tensor_at(points, zones) / units.permeability).swapaxes(1, 2)
    return Term(
        "equation",
        placing.network_of_zone(problem)[zones, None],
        (points - units.origin) / units.length,
        np.concatenate([columns, divergence[:, None]], axis=1),
        problem.source(points) * units.length / units.flux,
        1 / max(len(points), 1),
    )


def _boundary(problem: Problem, recipe: Recipe, units: Units) -> Iterator[Term]:
    rows: dict[Kind, list[tuple[np.ndarray, ...]]] = {}
    count = 0
    for side, facing in placing.boundary(problem, recipe.boundary_points):
        entry = problem.condition_on(side.names)
        kind: Kind = entry.kind if entry else "outflow"
        values = entry.value(facing.points) if entry else np.zeros(len(facing.points))
        targets = (
            values / units.flux if kind == "outflow" else (values - (units.datum or 0.0)) / units.pressure
        )
        owners, conormals = _beside(problem, facing, -1, units)
        points = (facing.points - units.origin) / units.length
        rows.setdefault(kind, []).append((owners[:, None], points, conormals[:, None], targets))
        count += len(points)
    for kind, sides in rows.items():
        owners, points, conormals, targets = map(np.concatenate, zip(*sides, strict=True))
        yield Term(kind, owners, points, conormals, targets, recipe.boundary_weight / count)


def _beside(
    problem: Problem, facing: placing.Facing, sign: int, units: Units
) -> tuple[np.ndarray, np.ndarray]:
    """The network, and K n, just ahead of a surface or just behind it."""
    points = facing.points + sign * placing.nudge(problem) * facing.normals
    zones = problem.zone_at(points)
    conormals = np.einsum("nij,nj->ni", problem.tensor_at(points, zones), facing.normals)
    return placing.network_of_zone(problem)[zones], conormals / units.permeability

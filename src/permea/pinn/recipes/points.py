"""Where a recipe trains: inside the domain, along its boundary, and on both sides of its interfaces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from permea.errors import InputError
from permea.pinn.recipes.samplers import hammersley
from permea.problem.domain import Box, Circle, Polygon, Side
from permea.problem.problem import Problem

NUDGE = 1e-6  # of the domain's size: a step off a boundary or an interface, and that of differences of K
_PILOT = 20_000  # points that measure how much of the regions' outlines is interface
_MAX_DRAWN = 4_000_000


@dataclass(frozen=True, eq=False)
class Facing:
    """Points on a surface, with its unit normal."""

    points: np.ndarray
    normals: np.ndarray


def network_of_zone(problem: Problem) -> np.ndarray:
    """Zones that have the same law share a network, as the paper's opposite quadrants do."""
    texts = [(type(law), [field.definition for field in law.fields]) for law in problem.laws]
    return np.unique([texts.index(text) for text in texts], return_inverse=True)[1]


def nudge(problem: Problem) -> float:
    return float(NUDGE * np.ptp(problem.domain.bounds, axis=1).min())


def interior(problem: Problem, sampler: Callable[..., np.ndarray], count: int, seed: int) -> np.ndarray:
    """About `count` points, each at least a nudge inside its zone."""
    domain, dimension = problem.domain, problem.dimension
    assert isinstance(domain, Box | Polygon)
    low, high = domain.bounds.T
    filled = domain.outline.area / np.prod(high - low) if isinstance(domain, Polygon) else 1.0
    drawn = min(round(count / filled), _MAX_DRAWN)
    unit = np.asarray(sampler(drawn, dimension, np.random.default_rng(seed)), dtype=float)
    if unit.shape != (drawn, dimension) or not ((unit >= 0) & (unit <= 1)).all():
        raise InputError(
            f"recipe.sampler: must return an array of shape ({drawn}, {dimension}) within [0, 1]"
        )
    points = low + unit * (high - low)
    kept, zones = np.ones(drawn, dtype=bool), problem.zone_at(points)
    for step in nudge(problem) * np.concatenate([np.eye(dimension), -np.eye(dimension)]):
        kept &= domain.contains(points + step) & (problem.zone_at(points + step) == zones)
    return np.asarray(points[kept])


def boundary(problem: Problem, count: int) -> Iterator[tuple[Side, Facing]]:
    """Evenly spaced points on each side, about `count` in all."""
    assert isinstance(problem.domain, Box | Polygon)
    density = count / sum(map(_measure, problem.domain.sides))
    for side in problem.domain.sides:
        yield side, _on_side(side, density)


def interfaces(problem: Problem, count: int) -> Facing:
    """About `count` evenly spaced points where one network's zone meets another's."""
    shapes = [_within(problem, number) for number in range(len(problem.regions))]
    total = sum(_perimeter(shape) for shape in shapes)
    if not total:
        return Facing(*np.empty((2, 0, problem.dimension)))
    found = len(_interfaces(problem, shapes, _PILOT / total).points)
    return _interfaces(problem, shapes, min(count * _PILOT / max(found, 1), _MAX_DRAWN) / total)


def _interfaces(problem: Problem, shapes: list[Box | Polygon | Circle], density: float) -> Facing:
    """Each piece of interface is taken from the outline of the later of the two regions."""
    assert isinstance(problem.domain, Box | Polygon)
    networks, pieces = network_of_zone(problem), []
    for zone, shape in enumerate(shapes, start=1):
        outline = (
            [_on_circle(shape, density)]
            if isinstance(shape, Circle)
            else [_on_side(side, density) for side in shape.sides]
        )
        points, normals = np.concatenate([[piece.points, piece.normals] for piece in outline], axis=1)
        inner, outer = points - nudge(problem) * normals, points + nudge(problem) * normals
        beyond = problem.zone_at(outer)
        kept = (problem.zone_at(inner) == zone) & (beyond < zone) & (networks[beyond] != networks[zone])
        kept &= problem.domain.contains(inner) & problem.domain.contains(outer)
        pieces.append([points[kept], normals[kept]])
    return Facing(*np.concatenate(pieces, axis=1))


def _within(problem: Problem, number: int) -> Box | Polygon | Circle:
    """A region's shape; a box is cut to the domain's extent."""
    region = problem.regions[number]
    if isinstance(region.shape, Box):
        return Box(region.shape.bounds.clip(*problem.domain.bounds.T[:, :, None]))
    if problem.dimension == 3 or not isinstance(region.shape, Polygon | Circle):
        raise InputError(f"{region.key}: in 3D the published recipes take only box regions; use pinn or fv")
    return region.shape


def _perimeter(shape: Box | Polygon | Circle) -> float:
    return 2 * np.pi * shape.radius if isinstance(shape, Circle) else sum(map(_measure, shape.sides))


def _measure(side: Side) -> float:
    extent = side.end - side.start
    return float(np.hypot(*extent) if len(extent) == 2 else np.prod(extent[side.normal == 0]))


def _on_side(side: Side, density: float) -> Facing:
    count = max(2, round(density * _measure(side)))
    if len(side.normal) == 2:
        shares = (np.arange(count)[:, None] + 0.5) / count
    else:
        shares = np.zeros((count, 3))
        shares[:, side.normal == 0] = hammersley(count, 2, np.random.default_rng(0))
    return Facing(side.start + shares * (side.end - side.start), np.tile(side.normal, (count, 1)))


def _on_circle(circle: Circle, density: float) -> Facing:
    angles = np.linspace(0, 2 * np.pi, max(8, round(density * _perimeter(circle))), endpoint=False)
    normals = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return Facing(circle.centre + circle.radius * normals, normals)

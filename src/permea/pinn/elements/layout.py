"""The first mesh of a problem: coarse, with every known jump of K or of the data along its faces."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from permea.errors import InputError
from permea.pinn.elements.circles import Necks, polygons_for
from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.resolution import check_widths, resolution
from permea.problem.breaks import Breaks, breaks
from permea.problem.domain import Box, Circle, Polygon, Shape
from permea.problem.layers import graded, jumps
from permea.problem.permeability import Cells
from permea.problem.problem import Problem

MAX_BOXES = {2: 70_000, 3: 6_000}  # that cell data and regions may cut a box into
_MAX_GRADED = {2: 200, 3: 40}  # ticks along an axis
_DIVISIONS = {2: 4, 3: 2}  # of the shortest axis
_MAX_DIVISIONS = {2: 64, 3: 8}


class Layout(NamedTuple):
    problem: Problem  # with polygons in place of the circles in its plan
    mesh: Mesh
    necks: Necks


def lay_out(problem: Problem, tolerance: float, doublings: int) -> Layout:
    """`tolerance` decides how many sides circles get, before any `doublings`."""
    bounds = problem.domain.bounds
    shapes = [region.shape for region in problem.regions]
    found = breaks(problem.fields, bounds)
    boxes = [shape for shape in shapes if isinstance(shape, Box)]
    planes = [_planes(problem, found, axis) for axis in range(problem.dimension)]
    ticks = [
        _ticks(np.concatenate([at, *(box.bounds[axis] for box in boxes)]), bounds, axis)
        for axis, at in enumerate(planes)
    ]
    if (count := prod(len(axis) - 1 for axis in ticks)) > MAX_BOXES[problem.dimension]:
        raise InputError(
            f"method: a network takes at most {MAX_BOXES[problem.dimension]:,} cells "
            f"in {problem.dimension}D, and this problem has {count:,}; use the method fv"
        )
    lines = [_closed(shape.outer) for shape in shapes if isinstance(shape, Polygon)] + list(found.lines)
    straight = _across(planes, bounds[:2]) + [_closed(box.corners) for box in boxes]
    discs = problem.discs
    drawn = (Circle(centre, radius) for centre, radius in found.circles)
    circles = discs + [circle for circle in drawn if not any(_alike(circle, disc) for disc in discs)]
    polygons, necks = polygons_for(problem, circles, lines + straight + _rims(problem), tolerance, doublings)
    lines += [_closed(polygon.outer) for polygon in polygons]
    on_a_lattice = isinstance(problem.domain, Box) and not lines
    if not on_a_lattice:
        check_widths(problem)
    stand_ins: dict[Shape, Shape] = dict(zip(discs, polygons, strict=False))
    regions = (replace(region, shape=stand_ins.get(region.shape, region.shape)) for region in problem.regions)
    problem = replace(problem, regions=tuple(regions))
    if on_a_lattice:
        for axis in range(problem.dimension):
            ticks[axis] = graded(problem, axis, ticks[axis], _MAX_GRADED[problem.dimension])
        nodes, cells = _extruded(ticks[0][:, None], np.array(list(pairwise(range(len(ticks[0]))))), ticks[1])
    else:
        nodes, cells = _plan(problem, lines + straight)
    if problem.dimension == 3:
        nodes, cells = _extruded(nodes, cells, ticks[2])
    return Layout(problem, Mesh(nodes, cells, problem.zone_at(nodes[cells].mean(axis=1))), necks)


def _alike(fitted: Circle, exact: Circle) -> bool:
    return bool(
        abs(fitted.centre - exact.centre).max() + abs(fitted.radius - exact.radius) < 1e-6 * exact.radius
    )


def _ticks(cuts: np.ndarray, bounds: np.ndarray, axis: int) -> np.ndarray:
    """The cuts that lie inside, and more between those that are far apart."""
    extents, (low, high) = np.ptp(bounds, axis=1), bounds[axis]
    cuts = np.concatenate([[low], _apart(cuts, bounds[axis]), [high]])
    step = max(extents.min() / _DIVISIONS[len(bounds)], extents[axis] / _MAX_DIVISIONS[len(bounds)])
    parts = [np.linspace(a, b, max(round((b - a) / step), 1), endpoint=False) for a, b in pairwise(cuts)]
    return np.concatenate([*parts, [high]])


def _apart(cuts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """In order, without those that are outside or differ only by round-off."""
    margin = 1e-8 * np.ptp(ends)
    cuts = np.sort(cuts[(cuts > ends[0] + margin) & (cuts < ends[1] - margin)])
    return cuts[np.diff(cuts, prepend=ends[0]) > margin]


def _planes(problem: Problem, found: Breaks, axis: int) -> np.ndarray:
    """Where formulas and cell data cut the whole domain across an axis."""
    low, high = problem.domain.bounds[axis]
    of_cells = (np.linspace(low, high, law.shape[axis] + 1) for law in problem.laws if isinstance(law, Cells))
    return np.concatenate([found.planes[axis], jumps(problem, axis), *of_cells])


def _across(planes: Sequence[np.ndarray], bounds: np.ndarray) -> list[np.ndarray]:
    """The lines in which those planes cross the plan."""
    return [
        np.where(np.arange(2) == axis, at, bounds.T)
        for axis in range(2)
        for at in _apart(planes[axis], bounds[axis])
    ]


def _rims(problem: Problem) -> list[np.ndarray]:
    domain = problem.domain
    assert isinstance(domain, Box | Polygon)
    return list(map(_closed, [domain.corners] if isinstance(domain, Box) else [domain.outer, *domain.holes]))


def _closed(ring: np.ndarray) -> np.ndarray:
    return np.vstack([ring, ring[:1]])


def _plan(problem: Problem, lines: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    import shapely

    from permea.grids.triangulate import triangulate

    assert isinstance(problem.domain, Box | Polygon)
    outline, interfaces = problem.domain.outline, [shapely.LineString(line) for line in lines]
    size = np.sqrt(outline.area) / _DIVISIONS[problem.dimension]
    nodes, cells = triangulate(outline, interfaces, size, resolution(problem))
    return nodes, np.sort(cells, axis=1).astype(np.int64)


def _extruded(nodes: np.ndarray, cells: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stack a mesh along a new axis. Cutting each prism by the order of its nodes makes neighbours agree."""
    count = len(nodes)
    stacked = np.column_stack([np.tile(nodes, (len(levels), 1)), levels.repeat(count)])
    layer = np.vstack([np.hstack([cells[:, i:], cells[:, : i + 1] + count]) for i in range(cells.shape[1])])
    layers = layer + count * np.arange(len(levels) - 1)[:, None, None]
    return stacked, layers.reshape(-1, layer.shape[1])

"""Checks that the cells can represent each region: a cell belongs to the region that holds its centre."""

from dataclasses import replace

import numpy as np

from permea.errors import InputError
from permea.grids.grid import OUTSIDE, Grid
from permea.grids.locate import locate
from permea.problem.domain import Box, Circle, Group, Meshed, Polygon, Shape
from permea.problem.problem import Problem

_SAMPLES, _LEAST_SAMPLES = 100_000, 200  # in all, and for each region
# The share of a region that lies in its own cells. A slab one cell thick, at an angle, has about 0.75.
_LEAST_SHARE, _FAIR_SHARE = 0.7, 0.9


def check_regions(problem: Problem, grid: Grid) -> tuple[str, ...]:
    """Refuse a region that slips between the cells' centres, and note one that they follow badly."""
    regions = tuple(region for region in problem.regions if not isinstance(region.shape, Group))
    if all(isinstance(region.shape, Box) for region in regions) and not isinstance(problem.domain, Meshed):
        return ()  # the grid's lines follow them
    if not regions:
        return ()
    problem = replace(problem, regions=regions)
    bounds = np.stack([grid.nodes.min(axis=0), grid.nodes.max(axis=0)], axis=1)
    count = max(_SAMPLES // len(regions), _LEAST_SAMPLES)
    points = np.stack([_points_in(region.shape, bounds, count) for region in regions])
    flat = points.reshape(-1, grid.dimension)
    holders, zones = (found.reshape(-1, count) for found in (locate(grid, flat), problem.zone_at(flat)))
    cell_zones, notes = problem.zone_at(grid.cell_centres), []
    for zone, region in enumerate(regions, start=1):
        cells = holders[zone - 1, (holders[zone - 1] != OUTSIDE) & (zones[zone - 1] == zone)]
        if not len(cells):
            if zone not in cell_zones:
                notes.append(f"{region.key} holds no cell: it is outside the domain, or under later regions.")
            continue
        share = np.mean(cell_zones[cells] == zone)
        if share < _LEAST_SHARE:
            raise InputError(
                f"{region.key}: is too narrow for the cells: only {share:.0%} of it lies in cells whose "
                "centre it holds. Use finer cells, or a mesh that follows it"
            )
        if share < _FAIR_SHARE:
            notes.append(
                f"The cells follow {region.key} only roughly: {1 - share:.0%} of it is in other cells."
            )
    return tuple(notes)


def _points_in(shape: Shape, bounds: np.ndarray, count: int) -> np.ndarray:
    """Points spread evenly over the part of a shape that is within `bounds`; NaN fills up the rest."""
    assert not isinstance(shape, Group)
    random = np.random.default_rng(0)
    low, high = bounds.T.copy()
    if isinstance(shape, Box):
        low, high = np.maximum(low, shape.bounds[:, 0]), np.minimum(high, shape.bounds[:, 1])
    elif isinstance(shape, Circle):
        axes = slice(len(shape.centre))
        low[axes] = np.maximum(low[axes], shape.centre - shape.radius)
        high[axes] = np.minimum(high[axes], shape.centre + shape.radius)
    points = low + (high - low) * random.random((count, len(low)))
    if isinstance(shape, Polygon):
        points[:, :2] = _points_in_polygon(shape, Box(bounds), count, random)
    return np.where(shape.contains(points)[:, None] & (low < high).all(), points, np.nan)


def _points_in_polygon(polygon: Polygon, box: Box, count: int, random: np.random.Generator) -> np.ndarray:
    import shapely

    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(polygon.outline & box.outline))
    if not len(triangles):
        return np.full(2, np.nan)
    areas = shapely.area(triangles)
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3]
    chosen = corners[random.choice(len(areas), count, p=areas / areas.sum())]
    return np.asarray(np.einsum("pc,pci->pi", random.dirichlet(np.ones(3), count), chosen))

"""Checks that the cells can represent each region: a cell belongs to the region that holds its centre."""

import numpy as np

from permea.errors import InputError
from permea.grids.grid import OUTSIDE, Grid
from permea.grids.locate import locate
from permea.problem.domain import Box, Circle, Group, Meshed, Polygon
from permea.problem.problem import Problem

_SAMPLES = 1_000
# The share of a region that lies in its own cells. A slab one cell thick, at an angle, has about 0.75.
_LEAST_SHARE, _FAIR_SHARE = 0.7, 0.9


def check_regions(problem: Problem, grid: Grid) -> tuple[str, ...]:
    """Refuse a region that slips between the cells' centres, and note one that they follow badly."""
    fitted = Group if isinstance(problem.domain, Meshed) else Box
    regions = [region for region in problem.regions if not isinstance(region.shape, fitted)]
    if not regions:
        return ()
    bounds = np.stack([grid.nodes.min(axis=0), grid.nodes.max(axis=0)], axis=1)
    shapes = [region.shape for region in regions if not isinstance(region.shape, Group)]
    holders = locate(grid, np.concatenate([_points_in(shape, bounds) for shape in shapes]))
    notes = []
    for region, shape, cells in zip(regions, shapes, holders.reshape(len(regions), -1), strict=True):
        cells = cells[cells != OUTSIDE]
        if not len(cells):
            if not shape.contains(grid.cell_centres).any():
                notes.append(f"{region.key} lies outside the domain, and has no effect.")
            continue
        share = shape.contains(grid.cell_centres[cells]).mean()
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


def _points_in(shape: Box | Polygon | Circle, bounds: np.ndarray) -> np.ndarray:
    """Points spread evenly over the part of a shape that is within `bounds`; NaN fills up the rest."""
    random = np.random.default_rng(0)
    low, high = bounds.T.copy()
    if isinstance(shape, Box):
        low, high = np.maximum(low, shape.bounds[:, 0]), np.minimum(high, shape.bounds[:, 1])
    elif isinstance(shape, Circle):
        axes = slice(len(shape.centre))
        low[axes] = np.maximum(low[axes], shape.centre - shape.radius)
        high[axes] = np.minimum(high[axes], shape.centre + shape.radius)
    points = low + (high - low) * random.random((_SAMPLES, len(low)))
    if isinstance(shape, Polygon):
        points[:, :2] = _points_in_polygon(shape, Box(bounds), random)
    return np.where(shape.contains(points)[:, None] & (low < high).all(), points, np.nan)


def _points_in_polygon(polygon: Polygon, box: Box, random: np.random.Generator) -> np.ndarray:
    import shapely

    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(polygon.outline & box.outline))
    if not len(triangles):
        return np.full(2, np.nan)
    areas = shapely.area(triangles)
    corners = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3]
    chosen = corners[random.choice(len(areas), _SAMPLES, p=areas / areas.sum())]
    return np.asarray(np.einsum("pc,pci->pi", random.dirichlet(np.ones(3), _SAMPLES), chosen))

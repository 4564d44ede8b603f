"""The grid for a box or a polygon, fitted to its regions and its cell data.

Edges that run along the axes become lines of a rectilinear grid. In 2D its cells are cut where the
outline is oblique, or where an oblique or round region is too narrow for a staircase of cells.
"""

from dataclasses import replace

import numpy as np

from permea.errors import InputError
from permea.grids.cartesian import cartesian_grid
from permea.grids.grid import Grid
from permea.grids.limits import check_cell_count
from permea.problem.domain import ROUND_OFF, Box, Circle, Polygon, Shape
from permea.problem.layers import jumps
from permea.problem.permeability import Cells
from permea.problem.problem import Problem

_DEFAULT_CELLS = {2: (256, 256), 3: (64, 64, 64)}
_CELLS_ACROSS_SMALL_CIRCLE = 6
_SMALL_HOLE = 1 / 32  # of the domain's extent


def default_cells(problem: Problem) -> tuple[int, ...]:
    shapes = [data.shape for data in _cell_data(problem)]
    return tuple(np.max(shapes, axis=0).tolist()) if shapes else _DEFAULT_CELLS[problem.dimension]


def fitted_grid(problem: Problem, cells: tuple[int, ...]) -> tuple[Problem, Grid, tuple[str, ...]]:
    """The problem as the grid follows it; a grid with so many cells across the bounding box; notes on it."""
    domain = problem.domain
    assert isinstance(domain, Box | Polygon)
    for data in _cell_data(problem):
        if np.less(cells, data.shape).any():
            raise InputError(
                f"cells: {_shown(cells)} is coarser than the {_shown(data.shape)} of {data.key}, "
                "so some of its values would be left out"
            )
    spacing = np.ptp(domain.bounds, axis=1) / cells
    axes = [
        _through(_graded(domain, axis, count), _required_lines(problem, axis, spacing[axis]))
        for axis, count in enumerate(cells)
    ]
    shape = tuple(len(ticks) - 1 for ticks in axes)
    check_cell_count(shape, "cells, with the lines that the regions need")
    notes = (f"Grid lines were added at narrow features, which makes {_shown(shape)} cells.",) * (
        shape != cells
    )
    cut_regions = not _follows_axes(domain) or _has_narrow_zone(problem, spacing)
    if isinstance(domain, Box) and not cut_regions:
        return problem, cartesian_grid(axes), notes
    from permea.grids.cut_cells import cut_grid

    shapes = [_straightened(region.shape, spacing) for region in problem.regions if cut_regions]
    if shapes:
        pairs = zip(problem.regions, shapes, strict=True)
        problem = replace(problem, regions=tuple(replace(region, shape=new) for region, new in pairs))
    grid = cut_grid(axes, domain.outline, [new.outline for new in shapes])
    return problem, _with_sides(grid, problem, domain), notes


def _shown(cells: tuple[int, ...]) -> str:
    return "x".join(map(str, cells))


def _cell_data(problem: Problem) -> list[Cells]:
    return [law for law in problem.laws if isinstance(law, Cells)]


def _follows_axes(shape: Shape) -> bool:
    if isinstance(shape, Polygon):
        return all(abs(side.normal).min() < ROUND_OFF for side in shape.sides)
    return isinstance(shape, Box)


def _required_lines(problem: Problem, axis: int, spacing: float) -> np.ndarray:
    low, high = problem.domain.bounds[axis]
    lines = [np.linspace(low, high, data.shape[axis] + 1) for data in _cell_data(problem)]
    for shape in (problem.domain, *(region.shape for region in problem.regions)):
        if isinstance(shape, Box):
            lines.append(shape.bounds[axis])
        elif isinstance(shape, Polygon) and axis < 2:
            lines += [side.start[[axis]] for side in shape.sides if abs(side.normal[1 - axis]) < ROUND_OFF]
        elif isinstance(shape, Circle) and axis < len(shape.centre) and shape.radius < 1.5 * spacing:
            lines.append(
                shape.centre[axis] + shape.radius * np.linspace(-1, 1, _CELLS_ACROSS_SMALL_CIRCLE + 1)
            )
    return np.concatenate([*lines, jumps(problem, axis)])


def _graded(domain: Box | Polygon, axis: int, count: int) -> np.ndarray:
    """Even steps, and up to as many again towards small holes, where the pressure is logarithmic."""
    low, high = domain.bounds[axis]
    even, usual = np.linspace(low, high, count + 1), _SMALL_HOLE * (high - low)
    holes = domain.holes if isinstance(domain, Polygon) else ()
    small = [(ring[:, axis].mean(), size) for ring in holes if (size := np.ptp(ring, axis=0).max()) < usual]
    if not small:
        return even
    centres, sizes = np.transpose(small)
    reach = np.geomspace(sizes / 2, usual / 2, 60)
    places = np.union1d(even, (centres + np.concatenate([-reach, reach])).clip(low, high))
    middles, widths = (places[1:] + places[:-1]) / 2, np.full(len(places) - 1, usual)
    for centre, size in small:
        widths = np.minimum(widths, np.maximum(size, 2 * abs(middles - centre)))
    shares = np.diff(places) / (high - low)
    added = shares * (usual / widths - 1)
    steps = np.append(0, np.cumsum(shares + added / max(added.sum(), 1))) * count
    return np.interp(np.linspace(0, steps[-1], round(steps[-1]) + 1), steps, places)


def _through(ticks: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Each required line takes the place of the nearest tick."""
    low, high = ticks[[0, -1]]
    margin = ROUND_OFF * (high - low)
    required = np.sort(required[(required > low + margin) & (required < high - margin)])
    required = required[np.diff(required, prepend=-np.inf) > margin]
    nearest = np.rint(np.interp(required, ticks, np.arange(len(ticks)))).astype(int)
    return np.union1d(np.delete(ticks, nearest[(nearest > 0) & (nearest < len(ticks) - 1)]), required)


def _straightened(shape: Shape, spacing: np.ndarray) -> Box | Polygon:
    """A circle becomes a polygon with edges no longer than a cell's, and a power of two of them."""
    if isinstance(shape, Circle):
        doublings = np.ceil(np.log2(2 * np.pi * shape.radius / spacing.max()))
        return shape.as_polygon(
            np.linspace(0, 2 * np.pi, 2 ** int(np.clip(doublings, 6, 16)), endpoint=False)
        )
    assert isinstance(shape, Box | Polygon)
    return shape


def _has_narrow_zone(problem: Problem, spacing: np.ndarray) -> bool:
    """Whether a region, or a gap between regions, is under two cells wide beside an oblique edge."""
    shapes = [region.shape for region in problem.regions]
    if problem.dimension == 3 or all(map(_follows_axes, shapes)):
        return False
    import shapely

    assert isinstance(problem.domain, Box | Polygon)
    outlines = [problem.domain.outline, *(_straightened(shape, spacing).outline for shape in shapes)]
    rest, *outlines = shapely.transform(outlines, lambda points: points / spacing)
    oblique = [
        rim for rim, shape in zip(shapely.boundary(outlines), shapes, strict=True) if not _follows_axes(shape)
    ]
    zones = []
    for outline in reversed(outlines):
        zones.append(rest & outline)
        rest -= outline
    zones.append(rest)
    narrow = shapely.difference(zones, shapely.buffer(shapely.buffer(zones, -1), 4))
    return bool(shapely.dwithin(narrow[shapely.area(narrow) > 1e-12], shapely.union_all(oblique), 1).any())


def _with_sides(grid: Grid, problem: Problem, domain: Box | Polygon) -> Grid:
    """Name the boundary faces after the sides that they lie on."""
    faces = grid.boundary_faces
    nearest = domain.side_at(grid.face_centres[faces])
    boundaries = {
        name: faces[np.array([name in side.names for side in domain.sides])[nearest]]
        for name in problem.reported_boundaries
    }
    return replace(grid, boundaries=boundaries)

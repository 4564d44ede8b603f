"""A rectilinear 2D grid, cut along a polygon's outline and along interfaces inside it.

Most cells stay rectangles, on which the schemes are far more accurate under strong anisotropy than on
triangles, and a layer takes no more cells for being thin.
"""

from collections.abc import Sequence

import numpy as np
import shapely

from permea.grids.cartesian import cartesian_grid
from permea.grids.elements import grid_from_cells, number_rows, ranges
from permea.grids.grid import Grid, Ragged

# Cutting is done on whole numbers, so many along each axis. Lines that nearly meet then meet exactly.
_STEPS = 2**30
_MARGIN = 2**14  # steps: cells this close to a line may be cut, or take in a needle
_NEEDLE = 1e-5  # a cell's area over its perimeter squared; the schemes lose all their digits near 1e-8
_NEGLIGIBLE_WIDTH = 32  # steps
_LEAST_CLEARANCE = 0.2  # from a cell's centre to the line of any edge, over its area per perimeter


def cut_grid(
    axes: Sequence[np.ndarray], outline: shapely.Polygon, regions: Sequence[shapely.Polygon]
) -> Grid:
    """The cells inside `outline`. Each can be seen whole from its centre."""
    origin, step = np.array([(ticks[0], np.ptp(ticks) / _STEPS) for ticks in axes]).T
    levels = [np.rint((ticks - start) / size) for ticks, start, size in zip(axes, origin, step, strict=True)]
    outline, *regions = shapely.transform([outline, *regions], lambda points: (points - origin) / step)
    corners, lengths = _cut_cells(levels, outline, regions)
    numbers, count = number_rows(corners)
    nodes = np.empty((count, 2))
    nodes[numbers] = np.transpose([np.interp(*along) for along in zip(corners.T, levels, axes, strict=True)])
    return grid_from_cells(nodes, Ragged.from_lengths(lengths, numbers))


def _cut_cells(
    axes: Sequence[np.ndarray], outline: shapely.Polygon, regions: Sequence[shapely.Polygon]
) -> tuple[np.ndarray, np.ndarray]:
    """The corners of all cells in turn, and how many each has."""
    whole = cartesian_grid(axes)
    assert whole.cell_nodes is not None
    frame = shapely.box(-_MARGIN, -_MARGIN, _STEPS + _MARGIN, _STEPS + _MARGIN)
    rims = shapely.get_parts(shapely.intersection(shapely.boundary([outline, *regions]), frame))
    rims = rims[shapely.length(rims) > 0]
    touched = _touched_cells(axes, rims)
    shapely.prepare([outline, *regions])
    inside = shapely.contains_xy(outline, *whole.cell_centres.T)
    plain = whole.cell_nodes.take(np.flatnonzero(inside & ~touched))

    faces = np.flatnonzero(np.append(touched, False)[whole.face_cells].any(axis=1))
    edges = shapely.multilinestrings(whole.nodes[whole.face_nodes.values.reshape(-1, 2)[faces]])
    lines = shapely.union(edges, shapely.multilinestrings(rims), grid_size=1)
    pieces = shapely.get_parts(shapely.polygonize([shapely.set_precision(lines, 0)]))
    x, y = shapely.get_coordinates(shapely.point_on_surface(pieces)).T
    parents = np.searchsorted(axes[0][1:-1], x) * (len(axes[1]) - 1) + np.searchsorted(axes[1][1:-1], y)
    pieces = _star_shaped(pieces[touched[parents] & shapely.contains_xy(outline, x, y)])
    pieces = _without_needles(pieces, regions)

    corners, owners = shapely.get_coordinates(pieces, return_index=True)
    once = np.flatnonzero(np.diff(owners) == 0)  # a ring repeats its start
    return (
        np.concatenate([whole.nodes[plain.values], corners[once]]),
        np.append(plain.lengths, np.bincount(owners[once])),
    )


def _touched_cells(axes: Sequence[np.ndarray], lines: np.ndarray) -> np.ndarray:
    """Whether each cell meets the bounding box of a short piece of the lines."""
    step = min(np.median(np.diff(ticks)) for ticks in axes)
    points, parts = shapely.get_coordinates(shapely.segmentize(lines, step), return_index=True)
    ends = np.stack([points[:-1], points[1:]])[:, np.diff(parts) == 0]
    (left, right), (bottom, top) = (
        np.searchsorted(ticks[1:-1], [along.min(axis=0) - _MARGIN, along.max(axis=0) + _MARGIN])
        for ticks, along in zip(axes, np.moveaxis(ends, 2, 0), strict=True)
    )
    pieces, columns = ranges(left, right + 1)
    places, rows = ranges(bottom[pieces], top[pieces] + 1)
    touched = np.zeros([len(ticks) - 1 for ticks in axes], dtype=bool)
    touched[columns[places], rows] = True
    return touched.ravel()


def _star_shaped(pieces: np.ndarray) -> np.ndarray:
    """Split into triangles the pieces that have a hole, or an edge that turns its back on their centre."""
    pieces = shapely.orient_polygons(pieces)
    corners, owners = shapely.get_coordinates(shapely.get_exterior_ring(pieces), return_index=True)
    spokes = (corners - shapely.get_coordinates(shapely.centroid(pieces))[owners]) @ [1, 1j]
    lengths, least = abs(np.diff(spokes)), _LEAST_CLEARANCE * shapely.area(pieces) / shapely.length(pieces)
    hidden = (spokes[:-1].conj() * spokes[1:]).imag < least[owners[1:]] * lengths
    awkward = shapely.get_num_interior_rings(pieces) > 0
    awkward[owners[1:][hidden & (np.diff(owners) == 0)]] = True
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(pieces[awkward]))
    return np.concatenate([pieces[~awkward], triangles])


def _without_needles(pieces: np.ndarray, regions: Sequence[shapely.Polygon]) -> np.ndarray:
    """Join each very thin piece to the one along its long side, unless that would lose a thin region."""
    while True:
        areas, perimeters = shapely.area(pieces), shapely.length(pieces)
        negligible = 2 * areas < _NEGLIGIBLE_WIDTH * perimeters
        needles = np.flatnonzero(areas < _NEEDLE * perimeters**2)
        found, others = shapely.STRtree(pieces).query(pieces[needles], "touches")
        needles = needles[found]
        inner = shapely.point_on_surface(pieces[np.stack([needles, others])])
        allowed = np.ones(len(needles), dtype=bool)
        for region in regions:
            allowed &= negligible[needles] | np.equal(*shapely.contains(region, inner))
        shared = shapely.length(shapely.intersection(pieces[needles], pieces[others]))
        pairs = np.flatnonzero(allowed & (shared > 0.45 * perimeters[needles]))
        if not len(pairs):
            return pieces
        done = np.zeros(len(pieces), dtype=bool)
        for pair in pairs[np.argsort(-areas[others[pairs]])]:
            both = [needles[pair], others[pair]]
            if not done[both].any():
                done[both], pieces[both] = True, [None, shapely.coverage_union(*pieces[both])]
        pieces = pieces[~shapely.is_missing(pieces)]

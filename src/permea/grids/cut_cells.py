"""A rectilinear 2D grid, cut along a polygon's outline and along interfaces inside it.

Most cells stay rectangles, on which the schemes are far more accurate under strong anisotropy than on
triangles, and a layer takes no more cells for being thin.
"""

from collections.abc import Sequence

import numpy as np
import shapely

from permea.grids.cartesian import cartesian_grid
from permea.grids.elements import grid_from_cells, ranges
from permea.grids.grid import Grid, Ragged
from permea.grids.stitch import first_coincident
from permea.grids.triangulate import joined_lines

_RESOLUTION = 1e-9  # of the grid's extent: closer points are one point
_LEAST_CLEARANCE = 0.2  # from a cell's centre to the line of any edge, over its area per perimeter


def cut_grid(
    axes: Sequence[np.ndarray], outline: shapely.Polygon, interfaces: Sequence[shapely.Geometry]
) -> Grid:
    """The cells inside `outline`. Each can be seen whole from its centre."""
    whole = cartesian_grid(axes)
    assert whole.cell_nodes is not None
    tolerance = _RESOLUTION * max(map(np.ptp, axes))
    lines = joined_lines(outline, interfaces, tolerance) & shapely.box(*whole.nodes[0], *whole.nodes[-1])
    touched = _touched_cells(axes, lines, 4 * tolerance)
    shapely.prepare(outline)
    plain = whole.cell_nodes.take(np.flatnonzero(~touched & shapely.contains_xy(outline, *whole.cell_centres.T)))

    faces = np.flatnonzero(np.append(touched, False)[whole.face_cells].any(axis=1))
    edges = shapely.multilinestrings(whole.nodes[whole.face_nodes.values.reshape(-1, 2)[faces]])
    pieces = shapely.get_parts(shapely.polygonize([shapely.union(edges, lines)]))
    x, y = shapely.get_coordinates(shapely.point_on_surface(pieces)).T
    parents = np.searchsorted(axes[0][1:-1], x) * (len(axes[1]) - 1) + np.searchsorted(axes[1][1:-1], y)
    pieces = _star_shaped(pieces[touched[parents] & shapely.contains_xy(outline, x, y)], tolerance)

    corners, owners = shapely.get_coordinates(pieces, return_index=True)
    nodes = np.concatenate([whole.nodes, corners])
    numbers = first_coincident(nodes, tolerance)[len(whole.nodes) :]
    steps = np.flatnonzero((np.diff(owners) == 0) & (np.diff(numbers) != 0))  # a ring repeats its start
    lengths = np.bincount(owners[steps])
    cut = Ragged.from_lengths(lengths, numbers[steps]).take(np.flatnonzero(lengths >= 3))
    used, values = np.unique(np.concatenate([plain.values, cut.values]), return_inverse=True)
    return grid_from_cells(nodes[used], Ragged.from_lengths(np.append(plain.lengths, cut.lengths), values))


def _touched_cells(axes: Sequence[np.ndarray], lines: shapely.Geometry, margin: float) -> np.ndarray:
    """Whether each cell meets the bounding box of a short piece of the lines."""
    step = min(np.median(np.diff(ticks)) for ticks in axes)
    points, parts = shapely.get_coordinates(shapely.get_parts(shapely.segmentize(lines, step)), return_index=True)
    ends = np.stack([points[:-1], points[1:]])[:, np.diff(parts) == 0]
    (left, right), (bottom, top) = (
        np.searchsorted(ticks[1:-1], [along.min(axis=0) - margin, along.max(axis=0) + margin])
        for ticks, along in zip(axes, np.moveaxis(ends, 2, 0), strict=True)
    )
    pieces, columns = ranges(left, right + 1)
    places, rows = ranges(bottom[pieces], top[pieces] + 1)
    touched = np.zeros([len(ticks) - 1 for ticks in axes], dtype=bool)
    touched[columns[places], rows] = True
    return touched.ravel()


def _star_shaped(pieces: np.ndarray, tolerance: float) -> np.ndarray:
    """Split into triangles the pieces that have a hole, or an edge that turns its back on their centre."""
    pieces = shapely.orient_polygons(pieces)
    corners, owners = shapely.get_coordinates(shapely.get_exterior_ring(pieces), return_index=True)
    spokes = (corners - shapely.get_coordinates(shapely.centroid(pieces))[owners]) @ [1, 1j]
    lengths, least = abs(np.diff(spokes)), _LEAST_CLEARANCE * shapely.area(pieces) / shapely.length(pieces)
    hidden = (spokes[:-1].conj() * spokes[1:]).imag < least[owners[1:]] * lengths
    awkward = shapely.get_num_interior_rings(pieces) > 0
    awkward[owners[1:][hidden & (np.diff(owners) == 0) & (lengths > tolerance)]] = True
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(pieces[awkward]))
    return np.concatenate([pieces[~awkward], triangles])

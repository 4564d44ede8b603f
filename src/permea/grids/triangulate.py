"""Quality triangulation of a polygon with holes and inner interfaces, by Delaunay refinement.

A piece of a line is a Delaunay edge if no other point lies in the circle that has it as diameter, so
pieces are split until that holds. Thin triangles then get a point at their circumcentre (Ruppert, 1995),
many at a time. Away from the lines the points are a lattice of equilateral triangles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import shapely
from scipy.spatial import Delaunay, KDTree

from permea.errors import InputError
from permea.grids.elements import ranges

_RADIUS_OVER_EDGE = 1.2  # the most that is left alone: a smallest angle of 24.6 degrees
_MAX_ROUNDS = 40
_MAX_LINE_POINTS = 200_000
_MAX_LATTICE_POINTS = 50_000_000
_RESOLUTION = 1e-7  # of the outline's extent: closer points are one point


@dataclass(frozen=True)
class _Pieces:
    """The lines, cut into the edges that the triangulation must hold."""

    points: np.ndarray  # the first `corners` of them are the lines' own vertices
    corners: int
    ends: np.ndarray  # (pieces, 2)
    floors: np.ndarray  # no piece is cut below this for the sake of angles, which a sharp corner defeats

    @property
    def circles(self) -> tuple[np.ndarray, np.ndarray]:
        start, end = self.points[self.ends.T]
        return (start + end) / 2, np.linalg.norm(end - start, axis=1) / 2

    def split(self, which: np.ndarray) -> Self:
        """Cut in half, or at a power of two from a corner so that the pieces that meet there get equal."""
        ends = np.sort(self.ends[which], axis=1)
        start, end = self.points[ends.T]
        lengths = np.linalg.norm(end - start, axis=1)
        at_corner = (ends[:, 0] < self.corners) & (ends[:, 1] >= self.corners)
        shares = np.where(at_corner, 2 ** np.round(np.log2(lengths / 2)) / lengths, 0.5)
        new = len(self.points) + np.arange(len(ends))
        return replace(
            self,
            points=np.concatenate([self.points, start + shares[:, None] * (end - start)]),
            ends=np.concatenate([self.ends[~which], np.c_[ends[:, 0], new], np.c_[new, ends[:, 1]]]),
            floors=np.concatenate([self.floors[~which], self.floors[which], self.floors[which]]),
        )


def triangulate(
    outline: shapely.Polygon, interfaces: Sequence[shapely.Geometry], size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points and counter-clockwise triangles with edges of about `size`, smaller at small features.

    The outline and the `interfaces` (lines, or the rims of polygons) are made of triangles' edges.
    """
    origin = np.array(outline.bounds[:2])  # map coordinates would waste the digits that Qhull needs
    outline, *interfaces = shapely.transform([outline, *interfaces], lambda points: points - origin)
    shapely.prepare(outline)
    pieces = _unencroached(_cut_lines(outline, interfaces, size), np.empty((0, 2)))
    pieces = replace(pieces, floors=pieces.circles[1] / 2)
    lattice = _lattice(outline, size)
    distances = KDTree(np.concatenate([pieces.points, pieces.circles[0]])).query(
        lattice, distance_upper_bound=4 * size
    )[0]
    near, far = lattice[(distances > 0.6 * size) & (distances < np.inf)], lattice[distances == np.inf]
    pieces, near = _refine(outline, pieces, near, size)
    points = np.concatenate([pieces.points, near, far])
    triangles = _inner_triangles(outline, points)
    _check_conforming(pieces, triangles, len(points), origin)
    used, triangles = np.unique(triangles, return_inverse=True)
    return points[used] + origin, triangles.reshape(-1, 3)


def _joined_lines(
    outline: shapely.Polygon, interfaces: Sequence[shapely.Geometry], tolerance: float
) -> shapely.Geometry:
    """The outline and the interfaces' rims, with a vertex wherever they meet to within `tolerance`."""
    lines = outline.boundary
    for interface in interfaces:
        rim = interface.boundary if shapely.get_dimensions(interface) == 2 else interface
        # A vertex that misses a line by round-off is put on it, from both sides.
        lines = shapely.snap(lines, rim, tolerance / 1000)
        lines = shapely.union(lines, shapely.snap(rim, lines, tolerance))
    return lines


def _cut_lines(outline: shapely.Polygon, interfaces: Sequence[shapely.Geometry], size: float) -> _Pieces:
    tolerance = _RESOLUTION * max(outline.bounds[2:])
    lines = _joined_lines(outline, interfaces, tolerance)
    vertices, parts = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    vertices = vertices[
        np.array([min(same) for same in KDTree(vertices).query_ball_point(vertices, tolerance)])
    ]
    corners, numbers = np.unique(vertices, axis=0, return_inverse=True)
    ends = np.unique(
        np.sort(np.c_[numbers.ravel()[:-1], numbers.ravel()[1:]][parts[:-1] == parts[1:]]), axis=0
    )
    inside = shapely.dwithin(outline, shapely.points(corners[ends].mean(axis=1)), tolerance)
    ends = ends[inside & (ends[:, 0] != ends[:, 1])]

    start, end = corners[ends.T]
    counts = np.ceil(np.linalg.norm(end - start, axis=1) / size - 1e-9).clip(1, _MAX_LINE_POINTS).astype(int)
    _check_point_count(counts.sum())
    line, step = ranges(np.zeros_like(counts), counts)
    between = (start[line] + (step / counts[line])[:, None] * (end - start)[line])[step > 0]
    first = np.where(step > 0, len(corners) + np.cumsum(step > 0) - 1, ends[line, 0])
    second = np.where(step == counts[line] - 1, ends[line, 1], np.roll(first, -1))
    return _Pieces(
        np.concatenate([corners, between]), len(corners), np.c_[first, second], np.zeros(len(line))
    )


def _unencroached(pieces: _Pieces, others: np.ndarray) -> _Pieces:
    """Split until no piece's circle holds a point besides its ends."""
    for _ in range(_MAX_ROUNDS):
        centres, radii = pieces.circles
        third = KDTree(np.concatenate([pieces.points, others])).query(centres, k=[3])[0][:, 0]
        encroached = third < radii * (1 + 1e-9)
        if not encroached.any():
            break
        pieces = pieces.split(encroached)
        _check_point_count(len(pieces.points))
    return pieces


def _lattice(outline: shapely.Polygon, size: float) -> np.ndarray:
    """The points of an equilateral lattice that lie inside, found row by row."""
    width, height = outline.bounds[2:]
    if outline.area > _MAX_LATTICE_POINTS * size**2:
        raise InputError(f"triangles of size {size:g} are too many for this polygon")
    rise = size * np.sqrt(3) / 2
    levels = np.arange(rise, height, rise)
    rows = shapely.linestrings(np.stack(np.broadcast_arrays([0.0, width], levels[:, None]), axis=-1))
    spans, row = shapely.get_parts(shapely.intersection(rows, outline), return_index=True)
    shifts = row % 2 / 2
    left, right = np.nan_to_num(np.ceil(shapely.bounds(spans)[:, ::2].T / size - shifts)).astype(int)
    span, column = ranges(left, right)
    return np.c_[(column + shifts[span]) * size, levels[row[span]]]


def _refine(
    outline: shapely.Polygon, pieces: _Pieces, inner: np.ndarray, size: float
) -> tuple[_Pieces, np.ndarray]:
    for _ in range(_MAX_ROUNDS):
        points = np.concatenate([pieces.points, inner])
        new = _circumcentres_of_thin(points[_inner_triangles(outline, points)], size)
        centres, radii = pieces.circles
        held = KDTree(new).query_ball_point(centres, radii * (1 + 1e-6))
        split = np.array([bool(found) for found in held]) & (2 * radii > pieces.floors)
        new = np.delete(new, np.concatenate(held).astype(int), axis=0)
        new = new[shapely.contains_xy(outline, *new.T)]
        if not len(new) and not split.any():
            break
        inner = np.concatenate([inner, new])
        pieces = _unencroached(pieces.split(split), inner)
    return pieces, inner


def _circumcentres_of_thin(corners: np.ndarray, size: float) -> np.ndarray:
    """Those of thin triangles, leaving out any that lies close to the centre of a larger one."""
    origin, b, c = (corners @ [1, 1j]).T
    b, c = b - origin, c - origin
    shortest = np.minimum(np.minimum(abs(b), abs(c)), abs(b - c))
    offsets = (abs(b) ** 2 * c - abs(c) ** 2 * b) / (2j * (b.conj() * c).imag)
    # Triangles with no edge shorter than the lattice's span the part of it that is left out for now.
    thin = np.flatnonzero((abs(offsets) > _RADIUS_OVER_EDGE * shortest) & (shortest < 0.99 * size))
    thin = thin[np.argsort(-abs(offsets[thin]))]
    centres = np.c_[(origin + offsets)[thin].real, (origin + offsets)[thin].imag]
    crowded = np.zeros(len(thin), dtype=bool)
    for index, close in enumerate(KDTree(centres).query_ball_point(centres, abs(offsets[thin]))):
        if not crowded[index]:
            crowded[[other for other in close if other > index]] = True
    return centres[~crowded]


def _inner_triangles(outline: shapely.Polygon, points: np.ndarray) -> np.ndarray:
    # A far frame keeps straight lines off the convex hull, where round-off would give flat triangles.
    frame = max(outline.bounds[2:]) * np.array([[-1, -1], [2, -1], [2, 2], [-1, 2]])
    triangles = Delaunay(np.concatenate([points, frame])).simplices
    triangles = triangles[(triangles < len(points)).all(axis=1)]
    return triangles[shapely.contains_xy(outline, *points[triangles].mean(axis=1).T)]


def _check_point_count(count: int) -> None:
    if count > _MAX_LINE_POINTS:
        raise InputError(
            f"the polygon and its regions need more than {_MAX_LINE_POINTS:,} points along their edges; "
            "widen the narrowest gap between them, or ask for fewer cells"
        )


def _check_conforming(pieces: _Pieces, triangles: np.ndarray, count: int, origin: np.ndarray) -> None:
    edges = np.sort(np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=-1)) @ [count, 1]
    missing = ~np.isin(np.sort(pieces.ends) @ [count, 1], edges)
    if missing.any():
        x, y = pieces.circles[0][missing][0] + origin
        raise InputError(f"edges lie too close to each other near ({x:.9g}, {y:.9g}) to be meshed")

"""Quality triangulation of a polygon with holes and inner interfaces, by Delaunay refinement.

A piece of a line is a Delaunay edge if no other point lies in the circle that has it as diameter, so
pieces are split until that holds. Thin triangles then get a point at their circumcentre (Ruppert, 1995),
many at a time. Away from the lines the points are a lattice of equilateral triangles.

In a sliver between two lines, this would take countless points. There, each point gets a twin on the
other line instead, so that the sliver is filled with long right-angled triangles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import shapely
from scipy.spatial import KDTree

from permea.errors import InputError
from permea.grids.delaunay import constrained, delaunay, has_edges, rim
from permea.grids.elements import ranges
from permea.grids.linework import FINEST, Linework, first_within, linework

_RADIUS_OVER_EDGE = 1.2  # the most that is left alone: a smallest angle of 24.6 degrees
_SLIVER = 0.1  # of a piece's length: a point this close to it gets a twin
# A solver loses digits in a very long sliver, so it is halved, down to this share of the extent.
_MAX_ASPECT, _SHORTEST_SLIVER = 2e4, 4e-3
_MAX_ROUNDS = 40
_MAX_LINE_POINTS = 200_000
_MAX_LATTICE_POINTS = 50_000_000


@dataclass(frozen=True)
class _Pieces:
    """The lines, cut into the edges that the triangulation must hold."""

    points: np.ndarray  # the first `corners` of them are the lines' own vertices
    corners: int
    ends: np.ndarray  # (pieces, 2)
    floors: np.ndarray  # no piece is cut below this for the sake of angles, which a sharp corner defeats
    finest: float  # nor below this for any reason

    @property
    def circles(self) -> tuple[np.ndarray, np.ndarray]:
        start, end = self.points[self.ends.T]
        return (start + end) / 2, np.linalg.norm(end - start, axis=1) / 2

    @property
    def halves(self) -> np.ndarray:
        """Shares of each length: a half, or a power of two from a corner, so that pieces there get equal."""
        lengths, at_corner = 2 * self.circles[1], self.ends < self.corners
        shares = 2 ** np.round(np.log2(lengths / 2)) / lengths
        return np.where(
            at_corner[:, 0] == at_corner[:, 1], 0.5, np.where(at_corner[:, 0], shares, 1 - shares)
        )

    def split(self, which: np.ndarray, shares: np.ndarray) -> Self:
        ends, shares = self.ends[which], shares[which]
        start, end = self.points[ends.T]
        new = len(self.points) + np.arange(len(ends))
        return replace(
            self,
            points=np.concatenate([self.points, start + shares[:, None] * (end - start)]),
            ends=np.concatenate([self.ends[~which], np.c_[ends[:, 0], new], np.c_[new, ends[:, 1]]]),
            floors=np.concatenate([self.floors[~which], self.floors[which], self.floors[which]]),
        )

    def merged(self, reach: float) -> Self:
        """With twins that near made one, which closes the tip of a wedge. It must not be split again."""
        kept, numbers = np.unique(first_within(self.points, reach), return_inverse=True)
        ends = np.unique(np.sort(numbers[self.ends]), axis=0)
        return replace(self, points=self.points[kept], ends=ends[ends[:, 0] != ends[:, 1]])


def triangulate(
    outline: shapely.Polygon,
    interfaces: Sequence[shapely.Geometry],
    size: float,
    resolution: float = 1e-7,
) -> tuple[np.ndarray, np.ndarray]:
    """Points and counter-clockwise triangles with edges of about `size`, smaller at small features.

    The outline and the `interfaces` (lines, or the rims of polygons) are made of triangles' edges. Gaps
    under the share `resolution` of the extent are closed.
    """
    origin = np.array(outline.bounds[:2])  # map coordinates would waste digits
    outline, *interfaces = shapely.transform([outline, *interfaces], lambda points: points - origin)
    shapely.prepare(outline)
    pieces = _unencroached(_cut_lines(linework(outline, interfaces, resolution), size), np.empty((0, 2)))
    pieces = replace(pieces, floors=np.maximum(pieces.floors, pieces.circles[1] / 2))
    lattice = _lattice(outline, size)
    distances = KDTree(np.concatenate([pieces.points, pieces.circles[0]])).query(
        lattice, distance_upper_bound=4 * size
    )[0]
    near, far = lattice[(distances > 0.6 * size) & (distances < np.inf)], lattice[distances == np.inf]
    pieces, near = _refine(outline, pieces, near, size)
    pieces = pieces.merged(FINEST * max(outline.bounds[2:]))
    points = np.concatenate([pieces.points, near, far])
    triangles = _inner_triangles(outline, points, pieces.ends)
    _check_conforming(outline, pieces, points, triangles, origin)
    used, triangles = np.unique(triangles, return_inverse=True)
    return points[used] + origin, triangles.reshape(-1, 3)


def _cut_lines(lines: Linework, size: float) -> _Pieces:
    corners, ends, finest = lines
    start, end = corners[ends.T]
    counts = np.ceil(np.linalg.norm(end - start, axis=1) / size - 1e-9).clip(1, _MAX_LINE_POINTS).astype(int)
    _check_point_count(counts.sum())
    line, step = ranges(np.zeros_like(counts), counts)
    between = (start[line] + (step / counts[line])[:, None] * (end - start)[line])[step > 0]
    first = np.where(step > 0, len(corners) + np.cumsum(step > 0) - 1, ends[line, 0])
    second = np.where(step == counts[line] - 1, ends[line, 1], np.roll(first, -1))
    points = np.concatenate([corners, between])
    return _Pieces(points, len(corners), np.c_[first, second], np.full(len(line), 4 * finest), finest)


def _unencroached(pieces: _Pieces, others: np.ndarray) -> _Pieces:
    """Split until no piece's circle holds a point besides its ends and their twins."""
    for _ in range(_MAX_ROUNDS):
        (centres, radii), points = pieces.circles, np.concatenate([pieces.points, others])
        nearest = KDTree(points).query(centres, k=3)[1]
        is_end = (nearest[:, :, None] == pieces.ends[:, None]).any(axis=2)
        start, end = (points[pieces.ends] @ [1, 1j]).T
        other = points[nearest[np.arange(len(radii)), is_end.argmin(axis=1)]] @ [1, 1j]
        place = (other - start) / (end - start)  # the piece runs from 0 to 1 along the real axis
        in_sliver = abs(place.imag) < _SLIVER
        from_end = abs(abs(place.real - 0.5) - 0.5)
        is_twin = in_sliver & (from_end < np.maximum(2 * abs(place.imag), pieces.finest / radii))
        encroached = (abs(place - 0.5) < 0.5 + 1e-9) & ~is_twin & (radii > pieces.finest)
        slender = is_twin & (abs(place.imag) < 1 / _MAX_ASPECT) & (radii > _SHORTEST_SLIVER * np.ptp(points))
        if not (due := encroached | slender).any():
            return replace(pieces, floors=np.where(is_twin, np.inf, pieces.floors))
        pieces = pieces.split(due, np.where(in_sliver & ~is_twin, place.real, pieces.halves))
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
        new = _circumcentres_of_thin(points[_inner_triangles(outline, points)], size, pieces.finest)
        centres, radii = pieces.circles
        held = KDTree(new).query_ball_point(centres, radii * (1 + 1e-6))
        split = np.array([bool(found) for found in held]) & (2 * radii > pieces.floors)
        new = np.delete(new, np.concatenate(held).astype(int), axis=0)
        new = new[shapely.contains_xy(outline, *new.T)]
        if not len(new) and not split.any():
            break
        inner = np.concatenate([inner, new])
        pieces = _unencroached(pieces.split(split, pieces.halves), inner)
    return pieces, inner


def _circumcentres_of_thin(corners: np.ndarray, size: float, finest: float) -> np.ndarray:
    """Those of thin triangles, leaving out any that lies close to the centre of a larger one."""
    origin, b, c = (corners @ [1, 1j]).T
    b, c = b - origin, c - origin
    shortest = np.minimum(np.minimum(abs(b), abs(c)), abs(b - c))
    with np.errstate(divide="ignore", invalid="ignore"):  # round-off can leave a flat triangle
        offsets = (abs(b) ** 2 * c - abs(c) ** 2 * b) / (2j * (b.conj() * c).imag)
    # Triangles with no edge shorter than the lattice's span the part of it that is left out for now.
    least = np.maximum(_RADIUS_OVER_EDGE * shortest, 10 * finest)
    thin = np.flatnonzero(np.isfinite(offsets) & (abs(offsets) > least) & (shortest < 0.99 * size))
    thin = thin[np.argsort(-abs(offsets[thin]))]
    centres = np.c_[(origin + offsets)[thin].real, (origin + offsets)[thin].imag]
    crowded = np.zeros(len(thin), dtype=bool)
    for index, close in enumerate(KDTree(centres).query_ball_point(centres, abs(offsets[thin]))):
        if not crowded[index]:
            crowded[[other for other in close if other > index]] = True
    return centres[~crowded]


def _inner_triangles(
    outline: shapely.Polygon, points: np.ndarray, edges: np.ndarray | None = None
) -> np.ndarray:
    # A far frame keeps straight lines off the convex hull, where round-off would give flat triangles.
    frame = max(outline.bounds[2:]) * np.array([[-1, -1], [2, -1], [2, 2], [-1, 2]])
    framed = np.concatenate([points, frame])
    triangles = delaunay(framed)
    if edges is not None:
        triangles = constrained(framed, triangles, edges)
    triangles = triangles[(triangles < len(points)).all(axis=1)]
    return triangles[shapely.contains_xy(outline, *points[triangles].mean(axis=1).T)]


def _check_point_count(count: int) -> None:
    if count > _MAX_LINE_POINTS:
        raise InputError(
            f"the polygon and its regions need more than {_MAX_LINE_POINTS:,} points along their edges; "
            "simplify them, or use the method fv"
        )


def _check_conforming(
    outline: shapely.Polygon, pieces: _Pieces, points: np.ndarray, triangles: np.ndarray, origin: np.ndarray
) -> None:
    """Every piece must be an edge, and there must be no crack, which a solver would take for a boundary."""
    middles = points[rim(triangles)].mean(axis=1)
    cracks = middles[~shapely.dwithin(outline.boundary, shapely.points(middles), 2 * pieces.finest)]
    if len(faults := np.concatenate([pieces.circles[0][~has_edges(triangles, pieces.ends)], cracks])):
        x, y = faults[0] + origin
        raise InputError(f"edges lie too close to each other near ({x:.9g}, {y:.9g}) to be meshed")

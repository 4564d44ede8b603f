"""Domains, and the shapes that mark regions inside them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from permea.grids.grid import Grid
from permea.problem.fields import AXES

if TYPE_CHECKING:
    import shapely

ROUND_OFF = 1e-9  # of a shape's size: a point this close to it counts as inside
_SWEEPS = 30  # each shrinks the error of a fitted polygon by a third or more


@dataclass(frozen=True, eq=False)
class Side:
    """A flat piece of a boundary: an edge from `start` to `end`, or a box's face with those corners."""

    names: tuple[str, ...]  # all that it answers to, besides "all"
    start: np.ndarray
    end: np.ndarray
    normal: np.ndarray  # unit, pointing out


def ends_of(sides: Iterable[Side]) -> np.ndarray:
    """Their starts and their ends: (2, sides, dimension)."""
    return np.array([(side.start, side.end) for side in sides]).swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class Box:
    bounds: np.ndarray  # (dimension, 2)

    def contains(self, points: np.ndarray) -> np.ndarray:
        low, high = self.bounds.T
        margin = ROUND_OFF * (high - low)
        return np.asarray(((points >= low - margin) & (points <= high + margin)).all(axis=-1))

    @cached_property
    def sides(self) -> tuple[Side, ...]:
        sides = []
        for axis, direction in enumerate(np.eye(len(self.bounds))):
            for end, suffix in enumerate(("min", "max")):
                face = self.bounds.copy()
                face[axis] = self.bounds[axis, end]
                sides.append(
                    Side((AXES[axis] + suffix, "outer"), face[:, 0], face[:, 1], direction * (2 * end - 1))
                )
        return tuple(sides)

    def side_at(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(abs(points[:, :, None] - self.bounds).reshape(len(points), -1).argmin(axis=1))

    @property
    def corners(self) -> np.ndarray:
        """Those of its plan, counter-clockwise."""
        return self.bounds[[0, 1], [[1, 0], [1, 1], [0, 1], [0, 0]]]

    @property
    def outline(self) -> "shapely.Polygon":
        import shapely

        return shapely.Polygon(self.corners)


@dataclass(frozen=True, eq=False)
class Polygon:
    """Corners in the user's order, either way round. As a region in 3D it is a vertical prism."""

    outer: np.ndarray  # (corners, 2)
    holes: tuple[np.ndarray, ...] = ()

    @property
    def bounds(self) -> np.ndarray:
        return np.stack([self.outer.min(axis=0), self.outer.max(axis=0)], axis=1)

    @cached_property
    def outline(self) -> "shapely.Polygon":
        import shapely

        return shapely.Polygon(self.outer, self.holes)

    def contains(self, points: np.ndarray) -> np.ndarray:
        import shapely

        return np.asarray(shapely.intersects_xy(self._widened, points[..., 0], points[..., 1]))

    @cached_property
    def _widened(self) -> "shapely.Polygon":
        import shapely

        widened = self.outline.buffer(ROUND_OFF * np.ptp(self.bounds, axis=1).max(), join_style="mitre")
        shapely.prepare(widened)
        return widened

    @cached_property
    def sides(self) -> tuple[Side, ...]:
        """Outer edges are `outer`, `edge1`.. and, on the bounding box, `xmin`..; the rest `hole1`..."""
        sides = []
        for hole, ring in enumerate((self.outer, *self.holes)):
            edges = np.roll(ring, -1, axis=0) - ring
            normals = edges[:, ::-1] * [1, -1]
            outward = np.sign(np.sum(normals * (ring - ring[0]))) * (-1 if hole else 1)
            for number, (start, end) in enumerate(zip(ring, np.roll(ring, -1, axis=0), strict=True)):
                names = (
                    (f"hole{hole}",) if hole else ("outer", f"edge{number + 1}", *self._on_box(start, end))
                )
                sides.append(Side(names, start, end, outward * normals[number] / np.hypot(*edges[number])))
        return tuple(sides)

    def side_at(self, points: np.ndarray) -> np.ndarray:
        import shapely

        return np.asarray(self._side_tree.nearest(shapely.points(points)))

    @cached_property
    def _side_tree(self) -> "shapely.STRtree":
        import shapely

        return shapely.STRtree(shapely.linestrings(ends_of(self.sides).swapaxes(0, 1)))

    @cached_property
    def _box(self) -> Box:
        return Box(self.bounds)

    def _on_box(self, start: np.ndarray, end: np.ndarray) -> list[str]:
        margin = ROUND_OFF * np.ptp(self._box.bounds, axis=1).max()
        return [
            side.names[0]
            for side in self._box.sides
            if np.abs((np.stack([start, end]) - side.start) @ side.normal).max() <= margin
        ]


@dataclass(frozen=True, eq=False)
class Meshed:
    """A domain that comes with its own grid and, from a deck, its own permeability."""

    grid: Grid
    tensors: np.ndarray | None = None  # (cells, d, d)
    notes: tuple[str, ...] = ()  # what the user should know of how the file was read
    unit: str = ""  # of the permeability, if the file states one
    shape: tuple[int, ...] | None = None  # a deck's own cells along each axis
    refine: Callable[[tuple[int, ...]], "Meshed"] | None = None  # splits each cell so many ways per axis

    @property
    def bounds(self) -> np.ndarray:
        return np.stack([self.grid.nodes.min(axis=0), self.grid.nodes.max(axis=0)], axis=1)

    @property
    def distinct_boundaries(self) -> list[str]:
        """The file's own groups, and the sides of the bounding box that share no face with them."""
        groups, sides = self.grid.boundaries, [side.names[0] for side in Box(self.bounds).sides]
        grouped = np.concatenate([[], *(faces for name, faces in groups.items() if name not in sides)])
        return [name for name in groups if name not in sides or not np.isin(groups[name], grouped).any()]


@dataclass(frozen=True, eq=False)
class Circle:
    """A disc; in 3D a ball or, if the centre has two coordinates, a vertical cylinder."""

    centre: np.ndarray
    radius: float

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(
            np.linalg.norm(points[..., : len(self.centre)] - self.centre, axis=-1) <= self.radius
        )

    def at(self, angles: np.ndarray) -> np.ndarray:
        """Points of its rim, in the plan."""
        return np.asarray(self.centre[:2] + self.radius * np.column_stack([np.cos(angles), np.sin(angles)]))

    def as_polygon(self, angles: np.ndarray) -> Polygon:
        """With corners at those rising angles. As a least-squares fit, it keeps each part's area."""
        after = np.diff(angles, append=angles[0] + 2 * np.pi)
        before = np.roll(after, 1)
        stretch = even = np.sqrt((before + after) / (np.sin(before) + np.sin(after)))
        for _ in range(_SWEEPS):  # a corner's stretch also moves the sides of its neighbours
            moved = before * (np.roll(stretch, 1) - stretch) + after * (np.roll(stretch, -1) - stretch)
            stretch = even - moved / (3 * (before + after))
        return Polygon(self.centre[:2] + stretch[:, None] * (self.at(angles) - self.centre[:2]))


@dataclass(frozen=True)
class Group:
    """The cells of a mesh that carry this name."""

    name: str


Domain = Box | Polygon | Meshed
Shape = Box | Polygon | Circle | Group

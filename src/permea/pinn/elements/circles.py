"""Polygons that stand in for circles, with short sides wherever a circle comes close to another line.

A side bulges from its arc. In a neck between a circle and its neighbour, that changes the neck's
conductance by up to (bulge / width)^2, and a large contrast can send the whole flow through the neck.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.resolution import resolution
from permea.problem.domain import Circle, Polygon
from permea.problem.problem import Problem

_MAX_BULGE = 0.025  # of a neck's width
_MAX_NECK_SIDES = {2: 4_000, 3: 100}  # added to all circles together
_PROBES = 256  # of K on each side of a circle


@dataclass(frozen=True, eq=False)
class Necks:
    """Discs in the plan, in which the polygons stray too far from their circles."""

    centres: np.ndarray
    radii: np.ndarray
    errors: np.ndarray  # relative, of the conductance in each

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty((0, 2)), np.empty(0), np.empty(0))

    def errors_in(self, mesh: Mesh) -> np.ndarray:
        """The worst in each cell."""
        errors = np.zeros(len(mesh))
        if len(self.radii):
            from scipy.spatial import KDTree

            held = KDTree(mesh.nodes[mesh.cells, :2].mean(axis=1)).query_ball_point(self.centres, self.radii)
            for cells, error in zip(held, self.errors, strict=True):
                errors[cells] = errors[cells].clip(error)
        return errors


@dataclass(frozen=True, eq=False)
class _Sides:
    """Those of all circles, in order."""

    circles: np.ndarray  # to which each belongs
    ends: np.ndarray  # (sides, 2, 2)
    lengths: np.ndarray
    bulges: np.ndarray

    @classmethod
    def of(cls, circles: Sequence[Circle], angles: Sequence[np.ndarray]) -> Self:
        owners = np.repeat(np.arange(len(circles)), [len(each) for each in angles])
        ends = np.concatenate([_edges(c.at(each)) for c, each in zip(circles, angles, strict=True)])
        lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
        return cls(owners, ends, lengths, lengths**2 / (8 * np.array([c.radius for c in circles])[owners]))

    def may_cross(self, bounds: np.ndarray) -> np.ndarray:
        """Whether each side or its arc may enter that box."""
        low, high = self.ends.min(axis=1) - self.bulges[:, None], self.ends.max(axis=1) + self.bulges[:, None]
        return np.asarray(((low <= bounds[:, 1]) & (high >= bounds[:, 0])).all(axis=1))


def polygons_for(
    problem: Problem, circles: Sequence[Circle], lines: Sequence[np.ndarray], tolerance: float, doublings: int
) -> tuple[list[Polygon], Necks]:
    """A polygon for each circle in the plan, given every other line as a chain of points.

    Every side is then halved `doublings` more times.
    """
    if not circles:
        return [], Necks.none()
    count = 4 * int(np.clip(1.25 * tolerance**-0.4, 8, 200))  # a lone circle's error falls as count^-2.5
    allowed, extent = min(np.sqrt(tolerance) / 2, _MAX_BULGE), np.ptp(problem.domain.bounds[:2], axis=1).max()
    # Circles with one centre share their corners' angles, which keeps a thin ring's width.
    centres = np.array([circle.centre for circle in circles])
    groups = (abs(centres[:, None] - centres).max(axis=2) < 1e-9 * extent).argmax(axis=1)
    # Where a neck is narrower than this, the flow takes the way through the circle instead.
    least_widths = np.array([circle.radius / (2 * _contrast(problem, circle) ** 2) for circle in circles])
    edges = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    angles = [np.linspace(0, 2 * np.pi, count, endpoint=False)] * len(circles)
    most = sum(map(len, angles)) + _MAX_NECK_SIDES[problem.dimension]
    least_bulge = 2 * resolution(problem) * extent
    # A circle that dwarfs the domain gets the bulge of one that fits in it.
    greatest_bulge = (np.pi / count) ** 2 * extent / 2
    while True:
        sides = _Sides.of(circles, angles)
        along, nearest = _widths(sides, groups[sides.circles], edges, sides.bulges / allowed)
        widths = np.maximum(nearest, least_widths[sides.circles])
        near = sides.may_cross(problem.domain.bounds[:2])
        coarse = near & (sides.bulges > allowed * widths)
        due = coarse & (sides.bulges > least_bulge)
        due |= near & (sides.bulges > greatest_bulge)
        if not due.any() or len(due) + due.sum() > most:
            break
        for group in np.unique(groups[sides.circles[due]]):
            members = np.flatnonzero(groups == group)
            new = _halved(angles[group], np.any([due[sides.circles == one] for one in members], axis=0))
            angles = [new if own == group else each for own, each in zip(groups, angles, strict=True)]
    coarse &= due | np.isfinite(along)  # a corner within round-off of a circle touches it
    # Past a ratio of 1, each further factor of e hides about as much flow again.
    ratios = sides.bulges[coarse] / widths[coarse].clip(1e-16 * extent)
    errors = np.minimum(ratios, 1) ** 2 + np.log(np.maximum(ratios, 1))
    necks = Necks(sides.ends[coarse].mean(axis=1), 2 * sides.lengths[coarse], errors)
    for _ in range(doublings):
        angles = [_halved(each, slice(None)) for each in angles]
    return [circle.as_polygon(each) for circle, each in zip(circles, angles, strict=True)], necks


def _halved(angles: np.ndarray, sides: np.ndarray | slice) -> np.ndarray:
    return np.union1d(angles, (angles + np.diff(angles, append=2 * np.pi) / 2)[sides])


def _widths(
    sides: _Sides, groups: np.ndarray, edges: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far each side is from lines that run along it, and from those or any corner; infinite past `reach`.

    A line that merely crosses a side is near one of its ends at most, and does not count.
    """
    import shapely

    edges, owners = np.concatenate([edges, sides.ends]), np.concatenate([np.full(len(edges), -1), groups])

    def distances(own: np.ndarray, others: np.ndarray, of_others: np.ndarray) -> np.ndarray:
        pairs = shapely.STRtree(others).query(own, "dwithin", reach)
        near, other = pairs[:, groups[pairs[0]] != of_others[pairs[1]]]
        least = np.full(len(own), np.inf)
        np.minimum.at(least, near, shapely.distance(own[near], others[other]))
        return least

    lines, corners = shapely.linestrings(edges), shapely.points(edges.reshape(-1, 2))
    along = np.maximum(*(distances(shapely.points(sides.ends[:, end]), lines, owners) for end in (0, 1)))
    return along, np.minimum(along, distances(shapely.linestrings(sides.ends), corners, owners.repeat(2)))


def _contrast(problem: Problem, circle: Circle) -> float:
    """The greatest factor by which K jumps across a circle; infinite if no probe is in the domain."""
    shares = np.arange(0.5, _PROBES) / _PROBES
    outward = circle.at(2 * np.pi * shares) - circle.centre
    points = circle.centre + np.multiply.outer([1 - 1e-7, 1 + 1e-7], outward)
    if problem.dimension == 3:
        heights = np.interp(shares * 37 % 1, [0, 1], problem.domain.bounds[2])
        points = np.dstack([points, [heights, heights]])
    points = points[:, problem.contains(points).all(axis=0)]
    if not points.size:
        return np.inf
    ratios = np.linalg.eigvals(np.linalg.solve(*map(problem.tensor_at, points))).real
    return float(np.maximum(ratios, 1 / ratios).max())


def _edges(ring: np.ndarray) -> np.ndarray:
    return np.stack([ring, np.roll(ring, -1, axis=0)], axis=1)

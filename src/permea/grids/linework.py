"""An outline and its interfaces as straight edges that meet only at their ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

FINEST = 2e-9  # resolution, as a share of the outline's extent


class Linework(NamedTuple):
    corners: np.ndarray
    edges: np.ndarray  # pairs of corners' numbers; none lies outside the outline
    resolution: float


def linework(outline: shapely.Polygon, interfaces: Sequence[shapely.Geometry], coarsest: float) -> Linework:
    """The `interfaces` are lines, or polygons whose rims count.

    Points closer than the share `coarsest` of the extent are one point, unless a shape is itself that fine.
    """
    extent = np.ptp(np.reshape(outline.bounds, (2, 2)), axis=0).max()
    narrowest = shapely.minimum_clearance([outline, *interfaces]).min()
    resolution = float(np.clip(narrowest / 4, FINEST * extent, coarsest * extent))
    lines = _joined(outline, interfaces, resolution)
    vertices, parts = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    # An interface may leave the outline at a grazing angle, so this test is finer than the merging.
    inside = shapely.dwithin(outline, shapely.points((vertices[:-1] + vertices[1:]) / 2), resolution / 100)
    corners, numbers = np.unique(vertices[first_within(vertices, resolution)], axis=0, return_inverse=True)
    edges = np.c_[numbers.ravel()[:-1], numbers.ravel()[1:]]
    edges = edges[inside & (parts[:-1] == parts[1:]) & (edges[:, 0] != edges[:, 1])]
    return Linework(corners, np.unique(np.sort(edges), axis=0), resolution)


def first_within(points: np.ndarray, reach: float) -> np.ndarray:
    """For each point, the lowest number of those that near to it."""
    return np.array([min(near) for near in KDTree(points).query_ball_point(points, reach)])


def _joined(
    outline: shapely.Polygon, interfaces: Sequence[shapely.Geometry], resolution: float
) -> shapely.Geometry:
    lines = outline.boundary
    for interface in interfaces:
        line = interface.boundary if shapely.get_dimensions(interface) == 2 else interface
        # A vertex that all but touches a line is put on it, from both sides.
        line = _moved_onto(line, lines, resolution)
        lines = shapely.snap(lines, line, resolution / 1000)
        lines = shapely.union(lines, shapely.snap(line, lines, resolution))
    return lines


def _moved_onto(line: shapely.Geometry, lines: shapely.Geometry, reach: float) -> shapely.Geometry:
    vertices = shapely.get_coordinates(line)
    shapely.prepare(lines)
    near = shapely.dwithin(lines, shapely.points(vertices), reach)
    links = shapely.shortest_line(lines, shapely.points(vertices[near]))
    vertices[near] = shapely.get_coordinates(links)[::2]
    return shapely.transform(line, lambda _: vertices)

"""An outline and its interfaces as straight edges that meet only at their ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

# Of the outline's extent: closer points are one point. The first holds where a shape is itself that fine.
_RESOLUTIONS = (1e-9, 1e-7)


class Linework(NamedTuple):
    corners: np.ndarray
    edges: np.ndarray  # pairs of corners' numbers; none lies outside the outline
    resolution: float


def linework(outline: shapely.Polygon, interfaces: Sequence[shapely.Geometry]) -> Linework:
    """The `interfaces` are lines, or polygons whose rims count."""
    extent = np.ptp(np.reshape(outline.bounds, (2, 2)), axis=0).max()
    narrowest = shapely.minimum_clearance([outline, *interfaces]).min()
    resolution = float(np.clip(narrowest / 10, *np.multiply(_RESOLUTIONS, extent)))
    lines = _joined(outline, interfaces, resolution)
    vertices, parts = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    # An interface may leave the outline at a grazing angle, so this test is finer than the merging.
    inside = shapely.dwithin(outline, shapely.points((vertices[:-1] + vertices[1:]) / 2), resolution / 100)
    merged = [min(same) for same in KDTree(vertices).query_ball_point(vertices, resolution)]
    corners, numbers = np.unique(vertices[merged], axis=0, return_inverse=True)
    edges = np.c_[numbers.ravel()[:-1], numbers.ravel()[1:]]
    edges = edges[inside & (parts[:-1] == parts[1:]) & (edges[:, 0] != edges[:, 1])]
    return Linework(corners, np.unique(np.sort(edges), axis=0), resolution)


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

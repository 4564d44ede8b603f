"""Delaunay triangulations that hold given edges.

They come from GEOS: Qhull's triangles can overlap where points lie within a millionth of their extent.
"""

import numpy as np
import shapely
from scipy.spatial import KDTree

_LEAST_HEIGHT = 1e-12  # of the extent: a lower triangle is three points of one line


def delaunay(points: np.ndarray) -> np.ndarray:
    """Counter-clockwise triangles, as rows of the points' numbers."""
    return _numbered(shapely.delaunay_triangles(shapely.multipoints(points)), points)


def constrained(points: np.ndarray, triangles: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Take out the triangles that are flat or in an edge's way, and fill the holes that the edges divide."""
    spans = points[triangles[:, 1:]] - points[triangles[:, :1]]
    flat = np.linalg.det(spans) <= _LEAST_HEIGHT * np.ptp(points) * abs(spans).max(axis=(1, 2))
    missing = ~has_edges(triangles[~flat], edges)
    if not (missing.any() or flat.any()):
        return triangles
    tree, removed = shapely.STRtree(shapely.polygons(points[triangles])), np.zeros(len(triangles), dtype=bool)
    lines = np.concatenate([edges[missing], _sides(triangles[flat])])
    removed[tree.query(shapely.linestrings(points[lines]), "intersects")[1]] = True
    walls = np.concatenate([rim(triangles[removed]), edges[~has_edges(triangles[~removed], edges)]])
    faces = shapely.get_parts(
        shapely.polygonize(shapely.linestrings(points[np.unique(np.sort(walls), axis=0)]))
    )
    face, holder = tree.query(shapely.point_on_surface(faces), "intersects")
    holes = faces[np.unique(face[removed[holder]])]
    return np.concatenate(
        [triangles[~removed], _numbered(shapely.constrained_delaunay_triangles(holes), points)]
    )


def has_edges(triangles: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Whether each edge, a pair of points' numbers, is a side of some triangle."""
    return np.isin(_keys(edges), _keys(_sides(triangles)))


def rim(triangles: np.ndarray) -> np.ndarray:
    """The sides that do not have exactly two triangles."""
    sides = _sides(triangles)
    _, first, counts = np.unique(_keys(sides), return_index=True, return_counts=True)
    return sides[first[counts != 2]]


def _numbered(collections: shapely.Geometry | np.ndarray, points: np.ndarray) -> np.ndarray:
    rings = shapely.get_coordinates(shapely.orient_polygons(collections))
    return np.asarray(KDTree(points).query(rings)[1].reshape(-1, 4)[:, :3])


def _sides(triangles: np.ndarray) -> np.ndarray:
    return np.stack([triangles, np.roll(triangles, 1, axis=1)], axis=-1).reshape(-1, 2)


def _keys(pairs: np.ndarray) -> np.ndarray:
    """One number for each pair, whichever way round."""
    return np.asarray(np.sort(pairs).astype(np.int64) @ [1 << 32, 1])

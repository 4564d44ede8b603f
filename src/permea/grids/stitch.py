"""Repairs for meshes whose cells touch without sharing nodes, which would otherwise act as walls."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from permea.errors import InputError
from permea.grids.elements import grid_from_cells, number_rows, split_edges
from permea.grids.grid import OUTSIDE, Grid, Ragged
from permea.grids.locate import locate

_TOUCHING = 1e-6  # the distance of a node from an edge that it lies on, over the edge's length


def first_coincident(nodes: np.ndarray) -> np.ndarray:
    """For each node, the first node at the same place."""
    numbers, _ = number_rows(nodes)
    distinct = nodes[np.unique(numbers, return_index=True)[1]]
    pairs = KDTree(distinct).query_pairs(1e-11 * np.ptp(nodes, axis=0).max(), output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(distinct),) * 2)
    clusters = connected_components(links, directed=False)[1][numbers]
    return np.unique(clusters, return_index=True)[1][clusters]


def with_hanging_nodes(grid: Grid) -> Grid:
    """A 2D grid in which a node that lies on another cell's edge is a corner of that cell too."""
    assert grid.cell_nodes is not None
    faces, polygons = grid.boundary_faces, grid.cell_nodes
    ends = grid.face_nodes.values.reshape(-1, 2)[faces]
    candidates = np.unique(ends)
    near = KDTree(grid.nodes[candidates]).query_ball_point(
        grid.face_centres[faces], grid.face_areas[faces] / 2
    )
    edges = np.repeat(np.arange(len(faces)), [len(found) for found in near])
    nodes = candidates[np.concatenate(near).astype(int)]
    plane = grid.nodes @ [1, 1j]
    start, end = plane[ends[edges].T]
    place = (plane[nodes] - start) / (end - start)  # along the edge, and across it
    hanging = (abs(place.imag) < _TOUCHING) & (abs(place.real - 0.5) < 0.5 - _TOUCHING)
    hanging &= ~_is_corner(polygons, grid.face_cells[faces[edges], 0], nodes)
    if not hanging.any():
        return grid
    polygons = split_edges(polygons, ends[edges[hanging]], nodes[hanging], place.real[hanging])
    return grid_from_cells(grid.nodes, polygons)


def _is_corner(polygons: Ragged, cells: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    corners = polygons.take(cells)
    return np.logical_or.reduceat(corners.values == nodes[corners.rows], corners.offsets[:-1])


def check_no_inner_walls(grid: Grid) -> None:
    """Refuse a grid with a cell just beyond one of its boundary faces."""
    faces = grid.boundary_faces
    cells = grid.face_cells[faces, 0]
    steps = 1e-3 * grid.cell_volumes[cells] / grid.face_areas[faces] ** 2
    beyond = locate(grid, grid.face_centres[faces] + steps[:, None] * grid.face_normals[faces])
    walls = faces[(beyond != OUTSIDE) & (beyond != cells)]
    if len(walls):
        raise InputError(
            f"cells touch or overlap at {tuple(grid.face_centres[walls[0]].tolist())} without sharing a face; "
            "make the mesh conforming (in Gmsh: Coherence or BooleanFragments)"
        )

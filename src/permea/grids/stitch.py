"""A grid from the elements of a mesh file, joined where they touch without sharing nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from permea.errors import InputError
from permea.grids.elements import bounding_sides, grid_from_cells, number_rows, split_edges
from permea.grids.grid import OUTSIDE, Grid, Ragged
from permea.grids.limits import check_cell_count
from permea.grids.locate import locate

_TOUCHING = 1e-6  # the distance of a node from an edge that it lies on, over the edge's length


@dataclass(frozen=True, eq=False)
class Elements:
    corners: Ragged
    groups: Mapping[str, np.ndarray]  # name -> elements


def stitched_grid(
    nodes: np.ndarray,
    cells: Elements,
    dimension: int = 2,
    faces: Elements | None = None,
    node_groups: Mapping[str, np.ndarray] | None = None,
) -> tuple[Grid, tuple[str, ...]]:
    """The grid and notes on it. Groups of `faces` and of nodes name its boundaries."""
    check_cell_count([len(cells.corners)], "the mesh")
    for elements in filter(None, (cells, faces)):
        if ((elements.corners.values < 0) | (elements.corners.values >= len(nodes))).any():
            raise InputError("an element refers to a node that the file does not hold")
    used = np.flatnonzero(np.bincount(cells.corners.values))
    places = _coordinates(nodes[used], dimension)
    kept, merged = np.unique(
        _first_coincident(places, 1e-11 * np.ptp(places, axis=0).max()), return_inverse=True
    )
    numbers = np.full(len(nodes), len(kept))  # that of no cell's node
    numbers[used] = merged
    corners = Ragged(cells.corners.offsets, numbers[cells.corners.values])
    # Gmsh 2 lists an element once for each group that it is in.
    _, firsts, copies = np.unique(_identities(corners), return_index=True, return_inverse=True)
    grid = grid_from_cells(places[kept], corners.take(np.sort(firsts)))
    grid = _with_hanging_nodes(grid) if dimension == 2 else grid
    _check_no_inner_walls(grid)

    notes = [f"{len(used) - len(kept):,} nodes coincide with others, and were merged."] * (
        len(kept) < len(used)
    )
    boundaries = _named_faces(grid, faces, numbers) if faces else {}
    if inner := [name for name, members in boundaries.items() if not len(members)]:
        notes.append(f"These groups are not on the boundary, and have no effect: {', '.join(inner)}.")
    rings = grid.face_nodes.take(grid.boundary_faces)
    for name, members in (node_groups or {}).items():
        covered = np.isin(rings.values, numbers[np.asarray(members, dtype=int)])
        boundaries.setdefault(name, grid.boundary_faces[np.logical_and.reduceat(covered, rings.offsets[:-1])])
    boundaries = {name: members for name, members in boundaries.items() if len(members)}
    boundaries |= {name: side for name, side in bounding_sides(grid).items() if name not in boundaries}
    cell_numbers = firsts.argsort().argsort()[copies]
    groups = {name: np.unique(cell_numbers[members]) for name, members in cells.groups.items()}
    return replace(grid, boundaries=boundaries, cell_groups=groups), tuple(notes)


def _coordinates(nodes: np.ndarray, dimension: int) -> np.ndarray:
    if nodes.ndim != 2 or nodes.shape[1] < dimension or not (abs(nodes) < 1e30).all():
        raise InputError(f"each node needs {dimension} finite coordinates")
    extents = np.ptp(nodes, axis=0)
    if (extents[dimension:] > 1e-9 * extents.max()).any():
        raise InputError(
            "has surface cells only, and they do not lie in a plane of constant z. For a solid, mesh its "
            "volume too (in Gmsh, with a physical group); for a section, draw it in x and y"
        )
    return nodes[:, :dimension]


def _identities(corners: Ragged) -> np.ndarray:
    """A number for each element, equal for elements with the same nodes."""
    numbers, taken = np.empty(len(corners), dtype=np.int64), 0
    for length in np.unique(corners.lengths):
        members = np.flatnonzero(corners.lengths == length)
        ranks, count = number_rows(np.sort(corners.take(members).values.reshape(-1, length), axis=1))
        numbers[members], taken = taken + ranks, taken + count
    return numbers


def _named_faces(grid: Grid, faces: Elements, node_numbers: np.ndarray) -> dict[str, np.ndarray]:
    """The boundary faces that are among the elements of each group."""
    rings = grid.face_nodes.take(grid.boundary_faces)
    both = Ragged.from_lengths(
        np.concatenate([rings.lengths, faces.corners.lengths]),
        np.concatenate([rings.values, node_numbers[faces.corners.values]]),
    )
    own, listed = np.split(_identities(both), [len(rings)])
    return {
        name: grid.boundary_faces[np.isin(own, listed[members])] for name, members in faces.groups.items()
    }


def _first_coincident(nodes: np.ndarray, tolerance: float) -> np.ndarray:
    """For each node, the first node at the same place."""
    numbers, _ = number_rows(nodes)
    distinct = nodes[np.unique(numbers, return_index=True)[1]]
    pairs = KDTree(distinct).query_pairs(tolerance, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(distinct),) * 2)
    clusters = connected_components(links, directed=False)[1][numbers]
    return np.unique(clusters, return_index=True)[1][clusters]


def _with_hanging_nodes(grid: Grid) -> Grid:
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


def _check_no_inner_walls(grid: Grid) -> None:
    """Refuse a grid with a cell just beyond one of its boundary faces."""
    faces = grid.boundary_faces
    cells = grid.face_cells[faces, 0]
    steps = 1e-3 * grid.cell_volumes[cells] / grid.face_areas[faces] ** 2
    beyond = locate(grid, grid.face_centres[faces] + steps[:, None] * grid.face_normals[faces])
    walls = faces[(beyond != OUTSIDE) & (beyond != cells)]
    if len(walls):
        raise InputError(
            f"cells touch or overlap at {tuple(grid.face_centres[walls[0]].tolist())} without sharing a "
            "face; make the mesh conforming (in Gmsh: Coherence or BooleanFragments)"
        )

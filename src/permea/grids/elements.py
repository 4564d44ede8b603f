"""Grids from cells that are given by their corners: polygons, tetrahedra, pyramids, wedges and hexahedra."""

from dataclasses import replace

import numpy as np

from permea.errors import InputError
from permea.grids.grid import OUTSIDE, Grid, Ragged, sum_by

# By the number of corners, in VTK's order: the faces, turning about their outward normals. -1 pads.
_FACES = {
    4: [(0, 2, 1, -1), (0, 1, 3, -1), (1, 2, 3, -1), (2, 0, 3, -1)],
    5: [(0, 3, 2, 1), (0, 1, 4, -1), (1, 2, 4, -1), (2, 3, 4, -1), (3, 0, 4, -1)],
    6: [(0, 2, 1, -1), (3, 4, 5, -1), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    8: [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)],
}
_MIRRORED = {4: [0, 2, 1, 3], 5: [0, 3, 2, 1, 4], 6: [0, 2, 1, 3, 5, 4], 8: [0, 3, 2, 1, 4, 7, 6, 5]}


def grid_from_cells(nodes: np.ndarray, cell_nodes: Ragged) -> Grid:
    """Join the cells along the faces whose nodes they share. Cells may turn either way."""
    if nodes.shape[1] == 2:
        cell_nodes = _counter_clockwise(nodes, cell_nodes)
        cells, rings = cell_nodes.rows, np.stack([cell_nodes.values, cell_nodes.successors], axis=1)
    else:
        cell_nodes, cells, rings = _solid_sides(nodes, cell_nodes)
    rings[rings == np.roll(rings, 1, axis=1)] = -1  # a corner may be given twice
    proper = (rings >= 0).sum(axis=1) >= nodes.shape[1]
    cells, rings = cells[proper], rings[proper]
    _refuse(np.bincount(cells, minlength=len(cell_nodes)) <= nodes.shape[1], "is flat", nodes, cell_nodes)

    sides = Ragged.grouping(*number_rows(np.sort(rings, axis=1)))
    first, last = sides.values[sides.offsets[:-1]], sides.values[sides.offsets[1:] - 1]
    face_cells = np.stack([cells[first], np.where(first == last, OUTSIDE, cells[last])], axis=1)
    present = rings[first] >= 0
    grid = Grid.from_faces(nodes, Ragged.from_lengths(present.sum(axis=1), rings[first][present]), face_cells)

    # Two cells on the same side of their face leave one of them open.
    inner = grid.interior_faces
    owners = np.concatenate([face_cells[:, 0], face_cells[inner, 1]])
    normals = np.concatenate([grid.face_normals, -grid.face_normals[inner]])
    surfaces = sum_by(owners, np.linalg.norm(normals, axis=1), len(cell_nodes))
    overlapping = np.linalg.norm(sum_by(owners, normals, len(cell_nodes)), axis=1) > 1e-6 * surfaces
    overlapping[face_cells[sides.lengths > 2, 0]] = True
    _refuse(overlapping, "overlaps another", nodes, cell_nodes)
    flat = grid.cell_volumes <= 1e-13 * surfaces ** (grid.dimension / (grid.dimension - 1))
    _refuse(flat, "is flat or twisted", nodes, cell_nodes)
    return replace(grid, cell_nodes=cell_nodes)


def number_rows(table: np.ndarray) -> tuple[np.ndarray, int]:
    """A number for each row, equal for equal rows and rising with them, and how many there are."""
    order = np.lexsort(table.T[::-1])
    new = np.ones(len(table), dtype=bool)
    new[1:] = (table[order[1:]] != table[order[:-1]]).any(axis=1)
    numbers = np.empty(len(table), dtype=np.int64)
    numbers[order] = np.cumsum(new) - 1
    return numbers, int(new.sum())


def split_edges(rings: Ragged, edges: np.ndarray, nodes: np.ndarray, shares: np.ndarray) -> Ragged:
    """Put each of `nodes` into every ring that has its edge, `shares` of the way from its first end."""
    if not len(nodes):
        return rings
    base = np.int64(max(rings.values.max(), edges.max())) + 1
    keys = np.concatenate([edges @ [base, 1], edges @ [1, base]])
    order = np.lexsort([np.concatenate([shares, -shares]), keys])
    wanted = rings.values * base + rings.successors
    first, last = np.searchsorted(keys[order], [wanted, wanted + 1])
    places, taken = ranges(first, last)
    values = np.insert(rings.values, places + 1, np.tile(nodes, 2)[order[taken]])
    return Ragged(rings.offsets + np.searchsorted(places, rings.offsets), values)


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair (i, n) with starts[i] <= n < stops[i]."""
    counts = np.maximum(stops - starts, 0)
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (starts + counts - np.cumsum(counts))[owners]


def bounding_sides(grid: Grid) -> dict[str, np.ndarray]:
    """The boundary faces that lie on each side of the grid's bounding box, for the sides that have any."""
    faces = grid.boundary_faces
    rings = grid.face_nodes.take(faces)
    places = grid.nodes[rings.values]
    sides = {}
    for axis, along in zip("xyz", places.T, strict=False):
        for end, level in (("min", along.min()), ("max", along.max())):
            on_side = np.logical_and.reduceat(abs(along - level) <= 1e-7 * np.ptp(along), rings.offsets[:-1])
            if on_side.any():
                sides[axis + end] = faces[on_side]
    return sides


def _counter_clockwise(nodes: np.ndarray, polygons: Ragged) -> Ragged:
    rows = polygons.rows
    origins = nodes[polygons.values[polygons.offsets[rows]]]
    start, end = nodes[polygons.values] - origins, nodes[polygons.successors] - origins
    areas = sum_by(rows, start[:, 0] * end[:, 1] - start[:, 1] * end[:, 0], len(polygons))
    forward = np.arange(len(rows))
    backward = polygons.offsets[rows] + polygons.offsets[rows + 1] - 1 - forward
    return Ragged(polygons.offsets, polygons.values[np.where(areas[rows] < 0, backward, forward)])


def _solid_sides(nodes: np.ndarray, solids: Ragged) -> tuple[Ragged, np.ndarray, np.ndarray]:
    """The solids turned right side out, and the cell and the four (or three and -1) nodes of each side."""
    values, cells, rings = solids.values.copy(), [], []
    for count in np.unique(solids.lengths):
        members = np.flatnonzero(solids.lengths == count)
        places = solids.offsets[members, None] + np.arange(count)
        corners = nodes[values[places]]
        corners -= corners[:, :1]
        volumes = np.zeros(len(members))
        for a, b, c, d in _FACES[count]:
            across = corners[:, a if d < 0 else d] - corners[:, b]
            volumes += np.einsum("ci,ci->c", np.cross(corners[:, c] - corners[:, a], across), corners[:, a])
        values[places[volumes < 0]] = values[places[volumes < 0][:, _MIRRORED[count]]]
        padded = np.pad(values[places], [(0, 0), (0, 1)], constant_values=-1)
        cells.append(members.repeat(len(_FACES[count])))
        rings.append(padded[:, _FACES[count]].reshape(-1, 4))
    return Ragged(solids.offsets, values), np.concatenate(cells), np.concatenate(rings)


def _refuse(bad: np.ndarray, cause: str, nodes: np.ndarray, cell_nodes: Ragged) -> None:
    if bad.any():
        corner = nodes[cell_nodes.values[cell_nodes.offsets[bad.argmax()]]]
        raise InputError(f"the cell with a corner at {tuple(corner.tolist())} {cause}")

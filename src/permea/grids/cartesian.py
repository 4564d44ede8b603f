"""Rectilinear grids, with their geometry in closed form."""

from collections.abc import Sequence

import numpy as np

from permea.grids.grid import OUTSIDE, Grid, Ragged

# The corners of a segment, a square and a cube, in VTK's order.
_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
_CORNERS: dict[int, Sequence[tuple[int, ...]]] = {
    1: [(0,), (1,)],
    2: _SQUARE,
    3: [(i, j, k) for k in (0, 1) for i, j in _SQUARE],
}


def box_grid(box: Sequence[Sequence[float]] | np.ndarray, shape: Sequence[int]) -> Grid:
    """Equal cells in a box, given as [min, max] per axis."""
    return cartesian_grid([np.linspace(low, high, n + 1) for (low, high), n in zip(box, shape, strict=True)])


def cartesian_grid(axes: Sequence[np.ndarray]) -> Grid:
    """The grid with these increasing node coordinates along each axis.

    Cells are numbered as an array indexed [ix, iy(, iz)] is flattened. The sides are named xmin to zmax.
    """
    axes = tuple(np.asarray(axis, dtype=float) for axis in axes)
    shape = tuple(len(axis) - 1 for axis in axes)
    nodes = _lattice(axes)
    node_numbers = np.arange(len(nodes), dtype=np.int32).reshape([n + 1 for n in shape])
    layers = [_faces_across(axis, axes, node_numbers) for axis in range(len(axes))]
    face_nodes, face_cells, normals, centres = (np.concatenate(part) for part in zip(*layers, strict=True))
    outer = np.flatnonzero(face_cells[:, 1] == OUTSIDE)
    return Grid(
        nodes,
        Ragged.from_table(face_nodes),
        face_cells,
        normals,
        centres,
        cell_centres=_lattice([_midpoints(axis) for axis in axes]),
        cell_volumes=_outer_product([np.diff(axis) for axis in axes]),
        boundaries={
            "xyz"[axis] + end: outer[sign * normals[outer, axis] > 0]
            for axis in range(len(axes))
            for end, sign in (("min", -1), ("max", 1))
        },
        cell_nodes=Ragged.from_table(_corner_table(node_numbers, range(len(axes)))),
        axes=axes,
    )


def _faces_across(
    axis: int, axes: tuple[np.ndarray, ...], node_numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, cells, normals and centres of the faces perpendicular to one axis."""
    shape = [len(ticks) - 1 for ticks in axes]
    cells = np.arange(np.prod(shape)).reshape(shape)
    outside = np.full_like(cells.take([0], axis), OUTSIDE)
    below, above = (
        np.concatenate([outside, cells], axis).ravel(),
        np.concatenate([cells, outside], axis).ravel(),
    )
    first = below == OUTSIDE
    face_cells = np.stack([np.where(first, above, below), np.where(first, OUTSIDE, above)], axis=1)
    areas = _outer_product([np.ones_like(t) if a == axis else np.diff(t) for a, t in enumerate(axes)])
    normals = np.zeros((len(areas), len(axes)))
    normals[:, axis] = np.where(first, -areas, areas)
    centres = _lattice([t if a == axis else _midpoints(t) for a, t in enumerate(axes)])
    along = [a for a in range(len(axes)) if a != axis]
    return _corner_table(node_numbers, along), face_cells, normals, centres


def _corner_table(node_numbers: np.ndarray, spanned: Sequence[int]) -> np.ndarray:
    """The corners of every segment, square or cube of the lattice that spans the given axes."""
    columns = []
    for corner in _CORNERS[len(spanned)]:
        window = [slice(None)] * node_numbers.ndim
        for axis, step in zip(spanned, corner, strict=True):
            window[axis] = slice(1, None) if step else slice(-1)
        columns.append(node_numbers[tuple(window)].ravel())
    return np.stack(columns, axis=1)


def _midpoints(ticks: np.ndarray) -> np.ndarray:
    return (ticks[:-1] + ticks[1:]) / 2


def _lattice(axes: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, len(axes))


def _outer_product(factors: Sequence[np.ndarray]) -> np.ndarray:
    return np.prod(np.meshgrid(*factors, indexing="ij", copy=False), axis=0).ravel()

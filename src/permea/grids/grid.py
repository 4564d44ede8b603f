"""The one grid type: polygons in 2D, polyhedra in 3D, described by their faces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

OUTSIDE = -1


def sum_by(index: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Add the rows of `values` (n,) or (n, k) into `count` bins."""
    if values.ndim == 1:
        return np.bincount(index, values, count).astype(float, copy=False)
    return np.stack([sum_by(index, column, count) for column in values.T], axis=1)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of unequal length: row i is `values[offsets[i] : offsets[i + 1]]`."""

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def from_table(cls, table: np.ndarray) -> Self:
        return cls(np.arange(len(table) + 1) * table.shape[1], table.ravel())

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, values: np.ndarray) -> Self:
        return cls(np.concatenate([[0], np.cumsum(lengths)]), values)

    @classmethod
    def grouping(cls, keys: np.ndarray, count: int) -> Self:
        """Row k lists the positions at which `keys` equals k."""
        return cls.from_lengths(np.bincount(keys, minlength=count), np.argsort(keys, kind="stable"))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def rows(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def successors(self) -> np.ndarray:
        """For each value, the next one around its row."""
        following = np.arange(1, len(self.values) + 1)
        following[self.offsets[1:] - 1] = self.offsets[:-1]
        return self.values[following]

    def take(self, rows: np.ndarray) -> Self:
        """The given rows, in the given order."""
        lengths = self.lengths[rows]
        shifts = self.offsets[rows] - (np.cumsum(lengths) - lengths)
        return self.from_lengths(lengths, self.values[np.repeat(shifts, lengths) + np.arange(lengths.sum())])


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells and the faces between them.

    A face has one cell on each side, so the side of a cell at a fault or a hanging node is several faces.
    The faces of a cell close it. Faces need not be planar.
    """

    nodes: np.ndarray  # (nodes, dimension)
    face_nodes: Ragged  # in order around the face, either way round
    face_cells: np.ndarray  # (faces, 2); the second is OUTSIDE on the boundary
    face_normals: np.ndarray  # as long as the face is large, pointing out of the first cell
    face_centres: np.ndarray
    cell_centres: np.ndarray
    cell_volumes: np.ndarray
    boundaries: Mapping[str, np.ndarray] = field(default_factory=dict)  # name -> faces; may overlap
    cell_groups: Mapping[str, np.ndarray] = field(default_factory=dict)  # name -> cells
    cell_nodes: Ragged | None = None  # corners to draw: counter-clockwise in 2D, in VTK's order in 3D
    face_multipliers: np.ndarray | None = None  # of each face's transmissibility; 0 seals it
    # Where cells connect without touching (a pinch-out): the face's centre on its second cell minus
    # its centre on its first.
    face_gaps: np.ndarray | None = None
    axes: tuple[np.ndarray, ...] | None = None  # of a Cartesian grid: the node coordinates along each axis

    @classmethod
    def from_faces(cls, nodes: np.ndarray, face_nodes: Ragged, face_cells: np.ndarray, **labels: Any) -> Self:
        """Compute the geometry. `labels` are the optional fields.

        The order of a face's nodes must give the normal out of its first cell: in 2D that cell is on the
        left of the edge, in 3D the right-hand rule holds. A cell that is inside out gets a negative volume.
        """
        measure = _edge_geometry if nodes.shape[1] == 2 else _polygon_geometry
        normals, centres = measure(nodes, face_nodes)
        cell_centres, volumes = _cell_geometry(face_cells, normals, centres, labels.get("face_gaps"))
        return cls(nodes, face_nodes, face_cells, normals, centres, cell_centres, volumes, **labels)

    @property
    def dimension(self) -> int:
        return self.nodes.shape[1]

    @property
    def cell_count(self) -> int:
        return len(self.cell_volumes)

    @property
    def face_count(self) -> int:
        return len(self.face_cells)

    @cached_property
    def face_areas(self) -> np.ndarray:
        return np.sqrt(np.einsum("fi,fi->f", self.face_normals, self.face_normals))

    @cached_property
    def boundary_faces(self) -> np.ndarray:
        return np.flatnonzero(self.face_cells[:, 1] == OUTSIDE)

    @cached_property
    def interior_faces(self) -> np.ndarray:
        return np.flatnonzero(self.face_cells[:, 1] != OUTSIDE)


def _edge_geometry(nodes: np.ndarray, face_nodes: Ragged) -> tuple[np.ndarray, np.ndarray]:
    start, end = nodes[face_nodes.values[::2]], nodes[face_nodes.values[1::2]]
    return (end - start)[:, ::-1] * [1.0, -1.0], (start + end) / 2


def _polygon_geometry(nodes: np.ndarray, face_nodes: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Normals and centroids, from a fan of triangles about the mean of each face's nodes."""
    faces, count = face_nodes.rows, len(face_nodes)
    hubs = sum_by(faces, nodes[face_nodes.values], count) / face_nodes.lengths[:, None]
    start, end = nodes[face_nodes.values] - hubs[faces], nodes[face_nodes.successors] - hubs[faces]
    triangles = np.cross(start, end) / 2
    normals = sum_by(faces, triangles, count)
    weights = np.einsum("ti,ti->t", triangles, normals[faces])
    return normals, hubs + _weighted_mean(faces, (start + end) / 3, weights, count)


def _cell_geometry(
    face_cells: np.ndarray, normals: np.ndarray, centres: np.ndarray, gaps: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Centroids and volumes, from a cone over each face with its tip at the mean of the faces' centres."""
    inner = face_cells[:, 1] != OUTSIDE
    cells = np.concatenate([face_cells[:, 0], face_cells[inner, 1]])
    normals = np.concatenate([normals, -normals[inner]])
    centres = np.concatenate([centres, (centres if gaps is None else centres + gaps)[inner]])
    count, dimension = cells.max() + 1, normals.shape[1]
    tips = _weighted_mean(cells, centres, np.ones(len(cells)), count)
    centres -= tips[cells]
    cones = np.einsum("hi,hi->h", normals, centres) / dimension
    shifts = _weighted_mean(cells, centres, cones, count) * dimension / (dimension + 1)
    return tips + shifts, sum_by(cells, cones, count)


def _weighted_mean(index: np.ndarray, points: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    totals = sum_by(index, weights, count)
    return sum_by(index, points * weights[:, None], count) / np.where(totals == 0, 1, totals)[:, None]

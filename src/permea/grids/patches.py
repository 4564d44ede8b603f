"""Cells and faces as segments, quadrilaterals and hexahedra, for quadrature. Corners may coincide."""

from dataclasses import dataclass
from functools import cache, reduce
from typing import Self

import numpy as np

from permea.grids.grid import Grid, Ragged

# By the number of corners, in VTK's order: those at the corners of the unit cube, its last axis fastest.
_AS_HEXAHEDRON = {
    4: [0, 1, 2, 2, 3, 3, 3, 3],
    5: [0, 1, 3, 2, 4, 4, 4, 4],
    6: [0, 1, 2, 2, 3, 4, 5, 5],
    8: [0, 1, 3, 2, 4, 5, 7, 6],
}


@dataclass(frozen=True, eq=False)
class Patches:
    """Multilinear images of a unit cube with one, two or three axes."""

    corners: np.ndarray  # (2 ** axes, patches, dimension)
    owners: np.ndarray  # the cell or face that each is part of
    halvings: np.ndarray  # (patches, axes): how often it has been cut along each

    @classmethod
    def of_cells(cls, grid: Grid, cells: np.ndarray) -> Self:
        assert grid.cell_nodes is not None
        corners = grid.cell_nodes.take(cells)
        if grid.dimension == 2:
            return cls._of_polygons(grid.nodes, corners)
        table = np.zeros((max(_AS_HEXAHEDRON) + 1, 8), dtype=int)
        table[list(_AS_HEXAHEDRON)] = list(_AS_HEXAHEDRON.values())
        places = corners.offsets[:-1] + table[corners.lengths].T
        return cls._whole(grid.nodes[corners.values[places]], np.arange(len(cells)))

    @classmethod
    def of_faces(cls, grid: Grid, faces: np.ndarray) -> Self:
        rings = grid.face_nodes.take(faces)
        if grid.dimension == 3:
            return cls._of_polygons(grid.nodes, rings)
        return cls._whole(grid.nodes[rings.values.reshape(-1, 2).T], np.arange(len(faces)))

    @classmethod
    def _of_polygons(cls, nodes: np.ndarray, rings: Ragged) -> Self:
        """Triangles and quadrilaterals as they are; the others as a fan about the mean of their corners."""
        small, large = np.flatnonzero(rings.lengths <= 4), np.flatnonzero(rings.lengths > 4)
        places = rings.offsets[small] + np.minimum([[0], [1], [3], [2]], rings.lengths[small] - 1)
        fans = rings.take(large)
        hubs = (np.add.reduceat(nodes[fans.values], fans.offsets[:-1]) / fans.lengths[:, None])[fans.rows]
        blades = np.stack([nodes[fans.values], nodes[fans.successors], hubs, hubs])
        corners = np.concatenate([nodes.take(rings.values[places], axis=0), blades], axis=1)
        return cls._whole(corners, np.concatenate([small, large[fans.rows]]))

    @classmethod
    def _whole(cls, corners: np.ndarray, owners: np.ndarray) -> Self:
        return cls(corners, owners, np.zeros((len(owners), len(corners).bit_length() - 1), dtype=int))

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def axes(self) -> int:
        return self.halvings.shape[1]

    def take(self, which: np.ndarray) -> Self:
        # Indexing would interleave the corners in memory, which slows every reduction over them.
        return type(self)(self.corners.take(which, 1), self.owners[which], self.halvings.take(which, 0))

    def ends(self, axis: int) -> np.ndarray:
        """The corners at the start and at the end of an axis: (2, corners, patches, dimension)."""
        return self.corners[
            np.moveaxis(np.arange(2**self.axes).reshape([2] * self.axes), axis, 0).reshape(2, -1)
        ]

    def halved(self, axes: np.ndarray) -> Self:
        """Cut each patch in two, across its own one of `axes`."""
        bits = 1 << (self.axes - 1 - axes)
        numbers = np.arange(len(self.corners))[:, None]
        middles = (self.corners + self.corners[numbers ^ bits, np.arange(len(self))]) / 2
        upper = (numbers & bits > 0)[..., None]
        halves = np.where(upper, middles, self.corners), np.where(upper, self.corners, middles)
        halvings = self.halvings + (np.arange(self.axes) == axes[:, None])
        return type(self)(np.concatenate(halves, axis=1), np.tile(self.owners, 2), np.tile(halvings, (2, 1)))

    def gauss_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Points (n, patches, dimension) and weights (n, patches), two along each axis."""
        points, *tangents = np.tensordot(_shape_functions(self.axes), self.corners - self.corners[0], 1)
        if self.axes == 1:
            sizes = np.linalg.norm(tangents[0], axis=-1)
        elif self.corners.shape[2] == 2:
            sizes = abs(tangents[0][..., 0] * tangents[1][..., 1] - tangents[0][..., 1] * tangents[1][..., 0])
        elif self.axes == 2:
            sizes = np.linalg.norm(np.cross(*tangents), axis=-1)
        else:
            sizes = abs(np.einsum("npi,npi->np", np.cross(*tangents[:2]), tangents[2]))
        return points + self.corners[0], sizes / len(points)


@cache
def _shape_functions(axes: int) -> np.ndarray:
    """The value, then each derivative, of each corner's function at each Gauss point."""
    values = 0.5 + np.array([[1, -1], [-1, 1]]) / np.sqrt(12)
    slopes = np.array([[-1.0, 1.0], [-1.0, 1.0]])
    return np.stack(
        [
            reduce(np.kron, [slopes if a == along else values for a in range(axes)])
            for along in range(-1, axes)
        ]
    )

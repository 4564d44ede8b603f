"""A conforming mesh of simplices, refined by bisecting longest edges."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import factorial
from typing import Self

import numpy as np

from permea.grids.elements import grid_from_cells, number_rows
from permea.grids.grid import Grid, Ragged
from permea.pinn.elements.simplex import barycentric

_FINEST = 1e-13  # of the largest coordinate: nothing smaller is split, as round-off would blur it


@dataclass(frozen=True, eq=False)
class Mesh:
    """Each cell lists its nodes in rising order, so that neighbours see a shared face alike."""

    nodes: np.ndarray
    cells: np.ndarray  # (cells, dimension + 1)
    zones: np.ndarray  # of each cell, as `Problem.zone_at` counts them

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def dimension(self) -> int:
        return self.nodes.shape[1]

    @cached_property
    def jacobians(self) -> np.ndarray:
        """Of the maps from the unit simplex."""
        corners = self.nodes[self.cells]
        return (corners[:, 1:] - corners[:, :1]).transpose(0, 2, 1)

    @cached_property
    def inverses(self) -> np.ndarray:
        return np.linalg.inv(self.jacobians)

    @cached_property
    def volumes(self) -> np.ndarray:
        return np.abs(np.linalg.det(self.jacobians)) / factorial(self.dimension)

    @cached_property
    def divisible(self) -> np.ndarray:
        lengths, finest = np.abs(self.jacobians).max(axis=(1, 2)), _FINEST * np.abs(self.nodes).max()
        heights = self.volumes / lengths ** (self.dimension - 1)
        return np.asarray((lengths > finest) & (heights > finest / 10))

    @cached_property
    def face_nodes(self) -> np.ndarray:
        """The nodes (cells, faces, dimension) of the face opposite each corner."""
        return self.cells[:, list(combinations(range(self.dimension + 1), self.dimension))[::-1]]

    @cached_property
    def faces(self) -> np.ndarray:
        """A number for each cell's faces (cells, faces), shared with its neighbours."""
        return number_rows(self.face_nodes.reshape(-1, self.dimension))[0].reshape(self.cells.shape)

    @cached_property
    def rim(self) -> tuple[np.ndarray, np.ndarray]:
        """The cell, and the opposite corner, of each face on the boundary."""
        cells, corners = np.nonzero(np.bincount(self.faces.ravel())[self.faces] == 1)
        return cells, corners

    @cached_property
    def rim_areas(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.face_normals(*self.rim), axis=1))

    def face_normals(self, cells: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """Out of the cells, through the faces opposite those corners; as long as the faces are large."""
        slopes = np.concatenate([-self.inverses[cells].sum(axis=1, keepdims=True), self.inverses[cells]], 1)
        return np.asarray(
            -self.dimension * self.volumes[cells, None] * slopes[np.arange(len(cells)), corners]
        )

    @cached_property
    def grid(self) -> Grid:
        return grid_from_cells(self.nodes, Ragged.from_table(self.cells))

    def place(self, local: np.ndarray) -> np.ndarray:
        """Points of the unit simplex, in every cell: (cells, points, dimension)."""
        return np.asarray(barycentric(local) @ self.nodes[self.cells])

    def local(self, cells: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Where each point lies in the unit simplex of its cell."""
        offsets = points - self.nodes.take(self.cells[:, 0].take(cells), axis=0)
        return np.asarray(np.einsum("nij,nj->ni", self.inverses.take(cells, axis=0), offsets))

    def sum_at_nodes(self, values: np.ndarray) -> np.ndarray:
        """For each node, the sum of a value over the cells around it."""
        return np.bincount(self.cells.ravel(), values.repeat(self.dimension + 1))

    def graded(self, nodes: np.ndarray, halvings: int, metric: np.ndarray) -> Self:
        """Halve the cells around those nodes so many times."""
        mesh = self
        for _ in range(halvings if len(nodes) else 0):
            mesh = mesh.refined(np.where(np.isin(mesh.cells, nodes).any(axis=1), self.dimension, 0), metric)
        return mesh

    def refined(self, rounds: np.ndarray, metric: np.ndarray) -> Self:
        """Bisect each cell so many times, and its neighbours as needed. Edge e measures |e @ metric|."""
        nodes, cells, zones, rounds = self.nodes, self.cells, self.zones, rounds * self.divisible
        pairs = np.array(list(combinations(range(self.dimension + 1), 2)))
        cut, middles = np.array([np.iinfo(np.int64).max]), np.array([-1])
        while True:
            edges = (cells[:, pairs[:, 0]] << 32) + cells[:, pairs[:, 1]]
            due = (rounds > 0) | (cut[np.searchsorted(cut, edges)] == edges).any(axis=1)
            if not due.any():
                return replace(self, nodes=nodes, cells=cells, zones=zones)
            parents, rows = cells[due], np.arange(due.sum())
            spans = nodes[parents[:, pairs[:, 0]]] - nodes[parents[:, pairs[:, 1]]]
            # Single precision makes near-ties exact, and ties go to the lowest nodes in every cell.
            longest = np.linalg.norm(spans @ metric, axis=2).astype(np.float32).argmax(axis=1)
            chosen = edges[due][rows, longest]
            new = np.setdiff1d(chosen, cut)
            order = np.argsort(np.concatenate([cut, new]))
            cut = np.concatenate([cut, new])[order]
            middles = np.concatenate([middles, len(nodes) + np.arange(len(new))])[order]
            nodes = np.concatenate([nodes, (nodes[new >> 32] + nodes[new & 0xFFFFFFFF]) / 2])
            halves = np.stack([parents, parents])
            halves[[[0], [1]], rows, pairs[longest].T] = middles[np.searchsorted(cut, chosen)]
            cells = np.concatenate([cells[~due], *np.sort(halves, axis=2)])
            zones = np.concatenate([zones[~due], zones[due], zones[due]])
            rounds = np.concatenate([rounds[~due], rounds[due] - 1, rounds[due] - 1])

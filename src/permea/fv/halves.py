"""Each face as each of its cells sees it: the geometry that all schemes share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from permea.fv.cell_problem import CellProblem
from permea.grids.grid import Grid, Ragged, sum_by

# A centre nearer than this share of its cell's thickness to a face's plane counts as that far from it.
_LEAST_DISTANCE = 1e-3


def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", left, right)


@dataclass(frozen=True, eq=False)
class Halves:
    """Half-faces: every face from its first cell, in order, then the interior faces from their second."""

    grid: Grid
    cells: np.ndarray
    faces: np.ndarray
    normals: np.ndarray  # out of the cell, as long as the face is large
    offsets: np.ndarray  # from the cell's centre to the face's
    conormals: np.ndarray  # K times the normal

    @classmethod
    def of(cls, problem: CellProblem) -> Self:
        grid, inner = problem.grid, problem.grid.interior_faces
        cells = np.concatenate([grid.face_cells[:, 0], grid.face_cells[inner, 1]])
        faces = np.concatenate([np.arange(grid.face_count), inner])
        normals = grid.face_normals.take(faces, axis=0)
        normals[grid.face_count :] *= -1
        offsets = grid.face_centres.take(faces, axis=0)
        offsets -= grid.cell_centres.take(cells, axis=0)
        if grid.face_gaps is not None:
            offsets[grid.face_count :] += grid.face_gaps[inner]
        rows = (dot(problem.tensors[:, i].take(cells, axis=0), normals) for i in range(grid.dimension))
        return cls(grid, cells, faces, normals, offsets, np.stack(list(rows), axis=1))

    @property
    def signs(self) -> np.ndarray:
        """+1 where the face's own normal points out of the cell, else -1."""
        return np.where(np.arange(len(self.cells)) < self.grid.face_count, 1.0, -1.0)

    @cached_property
    def by_cell(self) -> Ragged:
        return Ragged.grouping(self.cells, self.grid.cell_count)

    @cached_property
    def transmissibilities(self) -> np.ndarray:
        """Flux per pressure drop from the cell's centre to the face. Positive even in a non-convex cell."""
        areas = self.grid.face_areas[self.faces]
        thickness = self.grid.cell_volumes / sum_by(self.cells, areas, self.grid.cell_count)
        least = _LEAST_DISTANCE * thickness[self.cells] * areas
        return dot(self.normals, self.conormals) / np.maximum(abs(dot(self.normals, self.offsets)), least)

    @property
    def skews(self) -> np.ndarray:
        """The part of each conormal that a two-point flux misses."""
        return self.conormals - self.transmissibilities[:, None] * self.offsets

    def cell_sums(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The sum over each cell of the outer products of two vectors per half-face."""
        count = self.grid.cell_count
        sums = [[sum_by(self.cells, row * column, count) for column in right.T] for row in left.T]
        return np.moveaxis(np.array(sums), -1, 0)

    def cell_vectors(self, face_flux: np.ndarray) -> np.ndarray:
        """The Darcy flux in each cell; exact for uniform flow, on warped faces too."""
        moments = self.cell_sums(self.offsets, (self.signs * face_flux[self.faces])[:, None])
        if self.grid.dimension == 2 or self.grid.axes:  # no face is warped
            return moments[..., 0] / self.grid.cell_volumes[:, None]
        return np.linalg.solve(self.cell_sums(self.offsets, self.normals), moments)[..., 0]

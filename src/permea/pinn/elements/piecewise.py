"""A field that is one polynomial in each cell of a mesh."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from permea.grids.grid import OUTSIDE
from permea.grids.locate import locate
from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.simplex import Basis
from permea.precision import in_chunks


@dataclass(frozen=True, eq=False)
class Piecewise:
    mesh: Mesh
    degree: int
    coefficients: np.ndarray  # (cells, components, functions), in the orthonormal basis

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Values (points, components); NaN outside the mesh."""
        return self.in_cells(locate(self.mesh.grid, points), points)

    def in_cells(self, cells: np.ndarray, points: np.ndarray) -> np.ndarray:
        basis, coefficients = Basis(self.mesh.dimension, self.degree), self._of_monomials

        def evaluate(cells: np.ndarray, points: np.ndarray) -> np.ndarray:
            # Round-off can put a point many widths outside a minute cell, where its polynomial is wild.
            monomials = basis.monomials(self.mesh.local(cells, points).clip(-0.05, 1.05))
            return np.asarray(np.einsum("ncm,mn->nc", coefficients.take(cells, axis=0), monomials))

        values = in_chunks(evaluate, cells, points)
        values[cells == OUTSIDE] = np.nan
        return values

    @cached_property
    def _of_monomials(self) -> np.ndarray:
        return Basis(self.mesh.dimension, self.degree).as_monomials(self.coefficients)

    def arrays(self) -> dict[str, np.ndarray]:
        mesh = {"nodes": self.mesh.nodes, "cells": self.mesh.cells, "zones": self.mesh.zones}
        return {**mesh, "degree": np.array(self.degree), "coefficients": self.coefficients}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        mesh = Mesh(arrays["nodes"], arrays["cells"], arrays["zones"])
        return cls(mesh, int(arrays["degree"]), arrays["coefficients"])

"""The trained network: `pressure(x; member) = sum over fields of branch(member) * trunk(x)`."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from functools import partial
from typing import Self

import numpy as np

from permea.grids.locate import locate
from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.simplex import Basis
from permea.pinn.family.bounds import pressure_bounds
from permea.pinn.family.branch import Branch
from permea.pinn.family.sensors import Readings, Sensors, tensors_at
from permea.problem.family import ProblemFamily

_CHUNK_ENTRIES = 2e6
_STEP = 1e-5  # relative, for the readings' derivatives


@dataclass(frozen=True, eq=False)
class Queries:
    """Points inside the domain, each with its cell and with its member's row in `members`."""

    points: np.ndarray
    cells: np.ndarray
    members: np.ndarray
    member_of: np.ndarray


@dataclass(frozen=True, eq=False)
class FamilyNetwork:
    family: ProblemFamily
    mesh: Mesh
    degree: int
    trunk: np.ndarray  # (cells, functions, fields): each field is a continuous piecewise polynomial
    sensors: Sensors
    branch: Branch

    def queries(self, points: np.ndarray, values: np.ndarray) -> Queries:
        """`values` has one row, or one for each point. A point outside the domain has a negative cell."""
        changes = np.concatenate([[True], (values[1:] != values[:-1]).any(axis=1)])  # sorting is slow
        members, inverse = np.unique(values[changes[: len(values)]], axis=0, return_inverse=True)
        member_of = np.broadcast_to(inverse.ravel()[np.cumsum(changes[: len(values)]) - 1], len(points))
        return Queries(points, locate(self.mesh.grid, points), members, member_of)

    def raw(self, queries: Queries, flux: bool = False) -> np.ndarray:
        """Rows of the pressure before it is held to its bounds and, if asked for, of `-K grad u`."""
        weights = self._by_member(lambda rows: self.branch.weights(self._read(rows)), queries.members)
        return self._combined(queries, weights, flux)

    def pressure(self, queries: Queries) -> np.ndarray:
        return np.asarray(np.clip(self.raw(queries)[:, 0], *self.bounds(queries)))

    def bounds(self, queries: Queries) -> np.ndarray:
        """The least and greatest pressure (2, points) that the maximum principle allows."""
        return self._by_member(partial(pressure_bounds, self.family), queries.members)[queries.member_of].T

    def derivative(self, queries: Queries, parameter: int) -> np.ndarray:
        """Of the raw pressure."""
        weights = self._by_member(partial(self._slopes, parameter), queries.members)
        return self._combined(queries, weights, flux=False)[:, 0]

    def describe(self) -> str:
        sensors = len(self.branch.stiffness) + len(self.branch.loads) + len(self.sensors.pressure_sides)
        return (
            f"a trunk of {self.trunk.shape[2]} fields (degree {self.degree} on {len(self.mesh):,} cells) "
            f"and a branch with {sensors} sensors"
        )

    def arrays(self) -> dict[str, np.ndarray]:
        mesh = {"nodes": self.mesh.nodes, "cells": self.mesh.cells, "zones": self.mesh.zones}
        branch = {"stiffness": self.branch.stiffness, "loads": self.branch.loads}
        return {
            **mesh,
            "degree": np.array(self.degree),
            "trunk": self.trunk,
            **self.sensors.arrays(),
            **branch,
        }

    @classmethod
    def from_arrays(cls, family: ProblemFamily, arrays: Mapping[str, np.ndarray]) -> Self:
        mesh = Mesh(arrays["nodes"], arrays["cells"], arrays["zones"])
        branch = Branch(arrays["stiffness"], arrays["loads"])
        return cls(family, mesh, int(arrays["degree"]), arrays["trunk"], Sensors.from_arrays(arrays), branch)

    def _read(self, members: np.ndarray) -> Readings:
        return self.sensors.read(self.family, members)

    def _slopes(self, parameter: int, members: np.ndarray) -> np.ndarray:
        """Exact through the branch. The formulas are differenced to second order, within the range."""
        (low, high), value = self.family.ranges[parameter], members[:, parameter, None]
        scale = np.minimum(high - low, abs(value)) if np.sign(low) == np.sign(high) else high - low
        step = _STEP * scale * np.where(value < (low + high) / 2, 1, -1)
        along = step * np.eye(members.shape[1])[parameter]
        here, near, far = (self._read(members + times * along) for times in range(3))
        parts = zip(astuple(here), astuple(near), astuple(far), strict=True)
        return self.branch.slopes(
            here, Readings(*((4 * (b - a) - (c - a)) / (2 * step) for a, b, c in parts))
        )

    def _by_member(self, function: Callable[[np.ndarray], np.ndarray], members: np.ndarray) -> np.ndarray:
        chunks = 1 + int(len(members) * (self.trunk.shape[2] ** 2 + 1000) / _CHUNK_ENTRIES)
        return np.concatenate([function(rows) for rows in np.array_split(members, min(chunks, len(members)))])

    def _combined(self, queries: Queries, weights: np.ndarray, flux: bool) -> np.ndarray:
        """The fields are summed once for each pair of a member and a cell, and not for each point."""
        dimension, basis = self.mesh.dimension, Basis(self.mesh.dimension, self.degree)
        pairs = queries.member_of * len(self.mesh) + queries.cells
        order, rows = np.argsort(pairs), np.empty((len(pairs), 1 + dimension * flux))
        size = max(int(_CHUNK_ENTRIES / max(self.trunk[0].size, 100)), 1)
        for start in range(0, len(order), size):
            chunk = order[start : start + size]
            distinct, pair_of = np.unique(pairs[chunk], return_inverse=True)
            members, cells = np.divmod(distinct, len(self.mesh))
            coefficients = (self.trunk[cells] @ weights[members, :, None])[pair_of]
            cells, points = queries.cells[chunk], queries.points[chunk]
            local = self.mesh.local(cells, points)
            rows[chunk, 0] = np.einsum("nf,nf->n", basis(local), coefficients[:, :, 0])
            if flux:
                slopes = self.mesh.inverses[cells].transpose(0, 2, 1) @ (
                    basis.gradients(local) @ coefficients
                )
                tensors = self._tensors(cells, points, queries.members[queries.member_of[chunk]])
                rows[chunk, 1:] = -(tensors @ slopes)[:, :, 0]
        return rows

    def _tensors(self, cells: np.ndarray, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Taken just inside each point's cell, as K may jump on its faces or vanish on the boundary."""
        inside = points + 1e-6 * (self.mesh.grid.cell_centres[cells] - points)
        zones = self.mesh.zones[cells] if self.mesh.dimension == 2 else self.family.template.zone_at(inside)
        return tensors_at(self.family, inside, zones, values)

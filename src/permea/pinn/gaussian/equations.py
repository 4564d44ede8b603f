"""The strong form as weighted rows: the equation inside, and the conditions on boundaries and interfaces.

Each row is scaled to a pressure by the local size of a cell and the local K, so that no weight is tuned to a
problem's units, contrast or narrowest feature.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.simplex import barycentric
from permea.pinn.gaussian.units import Operator
import os
E=lambda k,v: float(os.environ.get(k,v))

_POOL = (6_000, 30_000)  # the least and most points inside
_POINTS_PER_CELL = 20
_PRESSURE_WEIGHT, _FLUX_WEIGHT = E("WP",30), E("WF",3)  # of a row on a face, against one inside
_DIFFERENCE = 1e-4  # of a cell's size: the step with which K is differentiated


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows that involve the same zones: the operators' results should add up to `target`."""

    operators: dict[int, Operator]
    target: np.ndarray
    sizes: np.ndarray  # of the cell around each row

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: np.ndarray | slice, scale: np.ndarray | None = None) -> Self:
        operators = {zone: operator.take(rows, scale) for zone, operator in self.operators.items()}
        target = self.target[rows] * (1 if scale is None else scale)
        return replace(self, operators=operators, target=target, sizes=self.sizes[rows])


@dataclass(frozen=True, eq=False)
class Equations:
    """In coordinates `(x - origin) / length`, for the pressure less the datum."""

    sampled: Sampled
    origin: np.ndarray
    length: float
    random: np.random.Generator

    def pool(self) -> list[Rows]:
        """Many more rows than one stage of training uses."""
        mesh = self.sampled.mesh
        total = int(np.clip(_POINTS_PER_CELL * len(mesh), *_POOL))
        per_cell = -(-total // len(mesh))
        per_face = int(np.ceil(2.5 * per_cell ** (1 - 1 / mesh.dimension)))
        return [*self._inside(per_cell), *self._boundary(per_face), *self._interfaces(per_face)]

    def _inside(self, count: int) -> Iterator[Rows]:
        problem, mesh = self.sampled.problem, self.sampled.mesh
        for zone in np.unique(mesh.zones).tolist():
            cells = np.flatnonzero(mesh.zones == zone)
            points, cells = self._scatter(mesh.cells[cells], count), cells.repeat(count)
            law, sizes = problem.laws[zone], _sizes(mesh)[cells]
            tensors, divergence = law.at(points), np.zeros_like(points)
            if any(field.constant is None for field in law.fields):
                room = barycentric(mesh.local(cells, points)).min(axis=1)
                steps = np.minimum(room / 4, _DIFFERENCE) / np.abs(mesh.inverses[cells]).max(axis=(1, 2))
                for axis, direction in enumerate(np.eye(mesh.dimension)):
                    ahead, behind = points + steps[:, None] * direction, points - steps[:, None] * direction
                    divergence += (law.at(ahead) - law.at(behind))[:, axis] / (ahead - behind)[:, axis, None]
            stiffness = np.trace(tensors, axis1=1, axis2=2) / sizes**2
            operator = self._operator(points, 0.0, -divergence, -tensors)
            rows = Rows({zone: operator}, problem.source(points), sizes / self.length)
            yield rows.take(slice(None), self._weights(mesh.volumes[cells] / count, sizes) / stiffness)

    def _boundary(self, count: int) -> Iterator[Rows]:
        sampled, mesh = self.sampled, self.sampled.mesh
        for zone in np.unique(mesh.zones[mesh.rim[0]]).tolist():
            here = mesh.zones[mesh.rim[0]] == zone
            cells, corners = mesh.rim[0][here], mesh.rim[1][here]
            points, normals, weights, sizes = self._on_faces(cells, corners, count)
            given = sampled.problem.boundary_values(sampled.sides[here].repeat(count), points)
            fixed = sampled.has_pressure[here].repeat(count)
            conormals, conductance = self._conormals(zone, points, normals, cells.repeat(count))
            operator = self._operator(points, fixed, -conormals * ~fixed[:, None])
            rows = Rows({zone: operator}, given - sampled.datum * fixed, sizes / self.length)
            yield rows.take(slice(None), weights * np.where(fixed, _PRESSURE_WEIGHT, _FLUX_WEIGHT * sizes / conductance))

    def _interfaces(self, count: int) -> Iterator[Rows]:
        mesh = self.sampled.mesh
        order = np.lexsort([mesh.zones.repeat(mesh.dimension + 1), mesh.faces.ravel()])
        twin = np.flatnonzero(np.diff(mesh.faces.ravel()[order]) == 0)
        cells, corners = np.divmod(np.stack([order[twin], order[twin + 1]]), mesh.dimension + 1)
        zones = mesh.zones[cells]
        for first, second in np.unique(zones[:, zones[0] != zones[1]], axis=1).T.tolist():
            here = (zones[0] == first) & (zones[1] == second)
            points, normals, weights, sizes = self._on_faces(cells[0, here], corners[0, here], count)
            near, near_conductance = self._conormals(first, points, normals, cells[0, here].repeat(count))
            far, far_conductance = self._conormals(second, points, normals, cells[1, here].repeat(count))
            # Points take turns: continuity of pressure, then of flux.
            fixed = np.arange(len(points)) % 2 == 0
            operators = {
                first: self._operator(points, fixed, near * ~fixed[:, None]),
                second: self._operator(points, -1.0 * fixed, -far * ~fixed[:, None]),
            }
            flux_weights = _FLUX_WEIGHT * sizes / np.maximum(near_conductance, far_conductance)
            rows = Rows(operators, np.zeros(len(points)), sizes / self.length)
            yield rows.take(np.argsort(fixed, kind="stable"), (weights * np.where(fixed, _PRESSURE_WEIGHT, flux_weights))[np.argsort(fixed, kind="stable")])

    def _on_faces(
        self, cells: np.ndarray, corners: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Points, normals out of the cells, weights and sizes."""
        mesh = self.sampled.mesh
        normals = mesh.face_normals(cells, corners).repeat(count, axis=0)
        areas, sizes = np.linalg.norm(normals, axis=1), _sizes(mesh)[cells].repeat(count)
        points = self._scatter(mesh.face_nodes[cells, corners], count)
        return points, normals / areas[:, None], self._weights(areas * sizes / count, sizes), sizes

    def _conormals(
        self, zone: int, points: np.ndarray, normals: np.ndarray, cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """K n just inside the cells, as K may degenerate on the edge, and its size at their centres."""
        mesh, law = self.sampled.mesh, self.sampled.problem.laws[zone]
        centres = mesh.nodes[mesh.cells[cells]].mean(axis=1)
        conormals = (law.at(points + 1e-7 * (centres - points)) @ normals[:, :, None])[:, :, 0]
        return conormals, np.linalg.norm(law.at(centres) @ normals[:, :, None], axis=(1, 2))

    def _scatter(self, simplices: np.ndarray, count: int) -> np.ndarray:
        """So many points in each simplex: a randomly shifted lattice, folded in by sorting."""
        dimension = simplices.shape[1] - 1
        strides = np.array([1 / count, 0.6180339887, 0.4142135624][:dimension])
        cube = (self.random.random((len(simplices), 1, dimension)) + np.arange(count)[:, None] * strides) % 1
        shares = np.diff(np.sort(cube, axis=2), axis=2, prepend=0, append=1)
        points = shares @ self.sampled.mesh.nodes[simplices]
        return np.asarray(points.reshape(-1, points.shape[2]))

    def _weights(self, volumes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(volumes / self.length ** len(self.origin)) * (self.length / sizes) ** E("GA",1))

    def _operator(
        self, points: np.ndarray, value: np.ndarray | float, slope: np.ndarray, curvature: np.ndarray | float = 0.0
    ) -> Operator:
        curvature = np.broadcast_to(curvature, (*slope.shape, slope.shape[1])) / self.length**2
        return Operator((points - self.origin) / self.length, value + np.zeros(len(points)), slope / self.length, curvature)


def _sizes(mesh: Mesh) -> np.ndarray:
    return np.asarray((mesh.volumes * 2) ** (1 / mesh.dimension))

"""The strong form as weighted rows: the equation inside, and the conditions on the boundary.

Each row is scaled to a pressure by the local size of a cell and the local K, so that no weight is tuned to a
problem's units or narrowest feature.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.simplex import barycentric
from permea.pinn.gaussian.units import Operator

_POOL = (6_000, 30_000)  # the least and most points inside
_POINTS_PER_CELL = 20
_PRESSURE_WEIGHT, _FLUX_WEIGHT = 0.5, 0.3  # of a row on the boundary, against one inside
_DIFFERENCE = 1e-4  # of a cell's size: the step with which K is differentiated


@dataclass(frozen=True, eq=False)
class Rows:
    """The operator's results should equal `target`."""

    operator: Operator
    target: np.ndarray
    sizes: np.ndarray  # of the cell around each row

    def __len__(self) -> int:
        return len(self.target)

    def __add__(self, other: Self) -> Self:
        target, sizes = np.append(self.target, other.target), np.append(self.sizes, other.sizes)
        return type(self)(self.operator + other.operator, target, sizes)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.operator[rows], self.target[rows], self.sizes[rows])

    def __mul__(self, scale: np.ndarray) -> Self:
        return type(self)(self.operator * scale, self.target * scale, self.sizes)


@dataclass(frozen=True, eq=False)
class Equations:
    """In coordinates `(x - origin) / length`, for the pressure less the datum."""

    sampled: Sampled
    origin: np.ndarray
    length: float
    random: np.random.Generator

    def pool(self) -> Rows:
        """Many more rows than one stage of training uses, crowded where the mesh is fine."""
        mesh = self.sampled.mesh
        total = int(np.clip(_POINTS_PER_CELL * len(mesh), *_POOL))
        per_cell = -(-total // len(mesh))
        per_face = int(np.ceil(2.5 * per_cell ** (1 - 1 / mesh.dimension)))
        return self._inside(per_cell) + self._boundary(per_face)

    def _inside(self, count: int) -> Rows:
        problem, mesh = self.sampled.problem, self.sampled.mesh
        points, cells = self._scatter(mesh.cells, count), np.arange(len(mesh)).repeat(count)
        tensors, divergence, sizes = problem.tensor_at(points), np.zeros_like(points), _sizes(mesh)[cells]
        if any(field.constant is None for field in problem.permeability_fields):
            room = barycentric(mesh.local(cells, points)).min(axis=1)
            steps = np.minimum(room / 4, _DIFFERENCE) / np.abs(mesh.inverses[cells]).max(axis=(1, 2))
            for axis, direction in enumerate(np.eye(mesh.dimension)):
                ahead, behind = points + steps[:, None] * direction, points - steps[:, None] * direction
                change = problem.tensor_at(ahead) - problem.tensor_at(behind)
                divergence += change[:, axis] / (ahead - behind)[:, axis, None]
        stiffness = np.trace(tensors, axis1=1, axis2=2) / sizes**2
        rows = Rows(
            self._operator(points, 0.0, -divergence, -tensors), problem.source(points), sizes / self.length
        )
        return rows * (self._weights(mesh.volumes[cells] / count, sizes) / stiffness)

    def _boundary(self, count: int) -> Rows:
        sampled, problem, mesh = self.sampled, self.sampled.problem, self.sampled.mesh
        points, cells = self._scatter(mesh.face_nodes[mesh.rim], count), mesh.rim[0].repeat(count)
        areas, sizes = mesh.rim_areas.repeat(count), _sizes(mesh)[cells]
        normals = (mesh.face_normals(*mesh.rim).repeat(count, axis=0) / areas[:, None])[:, :, None]
        centres = mesh.nodes[mesh.cells[cells]].mean(axis=1)
        just_inside = points + 1e-7 * (centres - points)  # K may degenerate on the edge
        conormals = (problem.tensor_at(just_inside) @ normals)[:, :, 0]
        conductances = np.linalg.norm(problem.tensor_at(centres) @ normals, axis=(1, 2))
        fixed = sampled.has_pressure.repeat(count)
        given = problem.boundary_values(sampled.sides.repeat(count), points) - sampled.datum * fixed
        rows = Rows(self._operator(points, fixed, -conormals * ~fixed[:, None]), given, sizes / self.length)
        kinds = np.where(fixed, _PRESSURE_WEIGHT, _FLUX_WEIGHT * sizes / conductances)
        return rows * (self._weights(areas * sizes / count, sizes) * kinds)

    def _scatter(self, simplices: np.ndarray, count: int) -> np.ndarray:
        """So many points in each simplex: a randomly shifted lattice, folded in by sorting."""
        dimension = simplices.shape[1] - 1
        strides = np.array([1 / count, 0.6180339887, 0.4142135624][:dimension])
        cube = (self.random.random((len(simplices), 1, dimension)) + np.arange(count)[:, None] * strides) % 1
        shares = np.diff(np.sort(cube, axis=2), axis=2, prepend=0, append=1)
        points = shares @ self.sampled.mesh.nodes[simplices]
        return np.asarray(points.reshape(-1, points.shape[2]))

    def _weights(self, volumes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(volumes / self.length ** len(self.origin)) * self.length / sizes)

    def _operator(
        self,
        points: np.ndarray,
        value: np.ndarray | float,
        slope: np.ndarray,
        curvature: np.ndarray | float = 0.0,
    ) -> Operator:
        curvature = np.broadcast_to(curvature, (*slope.shape, slope.shape[1])) / self.length**2
        values = value + np.zeros(len(points))
        return Operator((points - self.origin) / self.length, values, slope / self.length, curvature)


def _sizes(mesh: Mesh) -> np.ndarray:
    return np.asarray((mesh.volumes * 2) ** (1 / mesh.dimension))

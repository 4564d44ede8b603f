"""Learns where on a mesh the sensors stand, and turns their shapes into terms of the energy."""

from collections.abc import Iterator

import numpy as np

from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.simplex import Basis, barycentric
from permea.pinn.family.sensors import Sensors, Shapes
from permea.problem.family import ProblemFamily
from permea.problem.fields import AXES
from permea.problem.permeability import Cells, Permeability
from permea.problem.problem import Problem

_ROUND_OFF = 1e-13


class Inputs:
    """`sampled` is any member on the mesh. Each field is rebuilt to within `tolerance` of its own size."""

    def __init__(self, family: ProblemFamily, sampled: Sampled, tolerance: float) -> None:
        mesh, element, dimension = sampled.mesh, sampled.element, sampled.mesh.dimension
        self._sampled, self._tolerance = sampled, tolerance
        self._points = mesh.place(element.points).reshape(-1, dimension)
        self._weights = np.outer(mesh.volumes, element.weights).ravel()
        zones = family.template.zone_at(self._points)
        self._zones = [np.flatnonzero(zones == zone) for zone in range(len(family.template.laws))]
        self._tensor_points = [
            self._points[inside if _varies(law) else inside[:1]]
            for law, inside in zip(family.template.laws, self._zones, strict=True)
        ]
        self._tensors = [Shapes(len(points) * dimension**2) for points in self._tensor_points]
        self._source = Shapes(len(self._points))

        self._rim_points = barycentric(element.face_points) @ mesh.nodes[mesh.face_nodes[mesh.rim]]
        self._fixed = sampled.has_pressure
        self._rim_weights = np.outer(mesh.rim_areas, element.face_weights)
        self._pressure = Shapes(self._rim_weights[self._fixed].size)
        self._outflow = Shapes(self._rim_weights[~self._fixed].size)

    @property
    def full(self) -> bool:
        return any(shapes.full for shapes in (*self._tensors, self._source, self._outflow, self._pressure))

    def learn(self, member: Problem) -> bool:
        """Add the sensors that this member needs. False if it needs none."""
        added = [
            self._learn_tensors(shapes, law.at(points))
            for shapes, law, points in zip(self._tensors, member.laws, self._tensor_points, strict=True)
        ]
        rim = member.boundary_values(self._sampled.sides, self._rim_points)
        added.append(self._learn_rates(self._source, member.source(self._points), self._weights))
        outflows, areas = rim[~self._fixed].ravel(), self._rim_weights[~self._fixed].ravel()
        added.append(self._learn_rates(self._outflow, outflows, areas))
        if len(given := rim[self._fixed].ravel()):
            allowed = self._tolerance * np.ptp(given) + _ROUND_OFF * abs(given[0])
            added.append(self._pressure.learn(given - given[0], lambda misfit: misfit - allowed))
        return any(added)

    def sensors(self) -> Sensors:
        dimension = self._points.shape[1]
        spots = [np.divmod(np.array(shapes.places, dtype=int), dimension**2) for shapes in self._tensors]

        def on_rim(faces: np.ndarray, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
            face, point = np.divmod(np.array(places, dtype=int), self._rim_points.shape[1])
            return self._rim_points[faces][face, point], self._sampled.sides[faces][face]

        return Sensors(
            np.concatenate([points[at] for points, (at, _) in zip(self._tensor_points, spots, strict=True)]),
            np.repeat(np.arange(len(spots)), [len(at) for at, _ in spots]),
            np.concatenate([entries for _, entries in spots]),
            self._points[self._source.places],
            *on_rim(~self._fixed, self._outflow.places),
            *on_rim(self._fixed, [0, *self._pressure.places] if self._fixed.any() else []),
        )

    def forces(self, coefficients: np.ndarray) -> Iterator[np.ndarray]:
        """For each shape of K, the integrals (cells, functions) of `grad function . K grad field`."""
        mesh, element = self._sampled.mesh, self._sampled.element
        table, dimension = element.gradients[:, :, : element.size], mesh.dimension
        slopes = (np.tensordot(coefficients, table, (1, 2)) @ mesh.inverses).reshape(-1, dimension)
        slopes *= self._weights[:, None]
        for shapes, inside in zip(self._tensors, self._zones, strict=True):
            for shape in shapes.rows:
                flux = np.zeros_like(slopes)
                flux[inside] = np.einsum(
                    "...ij,...j->...i", shape.reshape(-1, dimension, dimension), slopes[inside]
                )
                local = flux.reshape(len(mesh), -1, dimension) @ mesh.inverses.transpose(0, 2, 1)
                yield np.tensordot(local, table, 2)

    def loads(self) -> np.ndarray:
        """For each shape of the source and of the outflow, what it feeds each function of each cell."""
        mesh, element = self._sampled.mesh, self._sampled.element
        sources, outflows = self._source.rows, self._outflow.rows
        loads = np.zeros((len(sources) + len(outflows), len(mesh), element.size))
        for load, shape in zip(loads, sources, strict=False):
            load += (shape * self._weights).reshape(len(mesh), -1) @ element.values[:, : element.size]
        cells = mesh.rim[0][~self._fixed].repeat(self._rim_points.shape[1])
        local = mesh.local(cells, self._rim_points[~self._fixed].reshape(-1, mesh.dimension))
        traces = Basis(mesh.dimension, element.degree)(local) * self._rim_weights[~self._fixed].reshape(-1, 1)
        for load, shape in zip(loads[len(sources) :], outflows, strict=True):
            np.subtract.at(load, cells, shape[:, None] * traces)
        return loads

    def rim_pressures(self) -> Iterator[np.ndarray]:
        """Each shape of the given pressure, as `Sampled.rim_data`."""
        element = self._sampled.element
        for shape in self._pressure.rows:
            values = np.zeros(self._rim_weights.shape)
            values[self._fixed] = shape.reshape(-1, values.shape[1])
            yield (values * element.face_weights) @ element.face_values

    def _learn_tensors(self, shapes: Shapes, tensors: np.ndarray) -> bool:
        """The misfit is measured against the least principal value, so that K stays positive definite."""
        traces = np.einsum("nii->n", tensors)
        least = traces * np.linalg.det(tensors / traces[:, None, None])
        allowed = (self._tolerance * least + _ROUND_OFF * traces).repeat(tensors.shape[1] ** 2)
        return shapes.learn(tensors.ravel(), lambda misfit: misfit / allowed - 1)

    def _learn_rates(self, shapes: Shapes, rates: np.ndarray, weights: np.ndarray) -> bool:
        allowed = self._tolerance * (abs(rates) @ weights)
        return shapes.learn(rates, lambda misfit: misfit * (misfit @ weights > allowed))


def _varies(law: Permeability) -> bool:
    names = {name for field in law.fields for name in getattr(field.definition, "names", AXES)}
    return isinstance(law, Cells) or bool(names & set(AXES))

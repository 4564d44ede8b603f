"""A problem's data at the quadrature points of a mesh."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.simplex import Element, barycentric, quadrature
from permea.problem.domain import Circle
from permea.problem.problem import Problem

_CHUNK_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Sampled:
    problem: Problem
    mesh: Mesh
    element: Element
    conductances: np.ndarray  # (cells, points or 1, d, d): K as the unit simplex sees it
    sources: np.ndarray  # (cells, functions): the integral of q times each
    sides: np.ndarray  # of each face of `mesh.rim`, its place in `domain.sides`
    has_pressure: np.ndarray  # of each of those faces
    rim_data: np.ndarray  # (faces, functions): coefficients of pressure less datum, or moments of outflow
    datum: float  # subtracted from pressures, so that a large common level costs no digits
    mismatch: float  # with no pressure boundary: net injection over gross, taken out of the data

    @classmethod
    def of(cls, problem: Problem, mesh: Mesh, element: Element) -> Self:
        points = mesh.place(element.points)
        sources = problem.source(points) * mesh.volumes[:, None] * element.weights
        sources = sources @ element.values
        corners = mesh.nodes[mesh.face_nodes[mesh.rim]]
        sides = problem.side_at(corners.mean(axis=1))
        values = problem.boundary_values(sides, barycentric(element.face_points) @ corners)
        has_pressure = problem.has_pressure[sides]
        datum = float(np.median(values[has_pressure])) if has_pressure.any() else 0.0
        values = np.where(has_pressure[:, None], values - datum, values * mesh.rim_areas[:, None])
        rim_data = (values * element.face_weights) @ element.face_values
        mismatch = 0.0
        if not has_pressure.any() and (gross := abs(sources[:, 0]).sum() + abs(rim_data[:, 0]).sum()):
            mismatch = (sources[:, 0].sum() - rim_data[:, 0].sum()) / gross
            sources[:, 0] -= mismatch * abs(sources[:, 0])
            rim_data[:, 0] += mismatch * abs(rim_data[:, 0])
        conductances = _conductances(mesh, tensors_at(problem, mesh, points))
        return cls(
            problem, mesh, element, conductances, sources, sides, has_pressure, rim_data, datum, mismatch
        )

    @cached_property
    def source_error(self) -> float:
        """How far another quadrature rule would move the source, over its gross total."""
        totals = []
        for more in (-1, 0):
            points, weights = quadrature(
                self.mesh.dimension, self.element.degree + self.mesh.dimension + more
            )
            totals.append(self.problem.source(self.mesh.place(points)) @ weights * self.mesh.volumes)
        changes = totals[1] - totals[0]
        return float(max(abs(changes.sum()), np.linalg.norm(changes)) / (abs(totals[1]).sum() or 1.0))

    def chunks(self) -> list[slice]:
        """Runs of cells whose matrices together take a few tens of megabytes."""
        length = _CHUNK_ENTRIES // len(self.element.flux_moments) ** 2
        return [slice(start, start + length) for start in range(0, len(self.mesh), length)]


def tensors_at(problem: Problem, mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """K at points (cells, n, d) of each cell; at just one, where it is constant in each."""
    has_ball = any(isinstance(region.shape, Circle) for region in problem.regions)  # no mesh follows one
    if not has_ball and all(field.constant is not None for field in problem.permeability_fields):
        points = points.mean(axis=1, keepdims=True)
    zones = None if has_ball else mesh.zones.repeat(points.shape[1])
    return problem.tensor_at(points.reshape(-1, mesh.dimension), zones).reshape(*points.shape, -1)


def _conductances(mesh: Mesh, tensors: np.ndarray) -> np.ndarray:
    both_sides = np.einsum("c,cia,cjb->cabij", mesh.volumes, mesh.inverses, mesh.inverses)
    flat = tensors.reshape(*tensors.shape[:2], -1) @ both_sides.reshape(len(mesh), mesh.dimension**2, -1)
    return np.asarray(flat.reshape(tensors.shape))

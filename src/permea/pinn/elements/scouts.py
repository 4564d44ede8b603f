"""Refines a mesh until its polynomials follow the data, at its own points and at a survey's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from permea.grids.elements import ranges
from permea.grids.grid import OUTSIDE
from permea.grids.locate import locate
from permea.pinn.elements.mesh import Mesh
from permea.pinn.elements.simplex import Basis, Element, barycentric
from permea.problem.domain import ends_of
from permea.problem.fields import Field
from permea.problem.layers import magnitudes
from permea.problem.problem import Problem
from permea.problem.survey import Survey, gauss_rule, survey

_MAX_SCOUTS = 40_000
_MAX_PARTIES = 8  # for one boundary entry; a box has a party for each side
_POINTS_ON_AN_OBLIQUE_SIDE = 4_000


@dataclass(frozen=True, eq=False)
class Scouts:
    """Points that crowd wherever one field is narrow or sharp."""

    field: Field
    sides: np.ndarray | None  # on which the field is given; None if it is given inside
    zone: int | None  # in which it is given; None if in all
    points: np.ndarray
    weights: np.ndarray
    magnitude: float  # the integral of the field's absolute value
    spikes: float  # how much more may lie in spikes that the survey could not run to ground

    @classmethod
    def inside(cls, problem: Problem, field: Field, zone: int | None = None) -> Self:
        def counted(points: np.ndarray) -> np.ndarray:
            flat = points.reshape(-1, problem.dimension)
            within = problem.contains(flat) & (zone is None or problem.zone_at(flat) == zone)
            return np.asarray(within.reshape(points.shape[:-1]))

        return cls._surveyed(field, None, zone, survey(field, problem.domain.bounds, inside=counted))

    @classmethod
    def along(cls, problem: Problem, field: Field, sides: np.ndarray) -> Self:
        starts, ends = ends_of(problem.sides[number] for number in sides)
        if len(sides) == 1 and np.count_nonzero(problem.sides[sides[0]].normal) == 1:
            return cls._surveyed(field, sides, None, survey(field, np.sort([starts[0], ends[0]], 0).T))
        lengths, extent = np.linalg.norm(ends - starts, axis=1), np.ptp(problem.domain.bounds, axis=1).max()
        counts = (_POINTS_ON_AN_OBLIQUE_SIDE * lengths / extent).astype(int).clip(8)
        side, step = ranges(np.zeros_like(counts), counts)
        points = starts[side] + ((step + 0.5) / counts[side])[:, None] * (ends - starts)[side]
        weights = (lengths / counts)[side]
        return cls(field, sides, None, points, weights, float(weights @ abs(field(points))), 0.0)

    @classmethod
    def _surveyed(cls, field: Field, sides: np.ndarray | None, zone: int | None, found: Survey) -> Self:
        points, weights = gauss_rule(found.low, found.high, 2)
        stride = (1 + weights.size // _MAX_SCOUTS) | 1
        points, weights = points.reshape(weights.size, -1)[::stride], weights.ravel()[::stride] * stride
        return cls(field, sides, zone, points, weights, float(found.magnitudes.sum()), found.spikes)

    def misfits(self, problem: Problem, mesh: Mesh, element: Element) -> np.ndarray:
        """For each cell, the integral of the field's distance from its projection, over its magnitude."""
        holders = locate(mesh.grid, self.points)
        points, weights = self.points[holders != OUTSIDE], self.weights[holders != OUTSIDE]
        holders = holders[holders != OUTSIDE]
        local = mesh.local(holders, points)
        if self.sides is None:
            cells = np.flatnonzero((mesh.zones == self.zone) | (self.zone is None))
            corners, sizes, rule = mesh.cells[cells], mesh.volumes[cells], (element.points, element.weights)
            owners = _places(cells, holders, len(mesh))
        else:
            corners = mesh.face_nodes[mesh.rim]
            here = np.isin(problem.side_at(mesh.nodes[corners].mean(axis=1)), self.sides)
            cells, corners, sizes = mesh.rim[0][here], corners[here], mesh.rim_areas[here]
            rule, shares = (element.face_points, element.face_weights), barycentric(local)
            opposite = abs(shares).argmin(axis=1)
            owners = _places(mesh.faces[mesh.rim][here], mesh.faces[holders, opposite], mesh.faces.size)
            local = shares[np.arange(shares.shape[1]) != opposite[:, None]].reshape(len(shares), -1)[:, 1:]
        basis, owned = Basis(local.shape[1], element.degree - 1), owners != OUTSIDE
        values = self.field(barycentric(rule[0]) @ mesh.nodes[corners])
        coefficients = (values * rule[1]) @ basis(rule[0])
        own = abs(values - coefficients @ basis(rule[0]).T) @ rule[1] * sizes
        owners, scouted = owners[owned], self.field.unchecked(points[owned])
        missed = np.nan_to_num(
            abs(scouted - (coefficients[owners] * basis(local[owned])).sum(axis=1)), posinf=0
        )
        seen = np.bincount(owners, missed * np.minimum(weights[owned], sizes[owners] / 4), len(cells))
        level = np.average(coefficients[:, 0], weights=sizes) if self.is_pressure(problem) else 0.0
        magnitude = abs(self.magnitude - abs(level) * sizes.sum()) + abs(values - level) @ rule[1] @ sizes
        magnitude = magnitude / 2 + 1e-8 * self.magnitude  # above round-off, on a high and even level
        return np.bincount(cells, np.maximum(own, seen), len(mesh)) / (magnitude or 1.0)

    def is_pressure(self, problem: Problem) -> bool:
        return self.sides is not None and bool(problem.has_pressure[self.sides[0]])


def scouts_of(problem: Problem) -> Iterator[Scouts]:
    """One party for each field that varies."""
    if problem.source.constant is None:
        yield Scouts.inside(problem, problem.source)
    for zone, law in enumerate(problem.laws):
        yield from (Scouts.inside(problem, field, zone) for field in law.fields if field.constant is None)
    for entry in problem.boundaries:
        if entry.value.constant is None and len(sides := problem.sides_under(entry)):
            runs = np.array_split(sides, min(len(sides), _MAX_PARTIES))
            yield from (Scouts.along(problem, entry.value, run) for run in runs)


def lookouts_of(problem: Problem) -> Iterator[Scouts]:
    """Parties that crowd into the barriers of K, as those of `scouts_of` do into its channels."""
    for zone, law in enumerate(problem.laws):
        for field in magnitudes(law, problem.dimension):
            yield Scouts.inside(problem, field.reciprocal(), zone)


def _places(members: np.ndarray, wanted: np.ndarray, count: int) -> np.ndarray:
    """Where each of `wanted` stands among `members`, or OUTSIDE."""
    places = np.full(count, OUTSIDE)
    places[members] = np.arange(len(members))
    return places[wanted]

"""A study's steady flow on one grid: the pressures and outflows that it predicts, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from permea.errors import InputError
from permea.fv.blocks import diagonal, picking
from permea.fv.cell_problem import CellProblem
from permea.fv.compartments import Compartments, seal
from permea.fv.meshing import sample_problem
from permea.grids.grid import OUTSIDE, Grid, sum_by
from permea.grids.locate import locate
from permea.kernels.flow.darcy import Gauges, Medium, State, point_gauges
from permea.kernels.flow.kirchhoff import Potential, transformed
from permea.kernels.flow.law import Numbers
from permea.kernels.flow.study import CONCENTRATION, PRESSURE, FlowStudy
from permea.kernels.model import Constant
from permea.problem.fields import shown

Items = tuple[tuple[str, float], ...]
_NUDGE = 1e-5


class Solved(NamedTuple):
    problem: CellProblem  # with the pressures themselves on its boundary, where the state has their potential
    medium: Medium
    state: State
    readings: np.ndarray


def nudged(constant: Constant, numbers: Numbers) -> tuple[Numbers, Numbers, float]:
    """The numbers with this constant just below and above its value, within its range, and the distance."""
    value = numbers[constant.name]
    size = value if constant.range[0] >= 0 < constant.guess else max(abs(value), abs(constant.guess))
    low, high = np.clip(value + _NUDGE * (size or 1.0) * np.array([-1, 1]), *constant.range)
    return {**numbers, constant.name: low}, {**numbers, constant.name: high}, high - low


def difference(function: Callable[[Numbers], np.ndarray], constant: Constant, numbers: Numbers) -> np.ndarray:
    below, above, distance = nudged(constant, numbers)
    return (function(above) - function(below)) / distance


@dataclass(frozen=True, eq=False)
class Steady:
    """`weights` are the field's, as bytes so that equal ones share a factorisation.

    Where no boundary gives a pressure, each run's pressures are measured from its first point's.
    """

    study: FlowStudy
    grid: Grid

    def solve(self, run: int, numbers: Numbers, weights: np.ndarray, potential: Potential | None) -> Solved:
        problem = self.drive(numbers)
        medium = self._medium(_items(numbers, self.study.permeability_names), weights.tobytes())
        state = medium.solve(transformed(problem, potential) if potential else problem)
        readings, pressures = self._gauges[run].read(state), self._pressures(run)
        if potential:
            readings[pressures] = potential.inverse(readings[pressures])
        return Solved(problem, medium, state, readings)

    def slopes(
        self,
        run: int,
        numbers: Numbers,
        solved: Solved,
        potential: Potential | None,
        changes: Potential | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The readings' derivatives in the constants, in the field's weights, and along `changes` of k."""
        study, (problem, medium, state, readings) = self.study, solved
        in_k = [x for x in study.constants if x.name in study.permeability_names]
        in_drive = [x for x in study.constants if x.name in study.drive_names]
        given = problem.grid.cell_count + np.flatnonzero(problem.has_pressure)
        boundary, parts = problem.face_values[problem.has_pressure], {}
        if in_k:
            tensors = np.stack([difference(self.tensors, x, numbers) for x in in_k], axis=-1)
            ratios = np.trace(medium.problem.tensors, 0, 1, 2) / np.trace(
                self.tensors(numbers), 0, 1, 2
            ).clip(1e-300)
            parts["k"] = medium.by_tensors(state, (tensors.T * (ratios if study.field else 1.0)).T)
        if in_drive:
            values = np.stack([difference(self._values, x, numbers) for x in in_drive], axis=-1)
            values[given] *= potential.slope(boundary)[:, None] if potential else 1.0
            parts["drive"] = medium.by_values(np.arange(len(values)), values)
        if study.field:
            parts["field"] = medium.by_factor(state, self.basis)
        if changes:
            parts["law"] = medium.by_values(given, changes(boundary))
        found = dict(zip(parts, medium.slopes(self._gauges[run], list(parts.values())), strict=True))
        nothing, pressures = np.empty((len(readings), 0)), self._pressures(run)
        named = np.zeros((len(readings), len(study.constants)))
        for part, constants in (("k", in_k), ("drive", in_drive)):
            named[:, [study.constants.index(x) for x in constants]] += found.get(part, nothing)
        slopes = named, found.get("field", nothing), found.get("law", nothing)
        if changes:
            slopes[2][pressures] -= changes(readings[pressures])
        for slope in slopes if potential else ():
            assert potential is not None
            slope[pressures] /= potential.slope(readings[pressures]).clip(1e-12 * potential.table.max())[
                :, None
            ]
        return slopes

    def drive(self, numbers: Numbers) -> CellProblem:
        """The problem for these sources and boundary values; its K is not to be used."""
        return self._drive(_items(numbers, self.study.drive_names))

    def tensors(self, numbers: Numbers) -> np.ndarray:
        """K, before the field."""
        return self.study.problem(numbers).tensor_at(self.grid.cell_centres, self._zones)

    def rows(self, run: int) -> np.ndarray:
        """The run's observations that are pressures or outflows."""
        return np.flatnonzero(
            (self.study.observations.run == run) & (self.study.sites.quantity != CONCENTRATION)
        )

    @cached_property
    def basis(self) -> np.ndarray:
        field = self.study.field
        return field.basis(self.grid.cell_centres) if field else np.empty((self.grid.cell_count, 0))

    @cached_property
    def floating(self) -> bool:
        return not self._sampled.has_pressure.any()

    @cached_property
    def cells(self) -> np.ndarray:
        """The cell of each observation at a point."""
        sites = self.study.sites
        at_point, cells = sites.opening == "", np.zeros(len(sites.point), dtype=int)
        cells[at_point] = locate(self.grid, sites.point[at_point])
        self._refuse(cells == OUTSIDE, "is outside the domain")
        return cells

    @cached_property
    def _first(self) -> Numbers:
        return {**self.study.runs[0], **self.study.guesses}

    @cached_property
    def _sampled(self) -> CellProblem:
        return sample_problem(self.study.problem(self._first), self.grid)

    @cached_property
    def _zones(self) -> np.ndarray:
        return self.study.template.zone_at(self.grid.cell_centres)

    @cached_property
    def _compartments(self) -> Compartments:
        compartments = Compartments.of(seal(self._sampled)[0])
        return replace(compartments, levels=0 * compartments.levels)

    @cached_property
    def _drive(self) -> Callable[[Items], CellProblem]:
        @lru_cache(len(self.study.runs) + 2)
        def drive(items: Items) -> CellProblem:
            sampled = sample_problem(self.study.problem({**self._first, **dict(items)}), self.grid)
            return self._compartments.pose(seal(sampled)[0])[0]

        return drive

    @cached_property
    def _medium(self) -> Callable[[Items, bytes], Medium]:
        study = self.study

        @lru_cache(len({_items({**run, **study.guesses}, study.permeability_names) for run in study.runs}))
        def medium(items: Items, weights: bytes) -> Medium:
            factors = np.exp(np.clip(self.basis @ np.frombuffer(weights), -50, 50))
            tensors = self.tensors({**self._first, **dict(items)}) * factors[:, None, None]
            problem, halves = seal(replace(self._sampled, tensors=tensors))
            if not np.array_equal(problem.has_pressure, self.drive(self._first).has_pressure):
                raise InputError("permeability: so anisotropic that it closes some faces")
            strengths = sum_by(halves.cells, halves.transmissibilities, self.grid.cell_count)
            return Medium(problem, halves, self._compartments.anchors(strengths))

        return medium

    @cached_property
    def _gauges(self) -> Sequence[Gauges]:
        sites, halves, gauges = self.study.sites, seal(self._sampled)[1], []
        parts = self._compartments.labels[self.cells]
        adrift = self._compartments.floating[parts] & (sites.quantity == PRESSURE)
        if self.floating and adrift.any():
            adrift &= parts != parts[adrift][0]
        self._refuse(adrift, "is cut off from the rest of the flow, so its pressure is not determined")
        for run in range(len(self.study.runs)):
            rows, pressures = self.rows(run), self._pressures(run)
            points = np.where(pressures[:, None], sites.point[rows], self.grid.cell_centres[0])
            of_pressure = point_gauges(halves, self.cells[rows], points)
            if self.floating:
                of_pressure = (
                    of_pressure - of_pressure[np.full(len(rows), pressures.argmax() if len(rows) else 0)]
                )
            faces = [self.grid.boundaries.get(name, np.empty(0, dtype=int)) for name in sites.opening[rows]]
            owners = np.repeat(np.arange(len(rows)), [len(part) for part in faces])
            crossed = picking(np.concatenate([*faces, owners[:0]]), len(halves.cells))
            of_flux = sparse.csr_array(picking(owners, len(rows)).T @ crossed)
            gauges.append(Gauges(sparse.csr_array(diagonal(pressures) @ of_pressure), of_flux))
        return gauges

    def _pressures(self, run: int) -> np.ndarray:
        return self.study.sites.quantity[self.rows(run)] == PRESSURE

    def _values(self, numbers: Numbers) -> np.ndarray:
        problem = self.drive(numbers)
        return np.concatenate([problem.sources, problem.face_values])

    def _refuse(self, bad: np.ndarray, cause: str) -> None:
        if bad.any():
            sites = self.study.sites
            raise InputError(f"{sites.origin[bad][0]}: the point {shown(sites.point[bad][0])} {cause}")


def _items(numbers: Numbers, names: frozenset[str]) -> Items:
    return tuple((name, float(numbers[name])) for name in sorted(names & numbers.keys()))

"""A flow problem with unknowns, and what was measured in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from permea.kernels.flow.field import SmoothField
from permea.kernels.flow.law import Law, Numbers, names_in
from permea.kernels.flow.tracer import Tracer
from permea.kernels.model import Closure, Constant, Observations
from permea.problem.family import ProblemFamily
from permea.problem.fields import Field
from permea.problem.permeability import Principal
from permea.problem.problem import Problem

PRESSURE, OUTFLOW, CONCENTRATION = "pressure", "outflow", "concentration"


@dataclass(frozen=True, eq=False)
class Sites:
    """What each observation is of, and where."""

    quantity: np.ndarray  # PRESSURE, OUTFLOW or CONCENTRATION
    opening: np.ndarray  # the name of a boundary or a well; "" at a point
    point: np.ndarray  # (observations, dimension); NaN at an opening
    origin: np.ndarray  # the file and line, for messages


@dataclass(frozen=True, eq=False)
class FlowStudy:
    template: Problem  # its fields await the named numbers
    well_rates: tuple[Field, ...]
    runs: tuple[Numbers, ...]  # each run's inputs, with the known constants
    constants: tuple[Constant, ...]
    observations: Observations
    sites: Sites
    k: Law | None = None  # a known k(u)
    tracer: Tracer | None = None
    closure: Closure | None = None  # k(u) or the isotherm, if either is to be learned
    field: SmoothField | None = None

    @property
    def learns_k(self) -> bool:
        return self.closure is not None and self.closure.arguments == ("u",)

    @property
    def guesses(self) -> dict[str, float]:
        return {constant.name: constant.guess for constant in self.constants}

    def problem(self, numbers: Mapping[str, float]) -> Problem:
        family = ProblemFamily(self.template, tuple(numbers), np.empty((0, 2)))
        problem, rates = (
            family.member(np.array([*numbers.values()])),
            (x.given(numbers) for x in self.well_rates),
        )
        wells = (
            replace(well, rate=float(rate(well.position)))
            for well, rate in zip(problem.wells, rates, strict=True)
        )
        return replace(problem, wells=tuple(wells))

    @cached_property
    def permeability_names(self) -> frozenset[str]:
        return names_in(*self.template.permeability_fields)

    @property
    def angle_names(self) -> frozenset[str]:
        """Those that only the angles of K read."""
        angles = [law.angle for law in self.template.laws if isinstance(law, Principal)]
        others = [field for field in self.template.permeability_fields if field not in angles]
        return names_in(*angles) - names_in(*others) - self.drive_names

    @cached_property
    def drive_names(self) -> frozenset[str]:
        """Those that the source, the wells and the boundaries read."""
        problem = self.template
        return names_in(problem.source, *self.well_rates, *(entry.value for entry in problem.boundaries))

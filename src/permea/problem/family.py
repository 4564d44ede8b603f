"""A family of problems: one problem whose formulas also read parameters, each within a range."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from permea.expressions import Call, Formula, Name, walk
from permea.problem.fields import AXES, Field
from permea.problem.permeability import Permeability, Principal, Tensor
from permea.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class ProblemFamily:
    """A member is given by one value for each of `names`, in that order."""

    template: Problem  # its fields cannot be evaluated until the parameters have values
    names: tuple[str, ...]
    ranges: np.ndarray  # (parameters, 2)

    def member(self, values: np.ndarray) -> Problem:
        """Given rows of values, its fields take points (..., members, dimension)."""
        given, problem = self.named(values), self.template
        return replace(
            problem,
            permeability=problem.permeability and law_given(problem.permeability, given),
            regions=tuple(
                replace(region, permeability=law_given(region.permeability, given))
                for region in problem.regions
            ),
            source=problem.source.given(given),
            boundaries=tuple(replace(entry, value=entry.value.given(given)) for entry in problem.boundaries),
        )

    def moving_jumps(self) -> Iterator[Field]:
        """The permeability's fields that switch value at a place which depends on a parameter."""
        for field in self.template.permeability_fields:
            assert isinstance(field.definition, Formula)
            for node in walk(field.definition.tree):
                if isinstance(node, Call) and node.operator == "where":
                    read = {part.name for part in walk(node.arguments[0]) if isinstance(part, Name)}
                    if read & set(AXES) and read & set(self.names):
                        yield field

    def named(self, values: np.ndarray) -> dict[str, Any]:
        """The last axis of `values`, by the parameters' names."""
        return dict(zip(self.names, np.moveaxis(values, -1, 0), strict=True))

    def shown(self, values: np.ndarray) -> str:
        """A member as it appears in messages."""
        return ", ".join(f"{name} = {value:.6g}" for name, value in self.named(values).items())


def law_given(law: Permeability, values: Mapping[str, Any]) -> Permeability:
    """The law with values for its parameters: numbers, or one for each point it will be asked about."""
    if isinstance(law, Principal):
        principal = tuple(field.given(values) for field in law.values)
        return replace(law, values=principal, angle=law.angle.given(values))
    if isinstance(law, Tensor):
        return replace(law, fields=tuple(field.given(values) for field in law.fields))
    return law

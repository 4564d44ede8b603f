"""A known function of the pressure or the concentration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from permea.expressions import Formula, array_algebra
from permea.problem.fields import Field

Numbers = Mapping[str, float]


@dataclass(frozen=True)
class Law:
    """A formula of `argument` that may also read named numbers, or a JAX-traceable function of it."""

    argument: str
    field: Field

    @property
    def key(self) -> str:
        return self.field.key

    def __call__(self, points: np.ndarray, numbers: Numbers) -> np.ndarray:
        """NaN or infinite where the law is not defined."""
        formula = self.field.definition
        if not isinstance(formula, Formula):
            return self.field.unchecked(points[:, None])
        scope = {name: np.float64(numbers[name]) for name in formula.names - {self.argument}}
        with np.errstate(all="ignore"):
            return formula.evaluate({**scope, self.argument: points}, array_algebra(np)) + np.zeros(
                len(points)
            )


def names_in(*fields: Field) -> frozenset[str]:
    """The names that these fields' formulas read."""
    formulas = (field.definition for field in fields if isinstance(field.definition, Formula))
    return frozenset(name for formula in formulas for name in formula.names)

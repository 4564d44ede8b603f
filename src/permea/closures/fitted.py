"""A fitted law, as reports and exporters see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from permea.expressions import Formula, array_algebra
from permea.kernels.model import Closure, Range


@dataclass(frozen=True, eq=False)
class FittedLaw:
    """The recommended law of one closure, with the free-form fit and the band on a grid over its domain."""

    closure: Closure
    family: str  # a family's name, "expression" for one found by search, or "table" for the free-form law
    parameters: Mapping[str, float]
    formula: Formula  # of the closure's arguments alone, valid on its domain; a table is nested `where`s
    data_range: tuple[Range, ...]  # of each argument
    table: Mapping[str, np.ndarray]  # the columns of closure_<name>.csv: arguments, value, low, high, network

    def __call__(self, *arguments: np.ndarray | float) -> np.ndarray:
        """The law's value; beyond its domain, the value at the nearest end."""
        closure = self.closure
        inside = [np.clip(x, *ends) for x, ends in zip(arguments, closure.domain, strict=True)]
        with np.errstate(all="ignore"):
            values = dict(zip(closure.arguments, inside, strict=True))
            return self.formula.evaluate(values, array_algebra(np)) + np.zeros(np.broadcast(*inside).shape)

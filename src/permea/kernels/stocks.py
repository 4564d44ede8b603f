"""A kernel written out as stocks and the transfers between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from permea.expressions import Formula
from permea.kernels.model import Closure, Constant, Range


@dataclass(frozen=True)
class Transfer:
    """Moves `rate * dt` from one stock to another; None is the outside."""

    source: str | None
    target: str | None
    rate: Formula  # of stocks, inputs and constants; a closure is a call by its name

    def apply(self, state: Mapping[str, Any], amount: Any) -> dict[str, Any]:
        """The state once `amount` has moved. Both the rollout and the proofs take their steps here."""
        moved = dict(state)
        if self.source is not None:
            moved[self.source] = moved[self.source] - amount
        if self.target is not None:
            moved[self.target] = moved[self.target] + amount
        return moved


@dataclass(frozen=True)
class Stock:
    """An amount, with the range it must never leave: formulas of constants and inputs, None for no limit."""

    name: str
    lower: Formula | None
    upper: Formula | None


@dataclass(frozen=True)
class StocksKernel:
    """Each step applies the transfers in order, each seeing the stocks that the last one left."""

    dt: float
    stocks: tuple[Stock, ...]
    transfers: tuple[Transfer, ...]
    inputs: Mapping[str, Range]  # fixed within a run
    known: Mapping[str, float]  # constants with a given value
    unknown: tuple[Constant, ...]  # constants to fit
    closures: tuple[Closure, ...]
    total: Range | None = None  # of the stocks' starting sum

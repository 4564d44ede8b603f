"""Runs of a kernel in floating point. They refute claims and suggest lemmas; they prove nothing."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from permea.expressions import Algebra, array_algebra, fold
from permea.kernels.model import UNBOUNDED, Closure
from permea.kernels.proofs.admissible import Witness
from permea.kernels.proofs.claims import DEFINED, Claim, Setting

ROUND_OFF = 1e-10  # of the largest value that a stock has had; a smaller excursion refutes nothing
_CANCELLATION = 1e-4  # how much the other stocks add to that, as in a rate B * (1 - exp(-C)) at a tiny C
Values = Mapping[str, np.ndarray]  # each name's value in each run


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs from valid starts, side by side, with one choice of the closures that have no law."""

    setting: Setting
    dt: float
    start: Values
    witnesses: Mapping[str, Witness]

    def states(self, steps: int) -> Iterator[tuple[int, int | None, Values]]:
        """Each state, after its step's number and the transfer that comes next (None at the step's end)."""
        state, algebra = self.start, self._algebra()
        for step in range(1, steps + 1):
            for index, transfer in enumerate(self.setting.kernel.transfers):
                yield step, index, state
                state = transfer.apply(state, transfer.rate.evaluate(state, algebra) * self.dt)
            yield step, None, state

    @np.errstate(all="ignore")
    def counterexamples(
        self, claims: Sequence[Claim], steps: int, deadline: float = math.inf
    ) -> dict[str, dict[str, Any]]:
        """The earliest run that breaks each invariant, for those that any run breaks."""
        found: dict[str, dict[str, Any]] = {}
        algebra, stocks, first_break = self._algebra(), self.setting.stocks, None
        transfers = self.setting.kernel.transfers
        sizes = {name: abs(value) for name, value in self.start.items()}
        for step, index, state in self.states(steps):
            last = transfers[(index or 0) - 1]
            moved = filter(None, (last.source, last.target))
            sizes |= {name: np.maximum(sizes[name], abs(state[name])) for name in moved}
            if not (due := [claim for claim in claims if claim.transfer == index]):
                continue
            total = sum(sizes[name] for name in stocks)
            for claim in due:
                if claim.name in found:
                    continue
                size = sum((sizes[name] for name in claim.names if name in stocks), _CANCELLATION * total)
                broken = ~fold(claim.test, state, {**algebra, **_lenient(size)})
                if not broken.any():
                    continue
                broken = broken & np.isfinite(total)
                if claim.name == DEFINED and index is not None:
                    broken &= ~np.isfinite(self.setting.kernel.transfers[index].rate.evaluate(state, algebra))
                if broken.any():
                    found[claim.name] = self._describe(int(broken.argmax()), step, index, state)
            if first_break is None and found:
                first_break = step
            late = first_break is not None and step > 2 * first_break + 200
            if late or all(claim.name in found for claim in claims) or time.monotonic() > deadline:
                break
        return found

    def _algebra(self) -> Algebra:
        laws: dict[str, Callable[..., np.ndarray]] = {**self.witnesses, **self.setting.laws}
        clamped = {
            name: partial(_clamped, laws[name], closure) for name, closure in self.setting.closures.items()
        }
        return {**array_algebra(np), **clamped}

    def _describe(self, run: int, step: int, index: int | None, state: Values) -> dict[str, Any]:
        def pick(names: Any, values: Values) -> dict[str, float]:
            return {name: float(values[name][run]) for name in names}

        setting = self.setting
        return {
            "dt": self.dt,
            "stocks": pick(setting.stocks, self.start),
            "inputs": pick(setting.kernel.inputs, self.start),
            "constants": pick(
                [name for name in setting.fixed if name not in setting.kernel.inputs], self.start
            ),
            "closures": {name: witness.points.tolist() for name, witness in self.witnesses.items()},
            "steps": step,
            "before_transfer": index,
            "reached": pick(setting.stocks, state),
        }


def _clamped(law: Callable[..., np.ndarray], closure: Closure, *arguments: np.ndarray) -> np.ndarray:
    return law(*(np.clip(x, *ends) for x, ends in zip(arguments, closure.domain, strict=True)))


def _lenient(size: Any) -> Algebra:
    """Comparisons that fail neither by round-off nor on NaN."""

    def at_least(a: Any, b: Any) -> Any:
        return ~np.less(a, b - ROUND_OFF * (size + abs(b)))

    return {
        ">=": at_least,
        "<=": lambda a, b: at_least(b, a),
        ">": lambda a, b: ~np.less_equal(a, b),
        "<": lambda a, b: ~np.greater_equal(a, b),
    }


@np.errstate(all="ignore")
def random_starts(setting: Setting, random: np.random.Generator, count: int) -> Values:
    """Up to `count` valid starts, most of them on or near the edges of the declared ranges."""
    algebra = array_algebra(np)
    values = {name: _draw(*ends, random, count) for name, ends in setting.fixed.items()}
    lows, highs = (
        np.array([np.broadcast_to(f.evaluate(values, algebra) if f else missing, count) for f in formulas])
        for formulas, missing in (
            ([stock.lower for stock in setting.kernel.stocks], -np.inf),
            ([stock.upper for stock in setting.kernel.stocks], np.inf),
        )
    )
    boxes = [setting.boxes[name] for name in setting.stocks]
    state = np.clip([_draw(*box, random, count) for box in boxes], lows, highs)
    emptied = random.random(state.shape) < random.choice([0, 1 - 1 / len(state)], count)
    state = np.where(emptied & np.isfinite(lows), lows, state)  # so that the others may hold the whole sum
    for i in random.permutation(len(state)):  # each stock in turn takes up what it can of the sum's excess
        excess = state.sum(0) - np.clip(state.sum(0), *(setting.kernel.total or UNBOUNDED))
        state[i] = np.clip(state[i] - excess, lows[i], highs[i])
    values |= dict(zip(setting.stocks, state, strict=True))
    valid = np.isfinite(state).all(0)
    for claim in setting.start:
        valid &= fold(claim.test, values, algebra)
    return {name: value[valid] for name, value in values.items()}


def _draw(low: float, high: float, random: np.random.Generator, count: int) -> np.ndarray:
    reach = 10 ** random.uniform(-2, 6, count)
    start = np.where(np.isfinite(low), low, min(high, 0) - reach)
    end = np.where(np.isfinite(high), high, max(low, 0) + reach)
    near = 10 ** random.uniform(-9, 0, count)
    share = np.choose(random.integers(7, size=count), [0, 0, 1, 1, near, 1 - near, random.random(count)])
    return np.clip(start * (1 - share) + end * share, start, end)

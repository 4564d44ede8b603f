"""The step of a written-out kernel, and its one compiled rollout over all runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from permea.expressions import Algebra, Formula, array_algebra
from permea.kernels.model import STARTS, Closure, Values
from permea.kernels.stocks import StocksKernel, Transfer
from permea.kernels.stocks_lookup import Lookup
from permea.terms import rollout


class Schedule(NamedTuple):
    """The runs' inputs, and where each observation falls in the flattened (step, stock, run) trajectory."""

    inputs: Mapping[str, Any]
    preset: Any  # (stock, run): the start comes from the study's formula
    index: Any
    fraction: Any  # of the way to the next step


def transfers_of(
    kernel: StocksKernel, scope: dict[str, Any], algebra: Algebra
) -> Iterator[tuple[Transfer, Any]]:
    """Take one step in `scope`, yielding each transfer and the amount it moved once it is applied."""
    for transfer in kernel.transfers:
        amount = transfer.rate.evaluate(scope, algebra) * kernel.dt
        scope |= transfer.apply(scope, amount)
        yield transfer, amount


@dataclass(frozen=True, eq=False)
class Rollout:
    """A closure without a lookup depends on inputs alone, and its table holds its value in each run."""

    kernel: StocksKernel
    lookups: Mapping[str, Lookup]
    initial: Mapping[str, Formula]
    steps: int

    def step(self, fixed: Values, algebra: Algebra, xp: Any) -> Callable[[Any], Any]:
        """The map from one (stock, run) state to the next."""
        names = [stock.name for stock in self.kernel.stocks]

        def advance(state: Any) -> Any:
            scope = {**fixed, **dict(zip(names, state, strict=True))}
            list(transfers_of(self.kernel, scope, algebra))
            return xp.stack([scope[name] for name in names])

        return advance

    def fixed(self, constants: Values, schedule: Schedule) -> Values:
        known = {name: np.float64(value) for name, value in self.kernel.known.items()}
        return {**known, **constants, **schedule.inputs}

    def start(self, constants: Values, schedule: Schedule, xp: Any) -> Any:
        rows, fixed = list(constants[STARTS].T), self.fixed(constants, schedule)
        for row, stock in enumerate(self.kernel.stocks):
            if stock.name in self.initial:
                stated = self.initial[stock.name].evaluate(fixed, array_algebra(xp))
                rows[row] = xp.where(schedule.preset[row], stated, rows[row])
        return xp.stack(rows)

    def readers(self, tables: Values, xp: Any) -> Algebra:
        """Each closure as a function that reads its table."""

        def read(closure: Closure, *arguments: Any) -> Any:
            if closure.name not in self.lookups:
                return tables[closure.name]
            value = self.lookups[closure.name].read(tables[closure.name], arguments, xp)
            # The cubic can overshoot at a kink; cutting that off must not hide the table from the optimiser.
            overshoot = value - xp.clip(value, *closure.range)
            return value - (jax.lax.stop_gradient(overshoot) if xp is jnp else overshoot)

        return {closure.name: partial(read, closure) for closure in self.kernel.closures}

    def _trajectory(self, tables: Values, constants: Values, schedule: Schedule) -> Any:
        algebra = {**_differentiable_algebra(), **self.readers(tables, jnp)}
        step = self.step(self.fixed(constants, schedule), algebra, jnp)
        return rollout(step, self.start(constants, schedule, jnp), self.steps)

    @partial(jax.jit, static_argnums=0)
    def simulate(self, tables: Values, constants: Values, schedule: Schedule, directions: Any) -> Any:
        """The trajectory, the predictions, and their derivatives along any directions."""

        def predict(tables: Values, constants: Values) -> tuple[Any, Any]:
            trajectory = self._trajectory(tables, constants, schedule)
            return observe(trajectory, schedule), trajectory

        if directions is None:
            return *predict(tables, constants)[::-1], None
        along = partial(jax.jvp, predict, (tables, constants), has_aux=True)
        predicted, slopes, trajectory = jax.vmap(along, -1, (None, -1, None))(directions)
        return trajectory, predicted, slopes

    # Rollouts that compute the same are equal, so that a second fit of a kernel compiles nothing.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rollout) and self._program == other._program

    def __hash__(self) -> int:
        return hash(self._program)

    @cached_property
    def _program(self) -> str:
        kernel, ranges = self.kernel, {x.name: x.range for x in self.kernel.closures}
        return repr(
            (replace(kernel, closures=(), unknown=()), ranges, self.lookups, self.initial, self.steps)
        )


def observe(trajectory: Any, schedule: Schedule) -> Any:
    """The trajectory at the observations, interpolated between steps."""
    flat, stride = trajectory.reshape(-1), trajectory[0].size
    before = flat[schedule.index]
    return before + schedule.fraction * (flat[schedule.index + stride * (schedule.fraction > 0)] - before)


def _differentiable_algebra() -> Algebra:
    """A root of an empty stock has an infinite slope, which would turn every derivative into NaN."""
    plain = array_algebra(jnp)

    def power(base: Any, exponent: Any) -> Any:
        if isinstance(exponent, float) and exponent.is_integer():
            return plain["**"](base, exponent)
        empty = (base == 0) & (exponent > 0)
        return jnp.where(empty, 0.0, jnp.power(jnp.where(empty, 1.0, base), exponent))

    return {**plain, "**": power, "sqrt": lambda x: power(x, 0.5)}

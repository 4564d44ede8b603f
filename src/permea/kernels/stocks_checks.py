"""Run-time invariants of a written-out kernel, measured after every step of every run."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from permea.expressions import Algebra, array_algebra
from permea.kernels.model import Check, Inspection, Values
from permea.kernels.stocks import StocksKernel
from permea.kernels.stocks_rollout import transfers_of

_SAMPLE = 2000


@np.errstate(all="ignore")
def inspect_trajectory(
    kernel: StocksKernel, trajectory: np.ndarray, live: np.ndarray, fixed: Values, readers: Algebra
) -> Inspection:
    """Replay each step of a (step, stock, run) trajectory; `live` marks the steps within each run."""
    met: dict[str, list[list[np.ndarray]]] = {closure.name: [] for closure in kernel.closures}

    def record(name: str, *arguments: Any) -> Any:
        met[name].append([np.broadcast_to(x, live.shape)[live] for x in arguments])
        return readers[name](*arguments)

    algebra: dict[str, Any] = {**array_algebra(np), **{name: partial(record, name) for name in met}}
    states = {stock.name: trajectory[:-1, row] for row, stock in enumerate(kernel.stocks)}
    scope, inflow = {**fixed, **states}, np.zeros(live.shape)
    for transfer, amount in transfers_of(kernel, scope, algebra):
        inflow += amount * ((transfer.source is None) - (transfer.target is None))

    size = np.where(live, np.abs(trajectory[1:]).sum(axis=1), 0).max(axis=0) + np.abs(trajectory[0]).sum(
        axis=0
    )
    size = np.where(size > 0, size, 1.0)

    def worst(excess: np.ndarray) -> float:
        return float(np.nan_to_num((excess / size)[live], nan=np.inf).max(initial=0)) + 0.0

    totals = trajectory.sum(axis=1)
    checks = [Check("mass balance", worst(np.abs(totals[1:] - totals[0] - inflow.cumsum(axis=0))))]
    for stock in kernel.stocks:
        for limit, sign, relation in ((stock.lower, -1, ">="), (stock.upper, 1, "<=")):
            if limit is not None:
                bound = limit.evaluate(fixed, algebra)
                excess = max(
                    worst(sign * (state - bound)) for state in (states[stock.name], scope[stock.name])
                )
                checks.append(Check(f"{stock.name} {relation} {limit.text}", excess))
    visited = {name: _sample(np.concatenate(calls, axis=1)) for name, calls in met.items()}
    for closure in kernel.closures:
        for argument, x, (low, high) in zip(
            closure.arguments, visited[closure.name], closure.domain, strict=True
        ):
            if np.isfinite([low, high]).any():
                outside = np.maximum(low - x, x - high).max(initial=0) / (np.abs(x).max(initial=0) or 1.0)
                checks.append(Check(f"{argument} in the domain of {closure.name}", float(outside)))
    return Inspection(visited, tuple(checks))


def _sample(arguments: np.ndarray) -> tuple[np.ndarray, ...]:
    """Distinct points, thinned evenly along the first argument, with the extremes of each argument."""
    arguments = arguments[:, np.isfinite(arguments).all(axis=0)]
    if not arguments.size:
        return tuple(arguments)
    order = np.argsort(arguments[0])
    kept = [*order[:: -(-len(order) // _SAMPLE)], *arguments.argmin(axis=1), *arguments.argmax(axis=1)]
    return tuple(np.unique(arguments[:, kept], axis=1))

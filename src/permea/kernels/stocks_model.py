"""A written-out kernel together with its runs, as the fitting code sees it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from permea.errors import InputError
from permea.expressions import Call, Formula, Name, array_algebra, fold, walk
from permea.kernels.model import STARTS, Inspection, Laws, Model, Observations, Starts, Values
from permea.kernels.stocks import StocksKernel
from permea.kernels.stocks_checks import inspect_trajectory
from permea.kernels.stocks_lookup import Lookup
from permea.kernels.stocks_rollout import Rollout, Schedule, observe
from permea.precision import float64

MAX_STATES = 50_000_000  # steps x stocks x runs
MAX_STEPS = 1_000_000
_DIRECTIONS = 8  # derivatives taken in one pass, memory permitting
_SMALL = 20_000  # states below which compiling a second, plain rollout costs more than it saves
_CHEAP = 50_000  # states
_PROPOSALS = 64


@dataclass(frozen=True, eq=False)
class Runs:
    """What was set and measured. The series of `observations` are stocks."""

    observations: Observations
    inputs: Mapping[str, np.ndarray]
    start_times: np.ndarray
    starts: Starts
    preset: np.ndarray  # (run, stock): the start comes from `initial`
    initial: Mapping[str, Formula]


class StocksModel(Model):
    """All runs advance together, in one rollout whose cost is linear in steps and runs."""

    starts: Starts

    def __init__(self, kernel: StocksKernel, runs: Runs, rollout: Rollout | None = None) -> None:
        self.kernel, self.runs = kernel, runs
        self.closures, self.constants = kernel.closures, kernel.unknown
        self.observations, self.starts = runs.observations, runs.starts
        self.schedule, self._lengths = _schedule(kernel, runs)
        self.rollout = rollout or Rollout(
            kernel, self._lookups(), runs.initial, int(self._lengths.max(initial=1))
        )
        lookups = self.rollout.lookups
        self.accuracy = max([self.accuracy, *(lookup.accuracy for lookup in lookups.values())])
        self.knots = {
            name: lookups[name].knots if name in lookups else self._arguments(calls[0])
            for name, calls in self._calls.items()
        }
        states = (self.rollout.steps + 1) * self.starts.value.size
        self._width = int(np.clip(MAX_STATES // (2 * states), 1, _DIRECTIONS))
        self.cheap = states < _CHEAP
        self._small = states < _SMALL and not lookups

    def predict(self, tables: Values, constants: Values) -> np.ndarray:
        return self._simulate(tables, constants)[1]

    def linearise(
        self, tables: Values, constants: Values, d_tables: Values, d_constants: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        directions = dict(d_tables), dict(d_constants)
        count = d_constants[STARTS].shape[-1]
        jacobian = np.empty((len(self.observations.value), count))
        for first in range(0, max(count, 1), self._width):
            batch = jax.tree.map(partial(_columns, first=first, width=self._width), directions)
            _, predicted, slopes = self._simulate(tables, constants, batch)
            jacobian[:, first : first + self._width] = slopes[:, : count - first]
        return predicted, jacobian

    def inspect(self, tables: Values, constants: Values) -> Inspection:
        trajectory = self._simulate(tables, constants)[0]
        live = np.arange(self.rollout.steps)[:, None] < self._lengths
        fixed = self.rollout.fixed(constants, self.schedule)
        return inspect_trajectory(self.kernel, trajectory, live, fixed, self.rollout.readers(tables, np))

    def predict_exactly(self, laws: Laws, constants: Values) -> np.ndarray | None:
        if not self.rollout.lookups:
            return None
        step = self.rollout.step(
            self.rollout.fixed(constants, self.schedule), {**array_algebra(np), **laws}, np
        )
        states = [self.rollout.start(constants, self.schedule, np)]
        with np.errstate(all="ignore"):
            for _ in range(self.rollout.steps):
                states.append(step(states[-1]))
            return observe(np.array(states), self.schedule)

    def subset(self, runs: np.ndarray) -> Model:
        whole, seen, starts = self.runs, self.observations, self.starts
        kept = np.isin(seen.run, runs)
        observations = replace(
            seen,
            run_names=tuple(seen.run_names[run] for run in runs),
            run=np.searchsorted(runs, seen.run[kept]),
            **{
                key: x[kept]
                for key in ("series", "time", "value", "weight")
                if (x := getattr(seen, key)) is not None
            },
        )
        arrays: Any = {key: x[runs] for key, x in vars(starts).items() if isinstance(x, np.ndarray)}
        inputs = {name: values[runs] for name, values in whole.inputs.items()}
        part = Runs(
            observations,
            inputs,
            whole.start_times[runs],
            replace(starts, **arrays),
            whole.preset[runs],
            whole.initial,
        )
        return StocksModel(self.kernel, part, self.rollout)

    def proposals(self, random: np.random.Generator) -> Iterator[tuple[Model, Mapping[str, np.ndarray]]]:
        """The same sampling times, with other inputs and, where a law depends on stocks, other amounts."""
        starts = self.starts
        count = len(starts.value)
        for _ in range(-(-_PROPOSALS // count)):
            inputs = {name: self._other_inputs(name, random) for name in self.runs.inputs}
            value, settings = starts.value, dict(inputs)
            if self.rollout.lookups or not inputs:
                value = np.clip(value * 4 ** random.uniform(-1, 1, value.shape), starts.lower, starts.upper)
                if self.kernel.total:
                    total = value.sum(axis=1, keepdims=True)
                    value = value * np.clip(total, *self.kernel.total) / np.where(total == 0, 1, total)
            free = np.flatnonzero(~self.runs.preset.all(axis=0))
            settings |= {f"starting {starts.names[i]}": value[:, i] for i in free}
            runs = replace(self.runs, inputs=inputs, starts=replace(starts, value=value))
            yield StocksModel(self.kernel, runs, self.rollout), settings

    def _other_inputs(self, name: str, random: np.random.Generator) -> np.ndarray:
        used = self.runs.inputs[name]
        reach = np.abs(used).max() or 1.0
        low, high = np.where(
            np.isfinite(ends := self.kernel.inputs[name]), ends, [used.min() - reach, used.max() + reach]
        )
        return random.choice(np.linspace(max(low, ends[0]), min(high, ends[1]), 21), len(used))

    @float64()
    def _simulate(self, tables: Values, constants: Values, directions: Any = None) -> Any:
        point = jax.tree.map(lambda x: np.asarray(x, dtype=float), (dict(tables), dict(constants)))
        if directions is None and self._small:
            directions = jax.tree.map(lambda x: np.zeros((*x.shape, self._width)), point)
        return jax.tree.map(np.asarray, self.rollout.simulate(*point, self._device_schedule, directions))

    @cached_property
    def _device_schedule(self) -> Schedule:
        return jax.device_put(self.schedule)

    @cached_property
    def _calls(self) -> Mapping[str, list[Call]]:
        """The distinct calls of each closure."""
        nodes = dict.fromkeys(node for transfer in self.kernel.transfers for node in walk(transfer.rate.tree))
        calls = [node for node in nodes if isinstance(node, Call)]
        return {c.name: [call for call in calls if call.operator == c.name] for c in self.closures}

    def _arguments(self, call: Call, stocks: Values | None = None) -> tuple[np.ndarray, ...]:
        """A call's arguments in each run, with constants at their guesses and other closures at 1."""
        guesses = {constant.name: np.float64(constant.guess) for constant in self.constants}
        scope = {**self._given, **guesses, **(stocks or {})}
        algebra = {**array_algebra(np), **{closure.name: lambda *_: 1.0 for closure in self.closures}}
        with np.errstate(all="ignore"):
            return tuple(fold(x, scope, algebra) + np.zeros(len(self.starts.value)) for x in call.arguments)

    @property
    def _given(self) -> Values:
        return {**{name: np.float64(x) for name, x in self.kernel.known.items()}, **self.runs.inputs}

    def _lookups(self) -> dict[str, Lookup]:
        """Tables over the whole domain, for closures whose arguments are not known beforehand."""
        seen, lookups = self.observations, {}
        largest = dict(zip(self.starts.names, np.abs(self.starts.value).max(axis=0), strict=True))
        for series, name in enumerate(seen.series_names):
            largest[name] = np.abs(seen.value[seen.series == series]).max(initial=largest[name])
        stocks = {name: size or max(largest.values()) for name, size in largest.items()}
        for closure in self.closures:
            calls = self._calls[closure.name]
            inner = [node for argument in calls[0].arguments for node in walk(argument)]
            varies = any(
                (isinstance(node, Name) and node.name not in self._given)
                or (isinstance(node, Call) and node.operator in self._calls)
                for node in inner
            )
            if varies or len(calls) > 1:
                pairs = zip(self._arguments(calls[0], stocks), closure.domain, strict=True)
                lookups[closure.name] = Lookup.over(closure, [_size(x, domain) for x, domain in pairs])
        return lookups


def _size(values: np.ndarray, domain: tuple[float, float]) -> float:
    """A power of four, so that similar data share one compiled program."""
    origin = next(end for end in (*domain, 0.0) if np.isfinite(end))
    size = np.abs(values[np.isfinite(values)] - origin).max(initial=0) or 1.0
    return float(4 ** np.round(np.log2(size) / 2))


def _columns(directions: np.ndarray, first: int, width: int) -> np.ndarray:
    """`width` directions from `first` on, padded with zeros so that one compiled program takes them all."""
    batch = np.zeros((*directions.shape[:-1], width))
    batch[..., : directions.shape[-1] - first] = directions[..., first : first + width]
    return batch


def _schedule(kernel: StocksKernel, runs: Runs) -> tuple[Schedule, np.ndarray]:
    """The schedule, and the number of steps in each run."""
    seen, (count, stocks) = runs.observations, runs.starts.value.shape
    position = (seen.time - runs.start_times[seen.run]) / kernel.dt
    longest = np.ceil(position.max())
    if longest > MAX_STEPS or longest * stocks * count > MAX_STATES:
        raise InputError(
            f"kernel.dt: {count:,} run(s) of up to {longest:,.0f} steps are past the limit of "
            f"{MAX_STEPS:,} steps and {MAX_STATES:,} steps x stocks x runs; "
            "check that dt and the data's times share a unit"
        )
    position = np.where(
        np.abs(position - position.round()) < 1e-9 * (1 + position), position.round(), position
    )
    step = position.astype(int)
    lengths = np.zeros(count, dtype=int)
    np.maximum.at(lengths, seen.run, np.ceil(position).astype(int))
    row = np.array([runs.starts.names.index(name) for name in seen.series_names])[seen.series]
    index = ((step * stocks + row) * count + seen.run).astype(np.int32)
    return Schedule(dict(runs.inputs), runs.preset.T, index, position - step), lengths

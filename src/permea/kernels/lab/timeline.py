"""What the experimenter imposes over time, and where the time steps go."""

from dataclasses import dataclass

import numpy as np

from permea.kernels.lab.stepping import Steps

_LARGE_JUMP = 0.05  # of a control's range: such a jump starts a transient that needs short steps
_INSTANT = 1e-7  # of the time until the next large jump: the first step, which reads the sudden response


@dataclass(frozen=True, eq=False)
class Schedule:
    """Values that hold from each time on, or with `linear` run straight from one to the next."""

    times: np.ndarray
    values: np.ndarray
    linear: bool = False

    @staticmethod
    def constant(value: float) -> "Schedule":
        return Schedule(np.zeros(1), np.array([value], dtype=float))

    def before(self, times: np.ndarray) -> np.ndarray:
        """The values just before these times."""
        if self.linear:
            return np.interp(times, self.times, self.values)
        return self.values[np.maximum(np.searchsorted(self.times, times) - 1, 0)]

    def integral(self, times: np.ndarray) -> np.ndarray:
        """From time 0 to these times."""
        nodes = np.union1d(np.append(self.times, 0), times)
        running = np.append(0, np.cumsum(self.before((nodes[1:] + nodes[:-1]) / 2) * np.diff(nodes)))
        return np.interp(times, nodes, running)

    def changes(self, least: float = 0.0) -> np.ndarray:
        """The times of the jumps or corners that exceed this share of the values' range or local size."""
        sizes = np.diff(self.values)
        if self.linear:
            sizes = np.diff(sizes / np.diff(self.times), append=0.0) * np.diff(self.times)
        own = np.maximum(np.abs(self.values[1:]), np.abs(self.values[:-1]))
        scale = np.ptp(self.values) if self.linear else np.minimum(np.ptp(self.values), 5 * own)
        return self.times[1:][np.abs(sizes) > least * scale]

    def time_of(self, amounts: np.ndarray) -> np.ndarray:
        """When the integral of positive values reaches these amounts; infinite if it never does."""
        nodes = subdivide(self.times, 64 if self.linear else 1)
        running = self.integral(nodes)
        with np.errstate(divide="ignore", invalid="ignore"):
            beyond = np.where(amounts > running[-1], (amounts - running[-1]) / self.values[-1], 0.0)
        return np.interp(amounts, running, nodes) + beyond


@dataclass(frozen=True, eq=False)
class Timeline:
    """The controls of one run. A plan of it is an array of times from 0 to `end`."""

    controls: tuple[Schedule, ...]
    end: float

    @property
    def stages(self) -> np.ndarray:
        """The times at which the controls start a transient, and the end."""
        return self._changes(_LARGE_JUMP)

    def first_plan(self, count: int) -> np.ndarray:
        """Steps that start short after each large jump, for want of a solution to go by."""
        bounds = self.stages
        ramp = np.linspace(0, 1, max(count // (bounds.size - 1), 4) + 1)[:-1] ** 3
        plan = np.append(bounds[:-1, None] + np.diff(bounds)[:, None] * ramp, self.end)
        return self._spread(plan, np.ones(plan.size - 1), count)

    def adapted_plan(
        self, plan: np.ndarray, readings: np.ndarray, moved: np.ndarray, count: int
    ) -> np.ndarray:
        """About `count` steps, placed where a run on `plan` moved mass and where its readings bent."""
        sizes = np.diff(plan)
        curves = np.column_stack([readings, np.cumsum(moved)])
        slopes = np.diff(curves / (np.ptp(curves, axis=0) + 1e-300), axis=0) / sizes[1:, None]
        turns = np.pad(np.abs(np.diff(slopes, axis=0)).max(axis=1), (2, 1))
        bent = np.sqrt(np.minimum(np.minimum(turns[1:], turns[:-1]) * sizes, 0.1))
        baseline = np.diff(np.interp(plan, self.first_plan(count), np.arange(self.first_plan(count).size)))
        demands = [(0.3, moved), (0.5, bent), (0.2, baseline)]
        return self._spread(
            plan, np.sum([share * part / (part.sum() + 1e-300) for share, part in demands], axis=0), count
        )

    def steps(self, plan: np.ndarray, capacity: int) -> Steps:
        """The plan as the stepper reads it, padded to `capacity` times a power of two."""
        count = plan.size - 1
        padding = (0, capacity * 2 ** max(int(np.ceil(np.log2(count / capacity))), 0) - count)
        jumps = [schedule.changes() for schedule in self.controls if not schedule.linear]
        restart = np.isin(plan[:-1], np.concatenate([[0.0], *jumps]))
        control = np.column_stack([np.pad(schedule.before(plan[1:]), padding) for schedule in self.controls])
        return Steps(count, np.pad(np.diff(plan), padding), control, np.pad(restart, padding))

    def _changes(self, least: float) -> np.ndarray:
        times = np.concatenate([[0, self.end], *(schedule.changes(least) for schedule in self.controls)])
        return np.unique(times[times <= self.end])

    def _spread(self, plan: np.ndarray, demand: np.ndarray, count: int) -> np.ndarray:
        """Steps that each meet an equal share of the demand on `plan`'s, and land on every change."""
        large = self.stages
        fixed = np.union1d(self._changes(0.0), large[:-1] + _INSTANT * np.diff(large))
        running = np.append(0, np.cumsum(demand)) * count / demand.sum()
        marks = np.interp(fixed, plan, running)
        counts = np.maximum(np.rint(np.diff(marks)), 1)
        places = np.append(0, np.cumsum(counts))
        between = np.setdiff1d(np.arange(places[-1]), places)
        return np.union1d(fixed, np.interp(np.interp(between, places, marks), running, plan))


def subdivide(plan: np.ndarray, parts: int) -> np.ndarray:
    """Split every step of a plan into equal parts."""
    return np.interp(np.arange((plan.size - 1) * parts + 1) / parts, np.arange(plan.size), plan)

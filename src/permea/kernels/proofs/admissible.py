"""What a closure's declarations say about its values at some points, and a closure that has those values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Any

import numpy as np
import z3

from permea.kernels.model import Closure, Range

Point = Sequence[Any]  # the arguments, then the value


def exact(number: float) -> str:
    """A float as the decimal that the user wrote, in a form that z3 reads without rounding."""
    return np.format_float_positional(number, trim="-")


def within(term: z3.ArithRef, ends: Range) -> list[z3.BoolRef]:
    low, high = (z3.RealVal(exact(end), term.ctx) if math.isfinite(end) else None for end in ends)
    return ([] if low is None else [term >= low]) + ([] if high is None else [term <= high])


def shapes(closure: Closure, axis: int) -> Sequence[str]:
    return closure.shape[axis] if axis < len(closure.shape) else ()


def is_curved(closure: Closure) -> bool:
    return any(shape in ("convex", "concave") for declared in closure.shape for shape in declared)


def conditions(closure: Closure, earlier: Sequence[Point], point: Point) -> Iterator[z3.BoolRef]:
    """What holds between the value at `point`, in the domain, and the values at the `earlier` points."""
    yield from within(point[-1], closure.range)
    for other in earlier:
        yield _rises_no_more(closure, point, other)
        yield _rises_no_more(closure, other, point)
    if len(closure.arguments) == 1 and is_curved(closure):
        for pair in combinations(earlier, 2):
            for (a, at_a), (b, at_b), (c, at_c) in permutations([*pair, point]):
                bulge = at_b * (c - a) - at_a * (c - b) - at_c * (b - a)
                if "convex" in shapes(closure, 0):
                    yield z3.Implies(z3.And(a < b, b < c), bulge <= 0)
                if "concave" in shapes(closure, 0):
                    yield z3.Implies(z3.And(a < b, b < c), bulge >= 0)


def _rises_no_more(closure: Closure, start: Point, end: Point) -> z3.BoolRef:
    rise, moves = end[-1] - start[-1], _uphill_moves(closure, start, end)
    if closure.max_slope is None:
        return z3.Or(rise <= 0, *(move > 0 for move in moves))
    return rise <= z3.RealVal(exact(closure.max_slope), rise.ctx) * sum(z3.If(m > 0, m, 0) for m in moves)


def _uphill_moves(closure: Closure, start: Point, end: Point) -> list[Any]:
    """How far `end` lies from `start` in each direction in which the closure may rise."""
    return [
        sign * (end[axis] - start[axis])
        for axis in range(len(closure.arguments))
        for sign, forbidding in ((1, "decreasing"), (-1, "increasing"))
        if forbidding not in shapes(closure, axis)
    ]


@dataclass(frozen=True, eq=False)
class Witness:
    """An admissible closure through points that meet `conditions`.

    With one argument it is the polyline through them; for a curved one they include the domain's ends.
    With two it is the greatest function through them with a bounded slope and the declared directions
    (McShane's extension), which is curved as declared only if it is constant.
    """

    closure: Closure
    points: np.ndarray  # (point, arguments and value), sorted

    def __call__(self, *arguments: np.ndarray) -> np.ndarray:
        values = self.points[:, -1]
        if len(arguments) == 1:
            return np.interp(arguments[0], self.points[:, 0], values)
        slope = self.closure.max_slope
        if slope is None:
            climbs = self._climbs(*self.points.T[:-1])
            slope = np.ptp(values) / climbs[climbs > 0].min(initial=np.inf)
        return np.minimum((values + slope * self._climbs(*arguments)).min(-1), values.max())

    def _climbs(self, *arguments: np.ndarray) -> np.ndarray:
        ends = [argument[..., None] for argument in np.broadcast_arrays(*arguments)]
        moves = _uphill_moves(self.closure, list(self.points.T), ends)
        return sum((np.maximum(move, 0) for move in moves), np.zeros(ends[0].shape))

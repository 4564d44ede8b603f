"""Whether a formula holds its closure's declared range, points, slope and shape over the whole domain."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from permea.expressions import Formula, array_algebra
from permea.kernels.model import Closure
from permea.kernels.proofs.enclosures import Piece, at_least, lattice, pieces
from permea.kernels.proofs.invariant import Invariant, Status

# Allowances for round-off, relative to the law's largest value (over a piece's width, for slopes).
VALUE_TOLERANCE = 1e-9
SLOPE_TOLERANCE = 1e-7
_SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}  # order, sign

Verdict = tuple[Status, np.ndarray]


@dataclass(frozen=True, eq=False)
class Law:
    """A formula on its closure's domain."""

    closure: Closure
    formula: Formula

    @cached_property
    def whole(self) -> Piece:
        return Piece(self.formula.tree, self.closure.arguments, np.array(self.closure.domain, dtype=float))

    @cached_property
    def pieces(self) -> list[Piece]:
        return pieces(self.whole)

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        points = lattice([np.linspace(*ends, 65) for ends in self.closure.domain])
        return points, self(*points)

    @cached_property
    def size(self) -> float:
        values = self.probes[1]
        return float(np.abs(values[np.isfinite(values)]).max(initial=1e-300))

    def __call__(self, *arguments: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = dict(zip(self.closure.arguments, arguments, strict=True))
            return self.formula.evaluate(values, array_algebra(np)) + np.zeros(np.broadcast(*arguments).shape)

    def seams(self, axis: int, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Points between pieces, and the step there in the value (order 0) or slope (1), past round-off."""
        points, steps = [np.empty((len(self.whole.box), 0))], [np.empty(0)]
        starting: dict[float, list[Piece]] = {}
        for piece in self.pieces:
            starting.setdefault(piece.box[axis, 0], []).append(piece)
        for below in self.pieces:
            for above in starting.get(below.box[axis, 1], []):
                face = np.array([np.maximum(below.box, above.box)[:, 0], np.minimum(below.box, above.box)[:, 1]])
                if (face[1] > face[0]).sum() == face.shape[1] - 1:
                    seam = np.linspace(*face, 33, axis=1)
                    before, after = ((side.slopes[axis] if order else side).natural(seam, seam) for side in (below, above))
                    step = np.where(after[0] > before[1], after[0] - before[1], np.minimum(after[1] - before[0], 0))
                    tolerance = SLOPE_TOLERANCE / min(below.widths[axis], above.widths[axis]) if order else VALUE_TOLERANCE
                    points.append(seam)
                    steps.append(np.where(abs(step) > tolerance * self.size, step, 0))
        return np.hstack(points), np.hstack(steps)


def check_law(closure: Closure, formula: Formula) -> tuple[Invariant, ...]:
    """One verdict for the range, and one for each other thing that the closure declares."""
    law = Law(closure, formula)
    checks = {f"stays in its range [{closure.range[0]:g}, {closure.range[1]:g}]": _in_range(law)}
    if closure.through:
        checks["passes through its points"] = _through(law)
    if closure.max_slope is not None:
        checks[f"has a slope of at most {closure.max_slope:g}"] = _slope_limited(law, closure.max_slope)
    for axis, argument in enumerate(closure.arguments):
        for shape in closure.shape[axis] if axis < len(closure.shape) else ():
            checks[f"is {shape} in {argument}"] = _shaped(law, axis, *_SHAPES[shape])
    return tuple(_invariant(law, f"{closure.name} {claim}", verdicts) for claim, verdicts in checks.items())


def _invariant(law: Law, name: str, verdicts: Iterable[Verdict]) -> Invariant:
    for status, point in verdicts:
        if status == "refuted":
            return Invariant(name, status, dict(zip(law.closure.arguments, point.tolist(), strict=True)))
        if status == "unknown":
            return Invariant(name, status)
    return Invariant(name, "proved")


def _refuted_at(points: np.ndarray, broken: np.ndarray) -> Iterator[Verdict]:
    if broken.any():
        yield "refuted", points[:, broken.argmax()]


def _in_range(law: Law) -> Iterator[Verdict]:
    points, values = law.probes
    yield from _refuted_at(points, ~np.isfinite(values))
    far = law.size / VALUE_TOLERANCE  # an open range still excludes a pole
    low, high = np.nan_to_num(law.closure.range, neginf=-far, posinf=far)
    for piece in law.pieces:
        yield at_least(piece, low - VALUE_TOLERANCE * law.size)
        yield at_least(-piece, -high - VALUE_TOLERANCE * law.size)


def _through(law: Law) -> Iterator[Verdict]:
    points = np.array(law.closure.through, dtype=float).T
    yield from _refuted_at(points[:-1], ~(abs(law(*points[:-1]) - points[-1]) <= VALUE_TOLERANCE * law.size))


def _slope_limited(law: Law, limit: float) -> Iterator[Verdict]:
    for axis in range(len(law.closure.arguments)):
        points, steps = law.seams(axis, 0)
        yield from _refuted_at(points, steps != 0)
        for piece in law.pieces:
            for side in (piece, -piece):
                yield at_least(side.slopes[axis], -limit * (1 + SLOPE_TOLERANCE), (side, axis))


def _shaped(law: Law, axis: int, order: int, sign: int) -> Iterator[Verdict]:
    points, steps = law.seams(axis, order - 1)
    yield from _refuted_at(points, sign * steps < 0)
    if order == 2:
        points, steps = law.seams(axis, 0)
        yield from _refuted_at(points, steps != 0)
    for piece in law.pieces:
        rising = piece if sign > 0 else -piece
        rising = rising.slopes[axis] if order == 2 else rising
        allowance = SLOPE_TOLERANCE * law.size / piece.widths[axis] ** order
        yield at_least(rising.slopes[axis], -allowance, (rising, axis))

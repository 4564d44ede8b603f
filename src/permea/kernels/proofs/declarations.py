"""Whether a formula holds its closure's declared range, points, slope and shape over the whole domain.

Branch and bound on intervals decides a finite domain; the solver takes what that leaves, and endless domains.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from permea.expressions import Call, Formula, Name, Node, Number, walk
from permea.intervals import ALGEBRA
from permea.kernels.model import UNBOUNDED, Closure
from permea.kernels.proofs.claims import Setting
from permea.kernels.proofs.defined import needs, operations, unless
from permea.kernels.proofs.derivatives import call
from permea.kernels.proofs.enclosures import Piece, Verdict, at_least, lattice, spread, throughout
from permea.kernels.proofs.invariant import Invariant
from permea.kernels.proofs.laws import SLOPE_TOLERANCE, VALUE_TOLERANCE, Law
from permea.kernels.stocks import StocksKernel

_SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}  # order, sign
_SOLVER_SECONDS = 1.0


def check_law(closure: Closure, formula: Formula) -> tuple[Invariant, ...]:
    """One verdict for the range, and one for each other thing that the closure declares."""
    return tuple(_verdicts(closure, formula).values())


def upheld(closure: Closure, formula: Formula) -> Closure | None:
    """The closure with only the declarations that the formula holds; None if that may be undefined."""
    held = {key for key, verdict in _verdicts(closure, formula).items() if verdict.status == "proved"}
    if "range" not in held and closure.range != UNBOUNDED:
        return upheld(replace(closure, range=UNBOUNDED), formula)
    if "range" not in held:
        return None
    return replace(
        closure,
        through=closure.through if "through" in held else (),
        max_slope=closure.max_slope if "max_slope" in held else None,
        shape=tuple(
            tuple(s for s in shapes if f"{s} {axis}" in held) for axis, shapes in enumerate(closure.shape)
        ),
    )


@lru_cache(maxsize=64)
def _verdicts(closure: Closure, formula: Formula) -> dict[str, Invariant]:
    law, (low, high) = Law(closure, formula), closure.range
    ranged = (
        "is defined on its domain"
        if closure.range == UNBOUNDED
        else f"stays in its range [{low:g}, {high:g}]"
    )
    checks = {"range": (ranged, _in_range(law))}
    if closure.through:
        checks["through"] = "passes through its points", _through(law)
    if closure.max_slope is not None:
        checks["max_slope"] = (
            f"has a slope of at most {closure.max_slope:g}",
            _slope_limited(law, closure.max_slope),
        )
    for axis, (argument, shapes) in enumerate(zip(closure.arguments, closure.shape, strict=False)):
        for shape in shapes:
            checks[f"{shape} {axis}"] = f"is {shape} in {argument}", _shaped(law, axis, *_SHAPES[shape])
    return {key: _invariant(law, f"{closure.name} {claim}", parts) for key, (claim, parts) in checks.items()}


def _invariant(law: Law, name: str, verdicts: Iterable[Verdict]) -> Invariant:
    for status, point in verdicts:
        if status == "refuted":
            return Invariant(name, status, dict(zip(law.closure.arguments, point.tolist(), strict=True)))
        if status == "unknown":
            return Invariant(name, status)
    return Invariant(name, "proved")


def _in_range(law: Law) -> Iterator[Verdict]:
    yield from _defined(law)
    for piece in law.pieces:
        for side, bound in ((piece, law.closure.range[0]), (-piece, -law.closure.range[1])):
            if np.isfinite(bound):
                yield _at_least(side, bound - VALUE_TOLERANCE * law.size)


def _defined(law: Law) -> Iterator[Verdict]:
    """No pole or root of a negative inside the domain. On its edge, a limit such as `exp(-1/x)` will do."""
    points, values = law.probes
    yield from _refuted_at(points, ~np.isfinite(values))
    for piece in law.pieces:
        boxes = dict(zip(piece.names, map(tuple, piece.box), strict=True))
        for excuses, node in operations(piece.tree):
            for need in needs(node, boxes, ALGEBRA):
                test = Piece(unless(excuses, need), piece.names, piece.inside)
                status, point = throughout(test)
                yield _solve(test, test.tree) if status == "unknown" else (status, point)


def _through(law: Law) -> Iterator[Verdict]:
    points = np.array(law.closure.through, dtype=float).T
    yield from _refuted_at(points[:-1], ~(abs(law(*points[:-1]) - points[-1]) <= VALUE_TOLERANCE * law.size))


def _slope_limited(law: Law, limit: float) -> Iterator[Verdict]:
    yield from _defined(law)
    for axis in range(len(law.closure.arguments)):
        points, steps = law.seams(axis, 0)
        yield from _refuted_at(points, steps != 0)
        for piece in law.pieces:
            for side in (piece, -piece):
                yield _at_least(side.slopes[axis], -limit * (1 + SLOPE_TOLERANCE), (side, axis))


def _shaped(law: Law, axis: int, order: int, sign: int) -> Iterator[Verdict]:
    yield from _defined(law)
    points, steps = law.seams(axis, order - 1)
    yield from _refuted_at(points, sign * steps < 0)
    if order == 2:
        points, steps = law.seams(axis, 0)
        yield from _refuted_at(points, steps != 0)
    for piece in law.pieces:
        rising = piece if sign > 0 else -piece
        rising = rising.slopes[axis] if order == 2 else rising
        allowance = SLOPE_TOLERANCE * law.size / piece.widths[axis] ** order
        yield _at_least(rising.slopes[axis], -allowance, (rising, axis))


def _refuted_at(points: np.ndarray, broken: np.ndarray) -> Iterator[Verdict]:
    if broken.any():
        yield "refuted", points[:, broken.argmax()]


def _at_least(piece: Piece, bound: float, rise: tuple[Piece, int] | None = None) -> Verdict:
    status, point = at_least(piece, bound, rise)
    if status != "unknown" or any(isinstance(n, Call) and n.operator == "jump" for n in walk(piece.tree)):
        return status, point
    if not piece.is_finite:
        points = lattice([spread(low, high, 200) for low, high in piece.box])
        least, most = piece.natural(points, points)
        for verdict in _refuted_at(points, (most < bound - 1e-14 * abs(bound) - 1e-30) & np.isfinite(least)):
            return verdict
    return _solve(piece, call(">=", piece.tree, Number(bound)))


def _solve(piece: Piece, test: Node) -> Verdict:
    """Whether a test holds inside the piece's box. The solver's objection counts only if it replays."""
    import z3

    from permea.kernels.proofs.theory import Session, Theory, value_of

    inputs = {
        name: (float(low), float(high)) for name, (low, high) in zip(piece.names, piece.box, strict=True)
    }
    setting = Setting(StocksKernel(1.0, (), (), inputs, {}, (), ()))
    theory = Theory(Session(setting, time.monotonic() + _SOLVER_SECONDS))
    edges = [
        call(sign, Name(name), Number(end))
        for name, ends in inputs.items()
        for sign, end in zip(("<=", ">="), ends, strict=True)
        if np.isfinite(end)
    ]
    answer, model = theory.solve(
        z3.Not(theory.term(unless(tuple(edges), test), theory.fixed)), seconds=_SOLVER_SECONDS
    )
    if model is None:
        return "proved" if answer == z3.unsat else "unknown", piece.box[:, 0]
    point = np.array([[value_of(model, theory.fixed[name])] for name in piece.names])
    return "unknown" if Piece(test, piece.names, piece.box).truth(point, point)[
        1
    ].all() else "refuted", point[:, 0]

"""Bounds on a formula and its slopes over whole cells, and branch and bound on them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from permea.expressions import Call, Name, Node, Number, fold, walk
from permea.intervals import ALGEBRA, Interval
from permea.kernels.proofs.bernstein import bernstein_bounds
from permea.kernels.proofs.derivatives import call, derivative
from permea.kernels.proofs.invariant import Status

MAX_CELLS = 200_000
_SPLIT = 16
_RESOLUTION = 1e-13  # of a piece's width; a cell this narrow is judged by its corners
_POLYNOMIAL = {"+", "-", "*", "/", "**", "neg", "where", "<", "<=", ">", ">="}

Verdict = tuple[Status, np.ndarray]  # with a point that refutes


def _jump(test: Interval) -> Interval:
    size = np.where(test[0] == test[1], 0.0, np.inf)
    return -size, size


@dataclass(frozen=True, eq=False)
class Piece:
    """A formula on a box. Cells are given by their lowest and highest corners, as (axis, cell) arrays."""

    tree: Node
    names: tuple[str, ...]
    box: np.ndarray  # (axis, 2)

    @cached_property
    def slopes(self) -> tuple[Piece, ...]:
        return tuple(Piece(derivative(self.tree, name), self.names, self.box) for name in self.names)

    @property
    def widths(self) -> np.ndarray:
        return self.box[:, 1] - self.box[:, 0]

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.box).all())

    @property
    def inside(self) -> np.ndarray:
        """The box without the sliver along its edge in which round-off decides."""
        margin = np.where(np.isfinite(self.widths), _RESOLUTION * self.widths, 1e-300)
        return self.box + np.maximum(margin[:, None], np.nan_to_num(4 * np.spacing(abs(self.box)))) * [1, -1]

    def __neg__(self) -> Piece:
        return Piece(call("neg", self.tree), self.names, self.box)

    def natural(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """Bounds by plain interval arithmetic."""
        least, most = self._enclose(low, high)
        everywhere = np.full(low.shape[1], np.inf)
        return np.fmax(least, -everywhere), np.fmin(most, everywhere)

    def truth(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """For a condition: where it certainly holds, and where it may."""
        certainly, possibly = (np.broadcast_to(side, low.shape[1]) for side in self._enclose(low, high))
        return certainly, possibly

    def _enclose(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """Visits a shared subtree once."""
        boxes = dict(zip(self.names, zip(low, high, strict=True), strict=True))
        known: dict[int, Any] = {}

        def value(node: Node) -> Interval:
            if not isinstance(node, Call):
                return fold(node, boxes, ALGEBRA)
            if id(node) not in known:
                operation = _jump if node.operator == "jump" else ALGEBRA[node.operator]
                known[id(node)] = operation(*map(value, node.arguments))
            return known[id(node)]

        with np.errstate(all="ignore"):
            return value(self.tree)

    def least(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A lower bound in each cell, by the mean value theorem if that is tighter; each axis's slack."""
        down, up = np.array([slope.natural(low, high) for slope in self.slopes]).swapaxes(0, 1)
        centre = np.where(down >= 0, low, np.where(up <= 0, high, (low + high) / 2))
        slack = -ALGEBRA["*"]((down, up), (low - centre, high - centre))[0]
        return np.fmax(self.natural(low, high)[0], self.natural(centre, centre)[0] - slack.sum(0)), slack


def pieces(whole: Piece) -> list[Piece]:
    """Split a formula at its outermost tests of an argument against a number.

    Seams are compared at points. With two arguments that settles only polynomials and their exponentials,
    so others stay whole.
    """
    whole = _pruned(whole)
    split = [_pruned(piece) for piece in _split(whole)]
    return split if len(whole.names) == 1 or all(_is_spline(piece.tree) for piece in split) else [whole]


def _is_spline(tree: Node) -> bool:
    match tree:
        case Call("*", (Number(), Call("exp", (exponent,)))):
            tree = exponent
    return all(map(_is_polynomial, walk(tree)))


def _pruned(piece: Piece) -> Piece:
    """Without the `min`, `max` and `abs` that always take the same side in the box."""

    def at_most(a: Node, b: Node) -> bool:
        test = Piece(call("<=", a, b), piece.names, piece.box)
        return bool(test.truth(piece.box[:, :1], piece.box[:, 1:])[0].all())

    def prune(node: Node) -> Node:
        if not isinstance(node, Call):
            return node
        parts = tuple(map(prune, node.arguments))
        if node.operator in ("min", "max", "abs"):
            sides = (parts[0], call("neg", parts[0])) if node.operator == "abs" else parts
            for small, large in (sides, sides[::-1]):
                if at_most(small, large):
                    return small if node.operator == "min" else large
        return Call(node.operator, parts)

    return Piece(prune(piece.tree), piece.names, piece.box)


def _is_polynomial(node: Node) -> bool:
    if not isinstance(node, Call):
        return True
    last = node.arguments[-1]
    if node.operator == "**":
        return isinstance(last, Number) and last.value in range(8)
    return node.operator in _POLYNOMIAL and (node.operator != "/" or isinstance(last, Number))


def _split(piece: Piece) -> Iterator[Piece]:
    match piece.tree:
        case Call("where", (Call("<" | "<=", (Name(name), Number(cut))), below, above)):
            axis = piece.names.index(name)
            if piece.box[axis, 0] < cut < piece.box[axis, 1]:
                for side, branch in ((1, below), (0, above)):
                    box = piece.box.copy()
                    box[axis, side] = cut
                    yield from _split(Piece(branch, piece.names, box))
                return
    yield piece


def throughout(test: Piece) -> Verdict:
    """Whether a condition holds in the whole box."""
    low, high = test.box[:, :1], test.box[:, 1:]
    for level in range(16 * len(low)):
        certainly, possibly = test.truth(low, high)
        if not possibly.all():
            return "refuted", low[:, possibly.argmin()]
        low, high = low[:, ~certainly], high[:, ~certainly]
        if not low.size:
            return "proved", low
        if not test.is_finite or low.size * _SPLIT > MAX_CELLS:
            break
        low, high = _divide(low, high, np.full(low.shape[1], level % len(low)))
    return "unknown", low


def at_least(piece: Piece, bound: float, rise: tuple[Piece, int] | None = None) -> Verdict:
    """Whether the piece is nowhere below `bound`, with a point at which it is.

    For a slope, `rise` is the function and the axis that it is the slope of, so that a jump can be judged.
    """
    low, high = piece.box[:, :1], piece.box[:, 1:]
    if piece.natural(low, high)[0] >= bound:
        return "proved", low
    cells = 0
    with np.errstate(all="ignore"):
        if bernstein_bounds(piece.tree, piece.names, piece.box)[0] >= bound:
            return "proved", low
        while piece.is_finite and cells + low.shape[1] < MAX_CELLS:
            cells += low.shape[1]
            least, slack = piece.least(low, high)
            low, high, slack = (part[:, least < bound] for part in (low, high, slack))
            if not low.size:
                return "proved", low
            points = np.hstack([low, high])
            values = piece.natural(points, points)[1]
            if values.min() < bound:
                return "refuted", points[:, values.argmin()]
            share = (high - low) / piece.widths[:, None]
            share[(share < _RESOLUTION) | (high - low < 8 * np.spacing(abs(high)))] = 0
            axis = np.where(share > 0, np.minimum(slack + 1e-300, 1e200) * share, -1).argmax(0)
            narrow = share.max(0) == 0
            if rise and (fall := _falls(*rise, low[:, narrow], high[:, narrow], bound)).size:
                return "refuted", fall[:, 0]
            low, high = _divide(low[:, ~narrow], high[:, ~narrow], axis[~narrow])
    return "unknown", low


def _falls(function: Piece, axis: int, low: np.ndarray, high: np.ndarray, bound: float) -> np.ndarray:
    """The cells across which the function drops more than a slope of `bound` allows over the piece."""
    across = low.copy()
    across[axis] = high[axis]
    change = function.natural(across, across)[1] - function.natural(low, low)[0]
    return low[:, change < bound * function.widths[axis]]


def _divide(low: np.ndarray, high: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edges = np.linspace(low, high, _SPLIT + 1, axis=-1)
    chosen = (np.arange(len(low))[:, None] == axis)[..., None]
    lows, highs = (
        np.where(chosen, edges[..., :-1], low[..., None]),
        np.where(chosen, edges[..., 1:], high[..., None]),
    )
    return lows.reshape(len(low), -1), highs.reshape(len(low), -1)


def spread(low: float, high: float, count: int, reach: float = 1e12) -> np.ndarray:
    """Points across a range: evenly, or by decades up to `reach` toward an infinite end."""
    if np.isfinite([low, high]).all():
        return np.linspace(low, high, count)
    if np.isinf([low, high]).all():
        half = spread(0, high, (count + 1) // 2, reach)
        return np.append(-half[:0:-1], half)
    steps = np.append(0, np.geomspace(reach, 1e-9, count - 1)[::-1])
    return low + steps if np.isfinite(low) else high - steps[::-1]


def lattice(axes: list[np.ndarray]) -> np.ndarray:
    """Every combination of the coordinates, as (axis, point)."""
    return np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)

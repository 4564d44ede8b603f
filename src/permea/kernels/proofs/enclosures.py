"""Bounds on a formula and its slopes over whole cells, and branch and bound on them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from permea.expressions import Call, Name, Node, Number, fold, walk
from permea.intervals import ALGEBRA, Interval
from permea.kernels.proofs.derivatives import call, derivative
from permea.kernels.proofs.invariant import Status

MAX_CELLS = 200_000
_SPLIT = 16
_RESOLUTION = 1e-13  # of a piece's width; a cell this narrow is judged by its corners
_POLYNOMIAL = {"+", "-", "*", "/", "**", "neg", "where", "<", "<=", ">", ">="}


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

    def __neg__(self) -> Piece:
        return Piece(call("neg", self.tree), self.names, self.box)

    def natural(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """Plain interval arithmetic, which visits a shared subtree once."""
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
            least, most = value(self.tree)
        everywhere = np.full(low.shape[1], np.inf)
        return np.fmax(least, -everywhere), np.fmin(most, everywhere)

    def least(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A lower bound in each cell, by the mean value theorem where that is tighter; and each axis's slack."""
        down, up = np.array([slope.natural(low, high) for slope in self.slopes]).swapaxes(0, 1)
        centre = np.where(down >= 0, low, np.where(up <= 0, high, (low + high) / 2))
        slack = -ALGEBRA["*"]((down, up), (low - centre, high - centre))[0]
        return np.fmax(self.natural(low, high)[0], self.natural(centre, centre)[0] - slack.sum(0)), slack


def pieces(whole: Piece) -> list[Piece]:
    """Split a formula at its outermost tests of an argument against a number.

    Seams are compared at points. With two arguments that settles only polynomials, so others stay whole.
    """
    if len(whole.names) > 1 and not all(map(_is_polynomial, walk(whole.tree))):
        return [whole]
    return list(_split(whole))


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


def at_least(piece: Piece, bound: float, rise: tuple[Piece, int] | None = None) -> tuple[Status, np.ndarray]:
    """Whether the piece is nowhere below `bound`, with a point at which it is.

    For a slope, `rise` is the function and the axis that it is the slope of, so that a jump can be judged.
    """
    low, high = piece.box[:, :1], piece.box[:, 1:]
    cells = 0
    with np.errstate(all="ignore"):
        while cells < MAX_CELLS:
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
    """The cells across which the function drops by more than a slope of `bound` allows over the whole piece."""
    across = low.copy()
    across[axis] = high[axis]
    change = function.natural(across, across)[1] - function.natural(low, low)[0]
    return low[:, change < bound * function.widths[axis]]


def _divide(low: np.ndarray, high: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    edges = np.linspace(low, high, _SPLIT + 1, axis=-1)
    chosen = (np.arange(len(low))[:, None] == axis)[..., None]
    lows, highs = np.where(chosen, edges[..., :-1], low[..., None]), np.where(chosen, edges[..., 1:], high[..., None])
    return lows.reshape(len(low), -1), highs.reshape(len(low), -1)


def lattice(axes: list[np.ndarray]) -> np.ndarray:
    """Every combination of the coordinates, as (axis, point)."""
    return np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)

"""The conditions under which a formula has a value."""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from permea.expressions import Algebra, Call, Node, Number, fold
from permea.kernels.model import Range
from permea.kernels.proofs.derivatives import ZERO, call

OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "and": "or", "or": "and"}


def operations(node: Node, excuses: tuple[Node, ...] = ()) -> Iterator[tuple[tuple[Node, ...], Call]]:
    """Each operation, with the conditions under which a `where` passes it over."""
    if not isinstance(node, Call):
        return
    more: list[tuple[Node, ...]] = [()] * len(node.arguments)
    if node.operator == "where":
        more[1:] = (_negated(node.arguments[0]),), (node.arguments[0],)
    for argument, excuse in zip(node.arguments, more, strict=True):
        yield from operations(argument, excuses + excuse)
    yield excuses, node


def needs(node: Call, boxes: Mapping[str, Range], intervals: Algebra) -> Iterator[Node]:
    """What a built-in operation needs of its arguments, while each name stays in its box."""
    first, last = node.arguments[0], node.arguments[-1]
    match node.operator:
        case "/" if not isinstance(last, Number) or last == ZERO:
            yield _nonzero(last)
        case "log" | "sqrt":
            yield call(">" if node.operator == "log" else ">=", first, ZERO)
        case "tan":
            yield _nonzero(call("cos", first))
        case "**":
            low, high = span(last, boxes, intervals)
            if low != high or not low.is_integer():
                yield call(">=", first, ZERO)
            if low < 0:
                yield call("or", _nonzero(first), call(">=", last, ZERO))


def span(tree: Node, boxes: Mapping[str, Range], intervals: Algebra) -> Range:
    with np.errstate(all="ignore"):
        low, high = fold(tree, boxes, intervals)
    return float(np.fmax(low, -np.inf)), float(np.fmin(high, np.inf))


def unless(excuses: tuple[Node, ...], test: Node) -> Node:
    return reduce(lambda a, b: call("or", a, b), excuses, test)


def _nonzero(tree: Node) -> Node:
    return call("or", call(">", tree, ZERO), call("<", tree, ZERO))


def _negated(test: Node) -> Node:
    assert isinstance(test, Call)
    parts = map(_negated, test.arguments) if test.operator in ("and", "or") else test.arguments
    return call(OPPOSITE[test.operator], *parts)

"""Vectorised interval arithmetic: bounds on a formula over whole boxes, valid to round-off.

A value is a pair `(low, high)` of arrays, and a condition is `(certainly, possibly)`. Where a
formula may be undefined in a box, its bounds there are those of the part where it is defined.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from permea.expressions import Algebra, Call, Formula, Node, fold, is_comparison

Interval = tuple[Any, Any]


def bounds(formula: Formula, boxes: Mapping[str, Interval]) -> Interval:
    """Bounds on `formula` while each of its names stays in its interval."""
    with np.errstate(all="ignore"):
        (low, high), _ = _enclose(formula.tree, boxes, compared=False)
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


def _enclose(node: Node, boxes: Mapping[str, Interval], compared: bool) -> tuple[Interval, Any]:
    """The bounds and, if the value is `compared`, where it may be undefined: the comparison then fails."""
    if not isinstance(node, Call):
        return fold(node, boxes, ALGEBRA), False
    compares = is_comparison(node)
    values, gaps = zip(*(_enclose(part, boxes, compared or compares) for part in node.arguments), strict=True)
    result, undefined = ALGEBRA[node.operator](*values), reduce(np.logical_or, gaps)
    if compares:
        return (result[0] & ~np.asarray(undefined), result[1]), False
    if compared and node.operator in _MAY_BE_UNDEFINED:
        undefined = undefined | _MAY_BE_UNDEFINED[node.operator](*values)
    return result, undefined


def _holds_zero(a: Interval) -> Any:
    return (a[0] <= 0) & (a[1] >= 0)


def _is_whole(a: Interval) -> bool:
    return bool(np.ndim(a[0]) == 0 and np.all(a[0] == a[1]) and float(a[0]).is_integer())


_MAY_BE_UNDEFINED: Algebra = {
    "sqrt": lambda a: a[0] < 0,
    "log": lambda a: a[0] <= 0,
    "/": lambda a, b: _holds_zero(b),
    "**": lambda a, b: (a[0] < 0) & (not _is_whole(b)) | _holds_zero(a) & (b[0] < 0),
}


def _hull(*values: Any) -> Interval:
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _select(test: Any, then: Interval, otherwise: Interval) -> Interval:
    return np.where(test, then[0], otherwise[0]), np.where(test, then[1], otherwise[1])


def _multiply(a: Interval, b: Interval) -> Interval:
    # An infinite end is a limit, never a value, so zero times it is zero.
    return _hull(*(np.where((x == 0) | (y == 0), 0.0, x * y) for x in a for y in b))


def _reciprocal(a: Interval) -> Interval:
    low, high = a
    spans_zero = (low < 0) & (high > 0)
    return (
        np.where(spans_zero | (high == 0), -np.inf, np.divide(1.0, high)),
        np.where(spans_zero | (low == 0), np.inf, np.divide(1.0, low)),
    )


def _absolute(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0.0), np.maximum(-a[0], a[1])


def _power(base: Interval, exponent: Interval) -> Interval:
    n = exponent[0]
    if _is_whole(exponent):
        low, high = base if n % 2 else _absolute(base)
        positive_power = np.power(low, abs(n)), np.power(high, abs(n))
        return positive_power if n >= 0 else _reciprocal(positive_power)
    low, high = _hull(*(np.power(np.maximum(x, 0.0), y) for x in base for y in exponent))
    # A negative base has a power only at a whole exponent; there, give up.
    whole_inside = (base[0] < 0) & (np.ceil(exponent[0]) <= exponent[1])
    return _select(whole_inside, (-np.inf, np.inf), (low, high))


def _increasing(function: Callable[[Any], Any], least: float = -np.inf) -> Callable[[Interval], Interval]:
    return lambda a: (function(np.maximum(a[0], least)), function(np.maximum(a[1], least)))


def _holds(a: Interval, phase: float, period: float) -> Any:
    """Whether the interval holds `phase` plus a whole number of periods."""
    return ~(np.ceil((a[0] - phase) / period) > np.floor((a[1] - phase) / period))


def _wave(function: Callable[[Any], Any], crest: float) -> Callable[[Interval], Interval]:
    def enclose(a: Interval) -> Interval:
        low, high = _hull(function(a[0]), function(a[1]))
        return (
            np.where(_holds(a, crest + np.pi, 2 * np.pi), -1.0, low),
            np.where(_holds(a, crest, 2 * np.pi), 1.0, high),
        )

    return enclose


def _tangent(a: Interval) -> Interval:
    return _select(_holds(a, np.pi / 2, np.pi), (-np.inf, np.inf), (np.tan(a[0]), np.tan(a[1])))


def _angle(y: Interval, x: Interval) -> Interval:
    on_cut = (x[0] <= 0) & (y[0] <= 0) & (y[1] >= 0)
    return _select(on_cut, (-np.pi, np.pi), _hull(*(np.arctan2(b, a) for b in y for a in x)))


def _where(test: Interval, then: Interval, otherwise: Interval) -> Interval:
    certainly, possibly = test
    return _select(certainly, then, _select(possibly, _hull(*then, *otherwise), otherwise))


def _less(a: Interval, b: Interval) -> Interval:
    return np.less(a[1], b[0]), ~np.greater_equal(a[0], b[1])


def _at_most(a: Interval, b: Interval) -> Interval:
    return np.less_equal(a[1], b[0]), ~np.greater(a[0], b[1])


def _endwise(function: Callable[[Any, Any], Any]) -> Callable[[Interval, Interval], Interval]:
    return lambda a, b: (function(a[0], b[0]), function(a[1], b[1]))


ALGEBRA: Algebra = {
    "number": lambda x: (np.float64(x), np.float64(x)),
    "neg": lambda a: (-a[1], -a[0]),
    "+": _endwise(np.add),
    "-": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "*": _multiply,
    "/": lambda a, b: _multiply(a, _reciprocal(b)),
    "**": _power,
    "exp": _increasing(np.exp),
    "log": _increasing(np.log, 0.0),
    "sqrt": _increasing(np.sqrt, 0.0),
    "tanh": _increasing(np.tanh),
    "sin": _wave(np.sin, np.pi / 2),
    "cos": _wave(np.cos, 0.0),
    "tan": _tangent,
    "atan2": _angle,
    "abs": _absolute,
    "min": _endwise(np.minimum),
    "max": _endwise(np.maximum),
    "where": _where,
    "<": _less,
    "<=": _at_most,
    ">": lambda a, b: _less(b, a),
    ">=": lambda a, b: _at_most(b, a),
    "and": _endwise(np.logical_and),
    "or": _endwise(np.logical_or),
}

"""Bounds on a piece of a spline: a polynomial lies between its least and greatest Bernstein coefficients.

Unlike interval arithmetic, they stay sharp where a law lies flat against a limit.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from permea.expressions import Algebra, Node, fold
from permea.intervals import ALGEBRA
from permea.kernels.model import UNBOUNDED, Range

_MAX_DEGREE = 12


class _Form(NamedTuple):
    """`factor * exp(exponent)`: two polynomials, as coefficients of the powers along each axis."""

    factor: np.ndarray
    exponent: np.ndarray


class _OtherForm(Exception):
    pass


def bernstein_bounds(tree: Node, names: Sequence[str], box: np.ndarray) -> Range:
    """Unbounded, unless the formula is a polynomial or one times the exponential of another."""
    one = np.ones((1,) * len(names))
    if np.isinf(box).all(axis=1).any():
        return UNBOUNDED
    variables = {}
    for axis, (name, (low, high)) in enumerate(zip(names, box, strict=True)):
        line = (high, -1) if math.isinf(low) else (low, 1 if math.isinf(high) else high - low)
        variables[name] = _Form(np.moveaxis(np.concatenate([x * one for x in line]), 0, axis), 0 * one)
    try:
        form = fold(tree, variables, _algebra(one))
    except (_OtherForm, KeyError):
        return UNBOUNDED
    endless = np.isinf(box).any(axis=1)
    low, high = ALGEBRA["*"](_hull(form.factor, endless), ALGEBRA["exp"](_hull(form.exponent, endless)))
    return float(low), float(high)


def _algebra(one: np.ndarray) -> Algebra:
    def negated(a: _Form) -> _Form:
        return _Form(-a.factor, a.exponent)

    def add(a: _Form, b: _Form) -> _Form:
        if _sum(a.exponent, -b.exponent).any():
            raise _OtherForm
        return _Form(_sum(a.factor, b.factor), a.exponent)

    def multiply(a: _Form, b: _Form) -> _Form:
        return _Form(_product(a.factor, b.factor), _sum(a.exponent, b.exponent))

    def power(a: _Form, b: _Form) -> _Form:
        if (count := _number(b)) not in range(_MAX_DEGREE):
            raise _OtherForm
        return reduce(multiply, [a] * int(count), _Form(one, 0 * one))

    def exponential(a: _Form) -> _Form:
        if a.exponent.any():
            raise _OtherForm
        return _Form(one, a.factor)

    return {
        "number": lambda x: _Form(x * one, 0 * one),
        "neg": negated,
        "+": add,
        "-": lambda a, b: add(a, negated(b)),
        "*": multiply,
        "/": lambda a, b: _Form(a.factor / _number(b), a.exponent),
        "**": power,
        "exp": exponential,
    }


def _number(a: _Form) -> float:
    if a.factor.size > 1 or a.exponent.any():
        raise _OtherForm
    return float(a.factor.item())


def _sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    total = np.zeros(tuple(map(max, a.shape, b.shape)))
    for part in (a, b):
        total[tuple(map(slice, part.shape))] += part
    return total


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = sorted((a, b), key=np.size)
    total = np.zeros([m + n - 1 for m, n in zip(a.shape, b.shape, strict=True)])
    if max(total.shape) > _MAX_DEGREE + 1:
        raise _OtherForm
    for corner, coefficient in np.ndenumerate(a):
        total[tuple(slice(i, i + n) for i, n in zip(corner, b.shape, strict=True))] += coefficient * b
    return total


def _hull(powers: np.ndarray, endless: np.ndarray) -> Range:
    """For variables in [0, 1] or, along the `endless` axes, in [0, inf), where a power's sign decides."""
    for axis in np.flatnonzero(~endless):
        powers = np.moveaxis(np.tensordot(_conversion(powers.shape[axis] - 1), powers, (1, axis)), 0, axis)
    growing = np.indices(powers.shape)[endless].any(axis=0)
    reached = np.where(
        growing & (powers != 0), np.copysign(np.inf, powers), np.where(growing, np.nan, powers)
    )
    return (np.nanmin(reached), np.nanmax(reached)) if np.isfinite(powers).all() else UNBOUNDED


@cache
def _conversion(degree: int) -> np.ndarray:
    orders = range(degree + 1)
    return np.array([[math.comb(i, k) / math.comb(degree, k) for k in orders] for i in orders])

"""A free-form law written out exactly, as a balanced tree of `where`s over cubic pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from permea.closures.knots import DEGREE, Knots
from permea.closures.printing import written
from permea.closures.spline import Spline
from permea.expressions import Call, Formula, Name, Node, Number

_Piece = tuple[float, float, np.ndarray]  # where it starts, its origin, and (power, B-spline) coefficients


def spline_formula(spline: Spline, weights: np.ndarray) -> Formula:
    pieces = [_pieces(spline, index) for index in range(len(spline.axes))]
    coefficients = spline.coefficients(weights) * (1.0 if spline.logarithmic else spline.size)
    names = spline.closure.arguments

    def tree(choices: Sequence[Sequence[_Piece]]) -> Node:
        for index, options in enumerate(choices):
            if middle := len(options) // 2:
                halves = (
                    [*choices[:index], x, *choices[index + 1 :]] for x in (options[:middle], options[middle:])
                )
                test = Call("<", (Name(names[index]), Number(options[middle][0])))
                return Call("where", (test, *map(tree, halves)))
        powers = coefficients
        for ((_, _, matrix),) in choices:
            powers = np.tensordot(powers, matrix, (0, 1))
        shifted = [Call("-", (Name(x), Number(one[0][1]))) for x, one in zip(names, choices, strict=True)]
        leaf = _horner(powers, shifted)
        return Call("*", (Number(spline.size), Call("exp", (leaf,)))) if spline.logarithmic else leaf

    formula = Formula("", tree(pieces))
    return replace(formula, text=written(formula))


def _pieces(spline: Spline, index: int) -> list[_Piece]:
    axis, (low, high) = spline.axes[index], spline.closure.domain[index]
    starts, (first, last) = axis.breaks[:-1].tolist(), axis.breaks[[0, -1]].tolist()
    pieces = [(start, start, _taylor(axis, start, DEGREE)) for start in starts]
    beyond = abs(spline.goes_on(index))
    below = [(low, first, _taylor(axis, first, beyond))] if math.isinf(low) else []
    above = [(last, last, _taylor(axis, last, beyond))] if math.isinf(high) else []
    return below + pieces + above


def _taylor(axis: Knots, origin: float, degree: int) -> np.ndarray:
    return np.array([axis.splines(origin, order) / math.factorial(order) for order in range(degree + 1)])


def _horner(powers: np.ndarray, variables: Sequence[Node]) -> Node:
    if not variables:
        return Number(float(powers))
    total = _horner(powers[-1], variables[1:])
    for lower in powers[-2::-1]:
        total = Call("+", (_horner(lower, variables[1:]), Call("*", (variables[0], total))))
    return total

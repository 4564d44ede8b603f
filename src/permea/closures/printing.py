"""Formulas as text, with numbers filled in, for our own parser or for SymPy's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from keyword import iskeyword
from typing import Any, NamedTuple

from permea.expressions import FUNCTIONS, Algebra, Formula

_TEST, _SUM, _PRODUCT, _POWER, _ATOM = range(5)


class Text(NamedTuple):
    """Part of a formula, and how tightly it binds."""

    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def written(formula: Formula, numbers: Mapping[str, float] | None = None, digits: int | None = None) -> str:
    """The formula in our own syntax. Without `digits`, every number is exact."""
    algebra = _algebra(digits)
    values = {name: Text(name) for name in formula.names}
    values |= {name: algebra["number"](value) for name, value in (numbers or {}).items()}
    return str(formula.evaluate(values, algebra).text)


def for_sympy(formula: Formula) -> str:
    algebra: dict[str, Any] = {
        **_algebra(None),
        **{name: partial(_call, name.title()) for name in ("min", "max", "abs", "and", "or")},
        "where": lambda test, a, b: Text(f"Piecewise(({a.text}, {test.text}), ({b.text}, True))"),
    }
    names = {name: Text(f"Symbol({name!r})" if iskeyword(name) else name) for name in formula.names}
    return str(formula.evaluate(names, algebra).text)


def _algebra(digits: int | None) -> Algebra:
    def number(value: float) -> Text:
        text = (repr(float(value) + 0.0) if digits is None else f"{value + 0.0:.{digits}g}").removesuffix(
            ".0"
        )
        return Text(text, _PRODUCT if value < 0 else _ATOM)

    def joined(sign: str) -> Callable[[Text, Text], Text]:
        return lambda a, b: Text(f"{a.within(_SUM)} {sign} {b.within(_SUM)}", _TEST)

    table: dict[str, Any] = {name: partial(_call, name) for name in FUNCTIONS}
    return table | {
        **{sign: joined(sign) for sign in ("<", "<=", ">", ">=", "and", "or")},
        "number": number,
        "neg": _negated,
        "+": partial(_sum, "+"),
        "-": partial(_sum, "-"),
        "*": partial(_product, "*"),
        "/": partial(_product, "/"),
        "**": lambda a, b: a if b.text == "1" else Text(f"{a.within(_ATOM)}**{b.within(_ATOM)}", _POWER),
    }


def _call(name: str, *arguments: Text) -> Text:
    return Text(f"{name}({', '.join(argument.text for argument in arguments)})")


def _is_negative(a: Text) -> bool:
    return a.binding == _PRODUCT and a.text.startswith("-")


def _negated(a: Text) -> Text:
    return Text(a.text[1:] if _is_negative(a) else f"-{a.within(_PRODUCT)}", _PRODUCT)


def _sum(sign: str, a: Text, b: Text) -> Text:
    if b.text == "0":
        return a
    if _is_negative(b):
        sign, b = {"+": "-", "-": "+"}[sign], _negated(b)
    return Text(f"{a.text} {sign} {b.within(_PRODUCT)}", _SUM)


def _product(sign: str, a: Text, b: Text) -> Text:
    if b.text == "1" or (sign, a.text) == ("*", "1"):
        return a if b.text == "1" else b
    plain = sign == "*" and not _is_negative(b)
    return Text(f"{a.within(_PRODUCT)}{sign}{b.within(_PRODUCT if plain else _POWER)}", _PRODUCT)

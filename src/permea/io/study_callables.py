"""A Python function in place of a study's formula. It is traced to text, so that it can be proved too."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from permea.errors import InputError
from permea.expressions import MAX_CHARACTERS, ONE_ARGUMENT
from permea.precision import float64

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "and": "and", "or": "or"}
_SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SPELLINGS = {
    **{name: f"({{0}} {sign} {{1}})" for name, sign in _SIGNS.items()},
    **{name: f"{name}({{0}})" for name in ONE_ARGUMENT},
    **{name: f"{name}({{0}}, {{1}})" for name in ("min", "max", "atan2")},
    "neg": "(-{0})",
    "square": "({0} ** 2)",
    "integer_pow": "({0} ** ({y}))",
    "log1p": "log(1 + {0})",
    "expm1": "(exp({0}) - 1)",
    "logistic": "(1 / (1 + exp(-{0})))",
    "select_n": "where({0}, {2}, {1})",
    "convert_element_type": "{0}",
}
_CLOSURE = "closure:"


def as_text(formula: Any, key: str, closures: Collection[str] = ()) -> Any:
    """A function's parameters name what it reads, closures included. Anything else is returned as it is."""
    if not callable(formula):
        return formula
    import jax

    names = list(inspect.signature(formula).parameters)
    numbers = [name for name in names if name not in closures]
    laws = {name: jax.jit(_stand_in(name)) for name in names if name in closures}
    try:
        with float64():
            trace = jax.make_jaxpr(lambda *x: formula(**dict(zip(numbers, x, strict=True)), **laws))
            traced = trace(*[1.0] * len(numbers))
    except TypeError as error:
        raise InputError(f"{key}: JAX cannot trace this function: {str(error).splitlines()[0]}") from None
    return _text(traced, numbers, key)


def _stand_in(name: str) -> Callable[..., Any]:
    def law(*arguments: Any) -> Any:
        return 1.0 * sum(arguments)

    law.__name__ = _CLOSURE + name
    return law


def _text(traced: Any, arguments: Sequence[str], key: str) -> str:
    if len(traced.out_avals) != 1 or any(
        x.aval.shape for x in (*traced.jaxpr.constvars, *traced.jaxpr.outvars)
    ):
        raise InputError(f"{key}: the function must work on single numbers, and return one")
    texts = dict(zip(traced.jaxpr.invars, arguments, strict=True))
    texts |= {
        x: f"({float(value)!r})" for x, value in zip(traced.jaxpr.constvars, traced.consts, strict=True)
    }

    def read(atom: Any) -> str:
        return f"({float(atom.val)!r})" if hasattr(atom, "val") else texts[atom]

    for equation in traced.jaxpr.eqns:
        parts, options, name = list(map(read, equation.invars)), equation.params, equation.primitive.name
        if str(options.get("name")).startswith(_CLOSURE):
            text = f"{options['name'].removeprefix(_CLOSURE)}({', '.join(parts)})"
        elif name in ("jit", "custom_jvp_call"):
            text = _text(options.get("jaxpr") or options["call_jaxpr"], parts, key)
        elif name in _SPELLINGS and equation.outvars[0].aval.dtype.kind in "fb":
            text = _SPELLINGS[name].format(*parts, **options)
        else:
            raise InputError(f"{key}: the function uses {name!r}, which a formula cannot express")
        texts[equation.outvars[0]] = text[: MAX_CHARACTERS + 1]
    return read(traced.jaxpr.outvars[0])

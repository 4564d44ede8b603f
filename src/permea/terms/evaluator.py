"""The meaning of a term, on plain values. The compiler is tested against it."""

from collections.abc import Mapping
from typing import Any

from permea.terms.checker import Context
from permea.terms.syntax import Term, TmApp, TmFalse, TmFun, TmIf, TmIter, TmSucc, TmTrue, TmVar, TmZero
from permea.terms.tensors import Environment, checked, decode, encode


def evaluate(term: Term, environment: Environment | None = None, context: Context | None = None) -> Any:
    """Check `term` and give its value: a bool, an int, an array, or a function of those."""
    values = checked(term, environment or {}, context or {})
    return _value(term, {name: _plain(value) for name, value in values.items()})


def _plain(value: Any) -> Any:
    return (lambda argument: decode(value(encode(argument)))) if callable(value) else decode(value)


def _value(term: Term, scope: Mapping[str, Any]) -> Any:
    match term:
        case TmVar(name):
            return scope[name]
        case TmTrue() | TmFalse():
            return term == TmTrue()
        case TmZero():
            return 0
        case TmSucc(number):
            return _value(number, scope) + 1
        case TmIf(test, then, otherwise):
            return _value(then if _value(test, scope) else otherwise, scope)
        case TmFun(name, _, body):
            return lambda argument: _value(body, {**scope, name: argument})
        case TmApp(function, argument):
            return _value(function, scope)(_value(argument, scope))
        case TmIter(base, name, step, count):
            value = _value(base, scope)
            for _ in range(_value(count, scope)):
                value = _value(step, {**scope, name: value})
            return value

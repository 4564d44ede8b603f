"""Terms as JAX programs: `if` blends its branches, and `iter` is the count-weighted sum of its iterates.

Evaluation carries `live`, whether the value being computed has any weight in the result. Python functions
run only where it holds, so that what is not selected can put no NaN in a value or a gradient.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from permea.terms.checker import Context, Unknown, check
from permea.terms.syntax import (
    Reusable,
    Term,
    TermError,
    TmApp,
    TmFalse,
    TmFun,
    TmIf,
    TmIter,
    TmSucc,
    TmTrue,
    TmVar,
    TmZero,
    TyNat,
)
from permea.terms.tensors import Environment, TypedTensor, checked, encode

Value = Any  # a TypedTensor, or a function of a Value and `live`
Scope = Mapping[str, Value]


@dataclass(frozen=True, eq=False)
class Compiled:
    """A checked term. Call it with the values of its free variables, under any JAX transformation."""

    term: Term
    context: Context

    def __call__(self, environment: Environment | None = None) -> Any:
        return _exported(_run(self.term, self._scope(environment or {}), True))

    def trajectory(self, environment: Environment) -> jax.Array:
        """For an `iter` over Bool or Real: its value at every count that the count's vector has room for."""
        term, scope = self.term, self._scope(environment)
        if not isinstance(term, TmIter) or not _has_fixed_shape(base := _run(term.base, scope, True)):
            raise TermError("only an iter over Bool or Real has a trajectory")
        steps = len(_run(term.count, scope, True).data) - 1

        def advance(state: TypedTensor, _: None) -> tuple[TypedTensor, jax.Array]:
            state = _run(term.step, {**scope, term.name: state}, True)
            return state, state.data

        return jnp.concatenate([base.data[None], jax.lax.scan(advance, base, length=steps)[1]])

    def _scope(self, environment: Environment) -> Scope:
        values = checked(self.term, environment, self.context)
        return {name: _imported(value) for name, value in values.items()}


def compile(term: Term, context: Context | None = None) -> Compiled:
    """Check `term` and compile it. Free variables that `context` omits are checked when they get values."""
    context = dict(context or {})
    check(term, {**{name: Reusable(Unknown()) for name in _variables(term)}, **context})
    return Compiled(term, context)


def rollout(step: Callable[[Any], Any], start: Any, steps: int) -> jax.Array:
    """`start` and the `steps` states after it, stacked, by the term `iter(s0, s, f s, n)`."""
    program = compile(TmIter(TmVar("s0"), "s", TmApp(TmVar("f"), TmVar("s")), TmVar("n")))
    return program.trajectory(
        {"s0": encode(start), "f": lambda state: TypedTensor(step(state.data), state.ty), "n": encode(steps)}
    )


def _variables(term: object) -> set[str]:
    if isinstance(term, TmVar):
        return {term.name}
    return set().union(*map(_variables, vars(term).values())) if isinstance(term, Term) else set()


def _run(term: Term, scope: Scope, live: Any) -> Value:
    match term:
        case TmVar(name):
            return scope[name]
        case TmTrue() | TmFalse():
            return _imported(encode(term == TmTrue()))
        case TmZero():
            return _imported(encode(0))
        case TmSucc(number):
            return TypedTensor(jnp.pad(_run(number, scope, live).data, (1, 0)), TyNat())
        case TmIf(test, then, otherwise):
            weights = _run(test, scope, live).data
            branches = zip((then, otherwise), live & (weights != 0), strict=True)
            return _blend(weights, [_run(branch, scope, needed) for branch, needed in branches])
        case TmFun(name, _, body):
            return lambda argument, live: _run(body, {**scope, name: argument}, live)
        case TmApp(function, argument):
            return _run(function, scope, live)(_run(argument, scope, live), live)
        case TmIter():
            return _iterate(term, scope, live)


def _iterate(term: TmIter, scope: Scope, live: Any) -> Value:
    base, weights = _run(term.base, scope, live), _run(term.count, scope, live).data
    needed = live & (jnp.cumsum(weights[::-1] != 0)[::-1] > 0)[1:]  # this iterate or a later one has weight
    if not _has_fixed_shape(base):
        iterates = [base]
        for step_live in needed:
            iterates.append(_run(term.step, {**scope, term.name: iterates[-1]}, step_live))
        return _blend(weights, iterates)

    def advance(carry: tuple[Value, Any], now: tuple[Any, Any]) -> tuple[tuple[Value, Any], None]:
        (state, total), (weight, step_live) = carry, now
        state = _run(term.step, {**scope, term.name: state}, step_live)
        return (state, total + _weighted(weight, state.data)), None

    (_, total), _ = jax.lax.scan(advance, (base, _weighted(weights[0], base.data)), (weights[1:], needed))
    return TypedTensor(total, base.ty)


def _has_fixed_shape(value: Value) -> bool:
    """A Nat's vector grows with its value, and a function is no array, so neither can be scanned over."""
    return isinstance(value, TypedTensor) and value.ty != TyNat()


def _weighted(weight: Any, data: Any) -> Any:
    return weight.astype(data.dtype) * jnp.where(weight != 0, data, 0)


def _blend(weights: Any, values: Sequence[Value]) -> Value:
    if callable(values[0]):
        return lambda argument, live: _blend(
            weights,
            [value(argument, needed) for value, needed in zip(values, live & (weights != 0), strict=True)],
        )
    parts = [value.data for value in values]
    if values[0].ty == TyNat():
        parts = [jnp.pad(part, (0, max(map(len, parts)) - len(part))) for part in parts]
    return TypedTensor(sum(map(_weighted, weights, parts)), values[0].ty)


def _imported(value: Any) -> Value:
    if callable(value):
        return partial(_call_python, value)
    data = jnp.asarray(value.data)
    return TypedTensor(data if jnp.issubdtype(data.dtype, jnp.inexact) else data.astype(float), value.ty)


def _exported(value: Value) -> Any:
    return (lambda argument: _exported(value(_imported(argument), True))) if callable(value) else value


def _call_python(function: Callable[[Value], Value], argument: Value, live: Any) -> Value:
    def call(argument: Value) -> Value:
        return _imported(function(argument))

    if live is True:
        return call(argument)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(call, argument))
    return jax.lax.cond(live, call, lambda _: zeros, argument)

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.precision import float64
from permea.terms import (
    Reusable,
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
    TyBool,
    TyFun,
    TyNat,
    TypedTensor,
    TyReal,
    check,
    compile,
    decode,
    encode,
    evaluate,
    rollout,
)

BOOL, NAT, REAL = TyBool(), TyNat(), TyReal(2)
x, y, f, n = map(TmVar, "xyfn")
ITERATE = TmIter(x, "y", TmApp(f, y), n)


def numeral(count):
    return TmSucc(numeral(count - 1)) if count else TmZero()


def lifted(function):
    return lambda tensor: TypedTensor(function(tensor.data), tensor.ty)


PYTHON = {
    "turn": lifted(lambda v: jnp.stack([jnp.sin(v[1]), v[0] + 0.5])),
    "sign": lambda v: TypedTensor(jnp.stack([v.data[0] > 0, v.data[0] <= 0]), BOOL),
    "embed": lambda b: TypedTensor(b.data * jnp.array([0.7, -1.3]), REAL),
}
TYPES = st.sampled_from([BOOL, NAT, REAL, TyFun(BOOL, NAT), TyFun(REAL, REAL)])


@st.composite
def terms(draw, ty, linear, depth):
    """A term of type `ty` that uses each of `linear` once. Binders often shadow variables used elsewhere."""
    name = draw(st.sampled_from([letter for letter in "xyzuvwpq" if letter not in linear][:2]))
    left = {variable: linear[variable] for variable in linear if draw(st.booleans())}
    right = {variable: linear[variable] for variable in linear if variable not in left}
    form = draw(st.sampled_from(["if", "apply", "iter"])) if depth else None

    def part(ty, linear):
        return draw(terms(ty, linear, max(depth - 1, 0)))

    if form == "if":
        return TmIf(part(BOOL, left), part(ty, right), part(ty, right))
    if form == "apply":
        middle = draw(TYPES)
        return TmApp(TmFun(name, middle, part(ty, {**left, name: middle})), part(middle, right))
    if form == "iter":
        return TmIter(part(ty, left), name, part(ty, {name: ty}), draw(terms(NAT, right, 0)))
    if list(linear.values()) == [ty]:
        variable = TmVar(*linear)
        return {NAT: TmSucc(variable), REAL: TmApp(TmVar("turn"), variable)}.get(ty, variable)
    if linear:
        (variable, its_type), *rest = linear.items()
        return TmIf(as_bool(TmVar(variable), its_type), part(ty, dict(rest)), part(ty, dict(rest)))
    if isinstance(ty, TyFun):
        return TmFun(name, ty.argument, part(ty.result, {name: ty.argument}))
    truth = draw(st.sampled_from([TmTrue(), TmFalse()]))
    return {BOOL: truth, NAT: numeral(draw(st.integers(0, 2))), REAL: TmApp(TmVar("embed"), truth)}[ty]


def as_bool(term, ty):
    if isinstance(ty, TyFun):
        return as_bool(
            TmApp(term, TmTrue() if ty.argument == BOOL else TmApp(TmVar("embed"), TmTrue())), ty.result
        )
    is_even = TmIter(TmTrue(), "x", TmIf(x, TmFalse(), TmTrue()), term)
    return {BOOL: term, NAT: is_even, REAL: TmApp(TmVar("sign"), term)}[ty]


@settings(max_examples=40)
@given(st.data(), st.sampled_from([BOOL, NAT, REAL]), st.sampled_from([True, 2, np.array([0.3, -0.4])]))
def test_compiled_and_evaluated_programs_agree(data, ty, value):
    environment = {**PYTHON, "x": encode(value)}
    term = data.draw(terms(ty, {"x": environment["x"].ty}, 2))
    with float64():
        run = jax.jit(lambda x: compile(term)({**PYTHON, "x": x}))
        result = run(environment["x"])
        assert result.ty == ty
        np.testing.assert_allclose(decode(result), evaluate(term, environment), atol=1e-12)


def test_the_notebooks_calling_convention_and_blended_counts():
    environment = {"x": TypedTensor(jnp.ones(2), REAL), "f": lifted(lambda v: 2 * v)}
    program = compile(ITERATE)
    assert program({**environment, "n": TypedTensor(jnp.zeros(10).at[3].set(1), NAT)}).data[0] == 8
    assert program({**environment, "n": TypedTensor(jnp.array([0.5, 0, 0.5]), NAT)}).data[0] == 2.5


def test_numbers_do_not_end_at_nine():
    double = TmIter(TmZero(), "y", TmSucc(TmSucc(y)), numeral(12))
    assert decode(compile(double)()) == evaluate(double) == 24


@pytest.mark.parametrize(
    ("term", "choice"),
    [(ITERATE, TypedTensor(jnp.eye(6)[1], NAT)), (TmIf(n, TmApp(f, x), TmApp(f, TmApp(f, x))), encode(True))],
)
def test_what_is_not_selected_poisons_neither_value_nor_gradient(term, choice):
    def run(scale, choice):
        step = lifted(lambda v: scale * (jnp.sqrt(v) - 3))
        return compile(term)({"x": encode(jnp.array([4.0])), "f": step, "n": choice}).data[0]

    assert jax.jit(jax.value_and_grad(run))(2.0, choice) == (-2, -1)


def test_binders_neither_shadow_wrongly_nor_leak():
    term = TmIf(TmApp(TmFun("x", BOOL, x), TmFalse()), x, TmSucc(x))
    assert decode(compile(term)({"x": encode(4)})) == 5
    with pytest.raises(TermError, match="'y' is not bound"):
        check(TmIf(TmIter(TmTrue(), "y", y, TmZero()), y, y))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (TmFun("x", BOOL, TmTrue()), "never used"),
        (TmFun("x", BOOL, TmFun("x", BOOL, x)), "never used"),
        (TmFun("x", BOOL, TmIf(x, x, x)), "used twice"),
        (TmFun("x", BOOL, TmIf(TmTrue(), x, TmTrue())), "only one branch"),
        (TmIter(TmTrue(), "y", TmTrue(), TmZero()), "never used"),
        (TmFun("f", TyFun(REAL, REAL), ITERATE), "cannot use the linear variable 'f'"),
        (TmFun("x", BOOL, TmApp(TmFun("y", Reusable(BOOL), TmTrue()), x)), "cannot use"),
        (TmSucc(TmTrue()), "TyNat"),
        (TmApp(TmZero(), TmZero()), "function"),
        (TmApp(f, f), "is needed"),
    ],
)
def test_the_compiler_refuses_ill_typed_terms(term, message):
    with pytest.raises(TermError, match=message):
        compile(term)


def test_a_marked_function_may_be_iterated():
    thrice = TmFun("f", Reusable(TyFun(NAT, NAT)), TmIter(TmZero(), "y", TmApp(f, y), numeral(3)))
    assert decode(compile(TmApp(thrice, TmFun("x", NAT, TmSucc(x))))()) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spare": encode(True)}, "'spare' is never used"),
        ({"n": encode(True)}, "the count"),
        ({"x": TypedTensor(np.ones(3), REAL)}, "does not fit"),
        ({"f": lambda _: encode(True)}, "the result of 'f'"),
    ],
)
def test_values_are_checked_at_the_call(change, message):
    with pytest.raises(TermError, match=message):
        compile(ITERATE)({"x": encode(np.ones(2)), "f": lambda s: s, "n": encode(2), **change})


def test_a_rollout_traces_its_step_once():
    traces = []

    def step(state):
        traces.append(state)
        return state + 1

    trajectory = rollout(step, np.zeros((3, 4)), 5000)
    assert len(traces) == 1
    np.testing.assert_array_equal(trajectory, np.arange(5001)[:, None, None] + np.zeros((3, 4)))

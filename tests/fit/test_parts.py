"""The free-form law, the tables and the rollout's derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import permea
from permea.closures.printing import for_sympy, written
from permea.closures.spline import Spline
from permea.closures.spline_formula import spline_formula
from permea.expressions import array_algebra, parse
from permea.io.study_callables import as_text
from permea.io.study_file import read_study
from permea.kernels.model import STARTS, Closure
from permea.kernels.stocks_lookup import Lookup

SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


@settings(max_examples=40)
@given(
    st.sampled_from([(), ("increasing",), ("decreasing",)]),
    st.sampled_from([(), ("convex",), ("concave",)]),
    st.floats(0.05, 0.95),
    st.integers(0, 1000),
)
def test_any_weights_are_brought_to_an_admissible_law(trend, curve, point, seed):
    closure = Closure("f", ("x",), ((0, 1),), (0, 2), (trend + curve,), ((point, 1.0),), max_slope=3)
    random, x = np.random.default_rng(seed), np.linspace(0, 1, 401)
    spline = Spline(closure, (random.uniform(0.2, 0.7, 30),), 1.0)
    weights = spline.admissible(3 * random.normal(size=spline.count))
    y = spline_formula(spline, weights).evaluate({"x": x}, array_algebra(np))
    np.testing.assert_allclose(y, spline({"f": weights}, x), atol=1e-9)
    assert spline({"f": weights}, np.array(point)) == pytest.approx(1, abs=1e-9)
    assert np.abs(np.diff(y) / np.diff(x)).max() <= 3 + 1e-7
    for order, sign in map(SHAPES.get, trend + curve):
        assert (sign * np.diff(y, order)).min() >= -1e-10


@pytest.mark.parametrize("domain", [(0, 10), (0, np.inf), (-np.inf, 10), (-np.inf, np.inf)])
def test_a_table_is_as_accurate_as_it_claims(domain):
    lookup, x = Lookup.over(Closure("f", ("x",), (domain,)), [4.0]), np.linspace(0, 10, 999)
    table = np.tanh(lookup.knots[0] / 3)
    np.testing.assert_allclose(lookup.read(table, [x], np), np.tanh(x / 3), atol=lookup.accuracy)


def test_the_rollout_and_its_derivatives(growth, simulate):
    def stepped(top, decay):
        truth = {"mu": lambda c: top * c / (1.5 + c), "decay": decay}
        return simulate(growth["kernel"], truth, {"C": [1, 5], "B": 0.2}, 40, every=4)

    def observed(data):
        return data[data.time > 0][["C", "B", "dead"]].to_numpy().T.ravel()

    model = read_study(growth, stepped(0.7, 0.05))[0]
    shape = model.knots["mu"][0] / (1.5 + model.knots["mu"][0])
    predicted, slopes = model.linearise(
        {"mu": 0.7 * shape},
        {"decay": 0.05, STARTS: model.starts.value},
        {"mu": np.outer(shape, [1, 0])},
        {"decay": np.array([0.0, 1]), STARTS: np.zeros((2, 3, 2))},
    )
    np.testing.assert_allclose(predicted, observed(stepped(0.7, 0.05)), atol=1e-6)
    for column, nudge in enumerate(1e-6 * np.eye(2)):
        above, below = (observed(stepped(*([0.7, 0.05] + sign * nudge))) for sign in (1, -1))
        np.testing.assert_allclose(slopes[:, column], (above - below) / 2e-6, atol=1e-5)


_FORMULAS = st.recursive(
    st.sampled_from(["x", "a", "1", "0.25", "3"]),
    lambda part: (
        st.builds("({} {} {})".format, part, st.sampled_from("+-*"), part)
        | st.builds("({}) / (1 + ({})^2)".format, part, part)
        | st.builds("(-{})".format, part)
        | st.builds("where(x < 1, {}, max({}, x))".format, part, part)
    ),
    max_leaves=6,
)


@settings(max_examples=60)
@given(_FORMULAS, st.sampled_from([-1.0, 0.0, 1.0, -2.5]))
def test_printed_formulas_keep_their_value(text, a):
    formula = parse(text, "test", ["x", "a"])
    expected = formula.evaluate({"x": 0.7, "a": a}, array_algebra(np))
    printed = parse(written(formula, {"a": a}), "test", ["x"])
    assert printed.evaluate({"x": 0.7}, array_algebra(np)) == pytest.approx(expected)
    assert float(sympy.sympify(for_sympy(printed)).subs("x", 0.7)) == pytest.approx(expected)


def test_sympy_reads_an_argument_that_is_a_python_keyword():
    printed = for_sympy(parse("2*lambda^3 + x", "test", ["lambda", "x"]))
    assert sympy.sympify(printed).subs({sympy.Symbol("lambda"): 2, sympy.Symbol("x"): 1}) == 17


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: 2 * a * jnp.exp(-x) / (1 + x**2) - x**-1 + (-2) ** 2 * x**a,
        lambda x, a: jnp.where((x > 0.5) & (a < 3), jnp.sqrt(x), jnp.minimum(a, 1)),
        lambda x, a: jnp.clip(jax.nn.relu(x - 0.5) + jax.nn.sigmoid(a) * jnp.log1p(x), 0, 0.6),
    ],
)
def test_a_python_function_is_traced_to_its_formula(function):
    x = np.array([0.2, 0.7])
    formula = parse(as_text(function, "rate"), "rate", ["x", "a"])
    np.testing.assert_allclose(
        formula.evaluate({"x": x, "a": 2.5}, array_algebra(np)), function(x, 2.5), 1e-6
    )


@pytest.mark.parametrize("function", [lambda x: x if x > 0 else 0, lambda x: jnp.floor(x), lambda x: (x, x)])
def test_a_function_that_is_no_formula_is_refused(function):
    with pytest.raises(permea.InputError, match=r"^rate: "):
        as_text(function, "rate")


def test_a_rate_given_as_a_function_is_fitted_and_proved(transport, tmp_path):
    transport["kernel"]["transfer"][0]["rate"] = lambda v, k_rel, S, C_up: v * k_rel(S) * C_up
    result = permea.fit(transport, data=tmp_path / "saturation.csv")
    assert result.closures["k_rel"]["formula"] == "((S - 0.2)/0.8)**3"

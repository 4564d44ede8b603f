"""A formula against its closure's declarations, with answers known by calculus."""

from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.closures.spline import Spline
from permea.closures.spline_formula import spline_formula
from permea.expressions import array_algebra, parse
from permea.kernels.model import Closure
from permea.kernels.proofs.bernstein import bernstein_bounds
from permea.kernels.proofs.declarations import check_law

SE = "min(max((x - 0.2)/0.8, 0), 1)"


def statuses(text, domain=(0, 1), range=(-inf, inf), shape="", **declared):
    names = ("x", "y") if isinstance(domain[0], tuple) else ("x",)
    domain = domain if len(names) == 2 else (domain,)
    closure = Closure("f", names, domain, range, (tuple(shape.split()),) * len(names), **declared)
    return [verdict.status for verdict in check_law(closure, parse(text, "f", names))]


def case(text, **declared):
    return pytest.param(text, declared, id=f"{text} {declared}")


SATURATION = {"domain": (0.2, 1), "range": (0, 1), "shape": "increasing"}


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        case("((x - 0.2)/0.8)^3", **SATURATION, through=((0.2, 0), (1, 1)), max_slope=3.75),
        case(f"{SE}^2.4", domain=(0.2, 1), range=(0, 1), shape="increasing convex"),
        case(f"sqrt({SE})*(1 - (1 - {SE}^(1/0.45))^0.45)^2", **SATURATION),
        case(f"{SE}^2.2/({SE}^2.2 + 1.7*(1 - {SE})^0.8)", **SATURATION),
        case(f"{SE}^0.6/({SE}^0.6 + 30*(1 - {SE})^3.3)", **SATURATION),
        case("2*x/(0.3 + x)", domain=(0, 10), range=(0, 2), shape="increasing concave", max_slope=6.667),
        case("2*x/(0.3 + x)", domain=(0, inf), range=(0, 2), shape="increasing concave", max_slope=6.667),
        case("x^2.5/(0.4^2.5 + x^2.5)", domain=(0, inf), range=(0, 1), shape="increasing"),
        case("x^2.5/(0.4^2.5 + x^2.5)", domain=(0, 1e4), range=(0, 1), shape="increasing"),
        case("1.3*x^0.6", domain=(0, inf), range=(0, inf), shape="increasing concave"),
        case("0.1*2.2^((x - 20)/10)", domain=(-inf, inf), range=(0, inf), shape="increasing convex"),
        case("exp(5000*(1/293 - 1/x))", domain=(270, 320), range=(0, 5), shape="increasing"),
        case("0.1 + 0.3*(1 + (0.01*x)^1.4)^(1/1.4 - 1)", domain=(0, inf), range=(0, 1), shape="decreasing"),
        case("0.1 + 0.3*(1 + (0.01*x)^10)^(1/10 - 1)", domain=(0, 1e6), range=(0, 1), shape="decreasing"),
        case("exp(-1/x)", range=(0, 1), shape="increasing"),
        case("4*x*(1 - x)", range=(0, 1), shape="concave"),
        case("where(x < 0.5, x, 3*x - 1)", range=(0, 2), shape="increasing convex", max_slope=3),
        case("abs(x - 0.3)", shape="convex", max_slope=1),
        case("x^2*y/(0.5 + y)", domain=((0, 1), (0, 5)), range=(0, 1), shape="increasing"),
        case("1e-13*x^3", range=(0, 1e-13), shape="increasing"),
    ],
)
def test_true_declarations_are_proved(text, declared):
    assert set(statuses(text, **declared)) == {"proved"}


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        case("1.00001*x^3", range=(0, 1)),
        case("1.1e-13*x^3", range=(0, 1e-13)),
        case("0.5 + exp(-((x - 0.31234)/1e-6)^2)", range=(0, 1)),
        case("x - 1e-4*exp(-((x - 0.31234)/1e-6)^2)", shape="increasing"),
        case("(x - 0.31234)^-1", shape="decreasing"),
        case("1/(x - 0.31234)", range=(-1e3, 1e3)),
        case("sqrt((x - 0.31234)^2 - 1e-10)"),
        case("log(x)"),
        case("sqrt(x)", max_slope=100),
        case("x^2", through=((0.5, 0.26),)),
        case("where(x < 0.5, x, x - 0.001)", shape="increasing"),
        case("where(x^2 < 0.3, x, x - 0.001)", shape="increasing"),
        case("where(x < 0.5, 3*x, x + 1)", shape="convex"),
        case("min(x, 0.4)", shape="convex"),
        case("2*x/(0.3 + x)", domain=(0, inf), range=(0, 1.9999)),
        case("x/(1 + x + x^2/1e6)", domain=(0, inf), shape="increasing"),
        case("x*(y - 0.001)", domain=((0, 1), (0, 1)), range=(0, 1)),
    ],
)
def test_false_declarations_are_refuted(text, declared):
    assert statuses(text, **declared)[-1] == "refuted"


@pytest.mark.parametrize("text", ["1/(x - 0.31234)", "tan(3*x)", "1/(x^2 - 0.5)^2"])
def test_a_pole_is_never_proved_defined(text):
    assert statuses(text) != ["proved"]


@pytest.mark.parametrize("domain", [((0, inf),), ((0, 4), (0, 4)), ((0, 4), (-inf, inf))])
@pytest.mark.parametrize("declared", [{"log_value": True}, {"max_slope": 0.7}])
def test_a_free_form_law_that_lies_against_its_limits_is_proved(domain, declared):
    random, count = np.random.default_rng(0), len(domain)
    closure = Closure("f", ("x", "y")[:count], domain, (0, 1), (("increasing",),) * count, **declared)
    spline = Spline(closure, tuple(random.uniform(0.1, 3.5, (count, 200))), 0.6)
    weights = spline.admissible(0.5 + 2 * random.normal(size=spline.count))
    assert {verdict.status for verdict in check_law(closure, spline_formula(spline, weights))} == {"proved"}


@given(st.lists(st.integers(-9, 9), min_size=5, max_size=5), st.sampled_from([(-1, 2), (1, inf), (-inf, 1)]))
def test_bernstein_bounds_enclose(numbers, ends):
    formula = parse("({}*x^3 + {}*x*y - (y - {})^2/4)*exp({}*x*x/9 + {})".format(*numbers), "f", "xy")
    low, high = bernstein_bounds(formula.tree, "xy", np.array([(-0.5, 1), ends]))
    x, y = np.meshgrid(np.linspace(-0.5, 1, 31), np.linspace(*np.clip(ends, -50, 50), 31))
    values = formula.evaluate({"x": x, "y": y}, array_algebra(np))
    slack = 1e-12 * abs(values).max()
    assert low - slack <= values.min() <= values.max() <= high + slack
    assert np.isfinite([low, high]).all() == np.isfinite(ends).all()


@settings(max_examples=40)
@given(st.lists(st.integers(-9, 9), min_size=4, max_size=6))
def test_a_polynomial_is_increasing_when_its_derivative_has_no_dip(coefficients):
    slope = np.polynomial.Polynomial(coefficients).deriv()
    turns = np.clip(np.append(slope.deriv().roots().real, [0, 1]), 0, 1)
    text = " + ".join(f"{c}*x^{power}" for power, c in enumerate(coefficients))
    expected = "proved" if slope(turns).min() > -1e-9 else "refuted"
    assert statuses(text, shape="increasing") == ["proved", expected]

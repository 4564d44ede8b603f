import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.errors import InputError
from permea.expressions import ONE_ARGUMENT, Call, Formula, array_algebra, parse, walk
from permea.intervals import bounds

NUMPY = array_algebra(np)
FORMS = [
    *(name + "({0})" for name in (*ONE_ARGUMENT, "-")),
    *(f"({{0}}) {sign} ({{1}})" for sign in "+-*/^"),
    *(f"({{0}})^{power}" for power in (0, 2, 3, -1, -2, 0.5, -1.5)),
    *(name + "({0}, {1})" for name in ("atan2", "min", "max")),
    *(f"where({{0}} {sign} {{1}}, {{2}}, -3)" for sign in ("<", "<=", ">", ">=")),
    "where({0} < 1 and {1} > 0, x, {2})",
    "where({0} < 1 or {1} > 0, 2, {2})",
]


def random_formula(random, depth):
    if not depth or random.random() < 0.15:
        return str(random.choice(["x", "y", "x", "y", "2", "-0.5", "0"]))
    return random.choice(FORMS).format(*(random_formula(random, depth - 1) for _ in range(3)))


def assert_encloses(formula, random):
    """On boxes of many sizes, half of which end at whole numbers, at their corners and inside."""
    ends = random.normal(size=(2, 60)) * 2 + random.normal(size=(2, 2, 60)) * 10 ** random.uniform(-3, 1, 60)
    ends[..., ::2] = ends[..., ::2].round()
    low, high = np.sort(ends, axis=0)
    shares = random.uniform(-0.3, 1.3, (40, *low.shape)).clip(0, 1)
    points = dict(zip("xy", (low + shares * (high - low)).clip(low, high).swapaxes(0, 1), strict=True))
    least, greatest = bounds(formula, {name: (low[i], high[i]) for i, name in enumerate("xy")})
    with np.errstate(all="ignore"):
        values = formula.evaluate(points, NUMPY) + 0 * points["x"]
        defined = np.isfinite(values)
        for node in walk(formula.tree):  # not by way of an infinity, as in exp(-1/0)
            if isinstance(node, Call):
                defined &= ~np.isinf(Formula("", node).evaluate(points, NUMPY))
        slack = 1e-9 * (1 + abs(values))
        assert ((least <= values + slack) & (values - slack <= greatest))[defined].all(), formula.text


@pytest.mark.parametrize("form", FORMS)
def test_each_operation_is_enclosed(form):
    assert_encloses(parse(form.format("x", "y", "x*y"), "key", "xy"), np.random.default_rng(0))


@settings(max_examples=400)
@given(st.integers(0, 10**9))
def test_random_formulas_are_enclosed(seed):
    random = np.random.default_rng(seed)
    try:
        formula = parse(random_formula(random, 3), "key", "xy")
    except InputError:  # a constant part is not finite
        return
    assert_encloses(formula, random)


@pytest.mark.parametrize(
    ("text", "box", "expected"),
    [
        ("x^2", (-1, 2), (0, 4)),
        ("1/x", (0, 2), (0.5, np.inf)),
        ("1/x", (-1, 2), (-np.inf, np.inf)),
        ("sin(x)", (0, 2), (0, 1)),
        ("cos(x)", (1, 2), (np.cos(2), np.cos(1))),
        ("sqrt(x)", (-1, 4), (0, 2)),
        ("exp(-x^2/1e-12)", (-1, 2), (0, 1)),
        ("where(x < 1, 5, 7)", (0, 0.5), (5, 5)),
        ("where(x < 1, 5, 7)", (0, 1), (5, 7)),
        ("where(sqrt(x) < 3, 5, 7)", (0, 1), (5, 5)),
        ("where(sqrt(x) < 3, 5, 7)", (-1, 1), (5, 7)),  # a comparison with NaN fails
    ],
)
def test_simple_bounds_are_tight(text, box, expected):
    assert bounds(parse(text, "key", "x"), {"x": np.array(box, dtype=float)}) == pytest.approx(expected)

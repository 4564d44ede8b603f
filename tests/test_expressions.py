import math
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.errors import InputError
from permea.expressions import MAX_CHARACTERS, MAX_DEPTH, array_algebra, constant, parse
from permea.intervals import bounds

NUMPY = array_algebra(np)


def value(text, x=0.7, y=1.9):
    with np.errstate(all="ignore"):
        return parse(text, "key", "xy").evaluate({"x": np.float64(x), "y": np.float64(y)}, NUMPY)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2^3^2", 512),
        ("-2^2", -4),
        ("2*3^2 + 1", 19),
        ("2^-1*4", 2),
        ("1 + x^2/4", 1.1225),
        ("1e-3*x + 1E2 + .5 + 5. + 05 + 1e+01", 120.5007),
        ("\n atan2(1, 0) /\tpi ", 0.5),
        ("min(3, y, x, 2) + max(x, y) + abs(-x)", 3.3),
        ("exp(log(x)) + sqrt(4) + tan(x)*cos(x)/sin(x) + tanh(x)", 3.7 + math.tanh(0.7)),
        ("where(0 < x <= 0.7, 1, 2) + where(x > 1 or y >= 1 and 2 < 3, 10, 20)", 11),
        ("where(1 > 2 or 2 > 3, 1, 2) + where(x < 1 and 1 > 2, 10, 20)", 22),
    ],
)
def test_known_values(text, expected):
    assert value(text) == pytest.approx(expected)


def combined(parts):
    pairs = st.tuples(parts, st.sampled_from(["+", "-", "*", "/", "^", " ^ -"]), parts).map("".join)
    return pairs | parts.map("({})".format) | parts.map("-{}".format)


@settings(max_examples=200)
@given(st.recursive(st.sampled_from(["x", "y", "0.5", "2.0", "3.0"]), combined, max_leaves=7))
def test_a_caret_binds_exactly_as_pythons_power(text):
    starred = text.replace("^", "**")
    try:
        expected = eval(starred, {"x": 0.7, "y": 1.9})
        tree = parse(text, "key", "xy").tree
    except (ArithmeticError, InputError):  # a constant part may be complex, or too large
        return
    assert tree == parse(starred, "key", "xy").tree
    if isinstance(expected, float) and np.isfinite(value(text)):
        assert value(text) == pytest.approx(expected, rel=1e-9)


def test_pythons_keywords_and_other_alphabets_are_ordinary_names():
    names = ["lambda", "in", "None", "\N{MICRO SIGN}", "θ_r"]
    assert parse(" + ".join(names), "key", names).names == set(names)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "not a valid formula"),
        ("(x + 1", "parentheses"),
        ("2x", "'2x' needs a \\*"),
        ("1e3x", "'1e3x' needs a \\*"),
        ("0x10", "needs a \\*"),
        ("0,5", "decimals with a point"),
        ("z", "unknown name 'z'"),
        ("Sin(x)", "did you mean 'sin'"),
        ("atan2(x)", "takes 2 argument"),
        ("x < 1", "first argument of where"),
        ("where(x == 1, 1, 0)", "must compare"),
        ("x % 2", "'%' is not allowed"),
        ("x // 2", "not mathematics"),
        ("1/0", "not finite"),
        ("9^9^9^9", "not finite"),
        (math.nan, "not finite"),
        pytest.param(10**5000, "not finite", id="huge"),
        (True, "expected a number"),
        ([1], "expected a number"),
    ],
)
def test_mistakes_name_the_key_and_the_cause(source, cause):
    with pytest.raises(InputError, match=f"^a.key: .*{cause}"):
        parse(source, "a.key", "xy")


@pytest.mark.parametrize(
    "text",
    [
        "__import__('pathlib').Path('made').touch()",
        "open('made', 'w')",
        "exec(chr(49))",
        "x.__class__",
        "x.conjugate()",
        "(lambda: 1)()",
        "sin(x for x in y)",
        "x if y else 1",
        "(x := 1)",
        "sin(*x)",
        "sin(x=1)",
        "sin(x)(y)",
        "...",
    ],
)
def test_python_is_refused_and_not_run(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        parse(text, "key", "xy")
    assert not any(tmp_path.iterdir())


def nested(pattern, times):
    before, after = pattern.split("@")
    return before * times + "x" + after * times


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x+" * 10**6 + "x", f"{MAX_CHARACTERS} characters"),
        *((nested(form, 3000), "nest at most") for form in ("(@)", "-@", "@+x", "x^@", "abs(@)")),
        (nested("@+x", MAX_DEPTH + 1), "nest at most"),
        ("min(" + "x," * 9000 + "x)", "nest at most"),
        ("where(" + "x<" * 9000 + "x,1,0)", "nest at most"),
        ("where(" + "x<1 or " * 2000 + "x<1,1,0)", "nest at most"),
        (nested("where(0<@<1,1,0)", 60), "operations and operands"),
        ("9" * 19_000, "not a valid formula"),
    ],
    ids=lambda text: text[:20],
)
def test_formulas_past_a_limit_are_refused(memory_cap, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        parse(text, "key", "x")
    assert len(str(refusal.value)) < 300


def test_formulas_at_the_limits_can_be_used():
    deep, wide = nested("@+x", MAX_DEPTH), "+".join(["(" + "+".join("x" * 90) + ")"] * 100)
    for text, count in ((deep, MAX_DEPTH + 1), (wide, 9000)):
        assert value(text, x=1) == count
        assert bounds(parse(text, "key", "x"), {"x": (0.0, 1.0)}) == (0, count)
    assert constant(sys.float_info.max / 2, "key") == sys.float_info.max / 2


TOKENS = """x y pi 0 1 2.5 1e308 1e-400 1e 1_0 1j . , ( ) ( ) + - * / ** ^ // < <= > >= == = and or not
if else for in is lambda yield await None True inf _ sin( log( min( where( atan2( x<1, ² ٣ é"""


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from([*TOKENS.split(), " "]), max_size=9).map("".join)
    | st.text(st.characters(exclude_categories=()), max_size=6)
)
def test_any_text_gives_a_value_or_an_input_error(text):
    try:
        assert isinstance(value(text) + 0, float)
    except InputError as error:
        assert str(error).startswith("key: ")

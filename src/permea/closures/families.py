"""The field's formula families, written for one closure at the scale of its data."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from permea.kernels.model import Closure, Constant, Family

FAMILY_NAMES = (
    *("constant", "proportional", "linear", "corey", "brooks_corey", "van_genuchten_mualem", "let"),
    *("langmuir", "monod", "freundlich", "hill", "q10", "arrhenius", "exponential"),
    *("van_genuchten", "brooks_corey_retention", "mualem_conductivity"),
)
POSITIVE = (0.0, math.inf)


@dataclass(frozen=True)
class Template:
    """A family in the placeholders `x_` and `y_` for the arguments, with some parameters held."""

    family: Family
    held: dict[str, float] = field(default_factory=dict)
    complexity: float = 0.0  # added to the information criterion, beyond the parameters' count


@dataclass(frozen=True)
class Scale:
    """What the free-form fit found out about a law."""

    argument: tuple[tuple[float, float], ...]  # the range of each in the data
    value: float  # a typical size
    rising: bool
    halfway: float  # the size of the first argument where the law has made half its change


def built_in(closure: Closure, scale: Scale) -> Iterator[Template]:
    """The closure's built-in families that make sense on its domain, the likelier of equals first."""
    wanted = FAMILY_NAMES if closure.families is None else closure.families
    if len(closure.arguments) == 1:
        templates = [
            *_plain(scale),
            *_saturation(closure, scale),
            *_sorption(closure, scale),
            *_suction(closure, scale),
            *_thermal(closure, scale),
        ]
    else:
        slopes = [
            Constant(name, scale.value / _reach(ends))
            for name, ends in zip("bc", scale.argument, strict=True)
        ]
        level = Constant("a", scale.value)
        templates = [
            _template("constant", "a", level),
            _template("linear", "a + b*x_ + c*y_", level, *slopes),
        ]
    return (template for template in templates if template.family.name in wanted)


def _template(name: str, formula: str, *parameters: Constant) -> Template:
    return Template(Family(name, formula, parameters))


def _named(closure: Closure) -> bool:
    """Whether the study picked its families, so that none is left out for being unlikely."""
    return bool(closure.pinned) or not set(FAMILY_NAMES) <= set(closure.families or FAMILY_NAMES)


def _reach(ends: tuple[float, float]) -> float:
    return max(map(abs, ends)) or 1.0


def _exponent(name: str, guess: float = 2.0) -> Constant:
    return Constant(name, guess, (0.02, 50.0))


def _plain(scale: Scale) -> Iterator[Template]:
    level, slope = Constant("a", scale.value), scale.value / _reach(scale.argument[0])
    yield _template("constant", "a", level)
    yield _template("proportional", "K*x_", Constant("K", slope))
    yield _template("linear", "a + b*x_", level, Constant("b", slope))


def _saturation(closure: Closure, scale: Scale) -> Iterator[Template]:
    """Laws of the scaled argument, unless the data take up only a sliver of a wide domain."""
    (first, last), (low, high) = closure.domain[0], scale.argument[0]
    if math.isinf(last - first) or (last - first > max(1.0, 8 * (high - low)) and not _named(closure)):
        return
    wet, dry = ("Se", "(1 - Se)") if scale.rising else ("(1 - Se)", "Se")
    end = Constant("k", scale.value)
    families = [
        Family("corey", f"k*{wet}^n", (end, _exponent("n"))),
        Family("brooks_corey", f"k*{wet}^(3 + 2/lam)", (end, _exponent("lam"))),
        Family(
            "van_genuchten_mualem",
            f"k*sqrt({wet})*(1 - (1 - {wet}^(1/m))^m)^2",
            (end, Constant("m", 0.5, (0.02, 0.999))),
        ),
        Family(
            "let",
            f"k*{wet}^L/({wet}^L + E*{dry}^T)",
            (end, _exponent("L"), Constant("E", 2.0, (1e-3, 1e3)), _exponent("T", 1.5)),
        ),
    ]
    foreign = 0.0 if 0 <= first < last <= 1 else 1.0  # not a saturation
    for family in families:
        yield from _with_end_point(family, closure, foreign)


def _sorption(closure: Closure, scale: Scale) -> Iterator[Template]:
    if closure.domain[0][0] < 0:
        return
    size, value = _reach(scale.argument[0]), scale.value
    half, affinity = Constant("K", scale.halfway, POSITIVE), Constant("K", 1 / scale.halfway, POSITIVE)
    twins = [  # one curve in two spellings; the name of a growth rate picks Monod's
        _template("langmuir", "q_max*K*x_/(1 + K*x_)", Constant("q_max", value), affinity),
        _template("monod", "mu_max*x_/(K + x_)", Constant("mu_max", value), half),
    ]
    yield from reversed(twins) if closure.name.lower().startswith(("mu", "growth", "uptake")) else twins
    yield _template("freundlich", "K*x_^n", Constant("K", value / size), _exponent("n", 0.8))
    hill = "top*(x_/K)^n/(1 + (x_/K)^n)" if scale.rising else "top/(1 + (x_/K)^n)"
    yield _template("hill", hill, Constant("top", value), half, _exponent("n"))


def _suction(closure: Closure, scale: Scale) -> Iterator[Template]:
    """Water content and conductivity, which fall as suction grows."""
    if closure.domain[0][0] < 0 or scale.rising or scale.value < 0:
        return
    top = scale.value
    contents = Constant("theta_r", 0.0, (0.0, top)), Constant("theta_s", top)
    pores = Constant("alpha", 1 / scale.halfway, POSITIVE), Constant("n", 2.0, (1.001, 50.0))
    yield _template(
        "van_genuchten", "theta_r + (theta_s - theta_r)*(1 + (alpha*x_)^n)^(1/n - 1)", *contents, *pores
    )
    yield _template(
        "brooks_corey_retention",
        "theta_r + (theta_s - theta_r)*max(alpha*x_, 1)^(-lam)",
        *(*contents, replace(pores[0], guess=2 / scale.halfway), _exponent("lam", 1.0)),
    )
    formula = "k*(1 + (alpha*x_)^n)^((1/n - 1)/2)*(1 - (1 - 1/(1 + (alpha*x_)^n))^(1 - 1/n))^2"
    yield from _with_end_point(Family("mualem_conductivity", formula, (Constant("k", top), *pores)), closure)


def _with_end_point(family: Family, closure: Closure, complexity: float = 0.0) -> Iterator[Template]:
    """A family with `k` held at the top of the declared range, and with `k` fitted."""
    if 0 < closure.range[1] < math.inf:
        yield Template(family, {"k": closure.range[1]}, complexity)
    yield Template(family, complexity=complexity)


def _thermal(closure: Closure, scale: Scale) -> Iterator[Template]:
    """Q10 and Arrhenius are offered where the argument could be a temperature, in kelvin or Celsius."""
    (low, high), rate = scale.argument[0], Constant("k_ref", scale.value)
    span = (high - low) or _reach((low, high))
    middle = Constant("T_ref", round((low + high) / 2, 1 - math.floor(math.log10(span))))
    held = {"T_ref": middle.guess}
    kelvin = "" if low > 100 else " + 273.15"
    if _named(closure) or (span >= 3 and low > -100 and high < 3000):
        foreign = 0.0 if re.match(r"t(emp|[ck]?$|_)", closure.arguments[0], re.IGNORECASE) else 1.0
        factor, energy = Constant("Q10", 2.0, POSITIVE), Constant("E_over_R", 5000.0)
        yield Template(Family("q10", "k_ref*Q10^((x_ - T_ref)/10)", (rate, factor, middle)), held, foreign)
        formula = f"k_ref*exp(E_over_R*(1/(T_ref{kelvin}) - 1/(x_{kelvin})))"
        yield Template(Family("arrhenius", formula, (rate, energy, middle)), held, foreign)
    origin = Constant("x0", middle.guess if low > span else 0.0)
    growth = Family(
        "exponential", "a*exp(b*(x_ - x0))", (Constant("a", scale.value), Constant("b", 2 / span), origin)
    )
    yield Template(growth, {"x0": origin.guess})

"""The field's formula families, written for one closure at the scale of its data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from permea.kernels.model import Closure, Constant, Family

FAMILY_NAMES = (
    *("constant", "proportional", "linear", "corey", "brooks_corey", "van_genuchten_mualem", "let"),
    *("langmuir", "monod", "freundlich", "hill", "q10", "arrhenius", "exponential", "van_genuchten"),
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


def built_in(closure: Closure, scale: Scale) -> Iterator[Template]:
    """Those of the closure's built-in families that make sense on its domain, the likelier of equals first."""
    wanted = FAMILY_NAMES if closure.families is None else closure.families
    if len(closure.arguments) == 1:
        templates = [
            *_plain(scale),
            *_saturation(closure, scale),
            *_sorption(closure, scale),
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
    """Laws of the scaled argument, each also with its end point held at the top of the declared range."""
    if not all(map(math.isfinite, closure.domain[0])):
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
    foreign = 0.0 if 0 <= closure.domain[0][0] < closure.domain[0][1] <= 1 else 1.0  # not a saturation
    for family in families:
        if 0 < closure.range[1] < math.inf:
            yield Template(family, {"k": closure.range[1]}, foreign)
        yield Template(family, complexity=foreign)


def _sorption(closure: Closure, scale: Scale) -> Iterator[Template]:
    if closure.domain[0][0] < 0:
        return
    size, value = _reach(scale.argument[0]), scale.value
    half, affinity = Constant("K", size / 3, POSITIVE), Constant("K", 3 / size, POSITIVE)
    yield _template("langmuir", "q_max*K*x_/(1 + K*x_)", Constant("q_max", value), affinity)
    yield _template("monod", "mu_max*x_/(K + x_)", Constant("mu_max", value), half)
    yield _template("freundlich", "K*x_^n", Constant("K", value / size), _exponent("n", 0.8))
    hill = _template("hill", "top*x_^n/(K^n + x_^n)", Constant("top", value), half, _exponent("n"))
    yield hill
    if not scale.rising:
        yield _template("hill", "top*K^n/(K^n + x_^n)", *hill.family.parameters)
        yield _template(
            "van_genuchten",
            "theta_r + (theta_s - theta_r)*(1 + (alpha*x_)^n)^(1/n - 1)",
            *(Constant("theta_r", value), Constant("theta_s", value)),
            *(Constant("alpha", 3 / size, POSITIVE), Constant("n", 2.0, (1.001, 50.0))),
        )


def _thermal(closure: Closure, scale: Scale) -> Iterator[Template]:
    """Q10 and Arrhenius are offered where the argument could be a temperature, in kelvin or Celsius."""
    (low, high), rate = scale.argument[0], Constant("k_ref", scale.value)
    span = (high - low) or _reach((low, high))
    middle = Constant("T_ref", round((low + high) / 2, 1 - math.floor(math.log10(span))))
    held, named = {"T_ref": middle.guess}, closure.families not in (None, FAMILY_NAMES)
    kelvin = "" if low > 100 else " + 273.15"
    if named or (span >= 3 and low > -100 and high < 3000):
        yield Template(
            Family("q10", "k_ref*Q10^((x_ - T_ref)/10)", (rate, Constant("Q10", 2.0, POSITIVE), middle)), held
        )
        formula = f"k_ref*exp(E_over_R*(1/(T_ref{kelvin}) - 1/(x_{kelvin})))"
        yield Template(Family("arrhenius", formula, (rate, Constant("E_over_R", 5000.0), middle)), held)
    origin = Constant("x0", middle.guess if low > span else 0.0)
    growth = Family(
        "exponential", "a*exp(b*(x_ - x0))", (Constant("a", scale.value), Constant("b", 2 / span), origin)
    )
    yield Template(growth, {"x0": origin.guess})

"""The search over small free-form expressions, for laws in no list.

An expression is one or two terms with or without a constant, and a term is one or two factors. Every factor
is tabulated on a grid of its parameters, so the best coefficients of every form follow by linear algebra.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from permea.closures.families import Template
from permea.closures.screening import Screen
from permea.expressions import array_algebra, parse
from permea.kernels.model import Constant, Family

EXPRESSION = "expression"
_RATES = np.geomspace(0.3, 60, 14)
_SIGNED = np.concatenate([-np.geomspace(0.3, 20, 12), np.geomspace(0.3, 10, 9)])
_POWERS = np.geomspace(0.2, 7, 14)
_CENTRES = np.linspace(0.05, 0.95, 13)
_WAVES = np.linspace(0.8, 16, 28)
_FEW = np.array([0.5, 0.75, 1.3, 1.7, 2.2, 3, 4.5])
# In `u`, the argument scaled to run from about 0 to 1, with the grids of `p` and `q`.
_FACTORS: dict[str, tuple[np.ndarray, ...]] = {
    "u": (),
    "u^2": (),
    "u^3": (),
    "sqrt(u)": (),
    "u^p": (_POWERS,),
    "exp(p*u)": (_SIGNED,),
    "(1 - exp(-p*u))": (_RATES,),
    "1/(1 + p*u)": (_RATES,),
    "u/(1 + p*u)": (_RATES,),
    "1/(1 + p*u^2)": (_RATES,),
    "log(1 + p*u)": (_RATES,),
    "tanh(p*u)": (_RATES,),
    "exp(-p*u^2)": (_RATES,),
    "sin(p*u)": (_WAVES,),
    "cos(p*u)": (_WAVES,),
    "max(u - p, 0)": (_CENTRES,),
    "min(u, p)": (_CENTRES,),
    "exp(-p*(u - q)^2)": (_RATES[4:], _CENTRES),
    "1/(1 + exp(p*(u - q)))": (np.concatenate([-_RATES[6:], _RATES[6:]]), _CENTRES),
    "u/(1 + p*u + q*u^2)": (_RATES[::2], _RATES),
    "1/(1 + (p*u)^q)": (_RATES[2:10], _FEW),
    "(1 - exp(-(p*u)^q))": (_RATES[2:10], _FEW),
    "exp(-(p*u)^q)": (_RATES[2:10], _FEW),
    "exp(-p*exp(-q*u))": (_RATES[4:], _RATES[4:11]),
    "max(u - p, 0)^q": (_CENTRES[:9], _FEW),
}
_WITHIN_DOMAIN = {  # where `u` ends at 1
    "(1 - u)": (),
    "(1 - u)^p": (_POWERS,),
    "(1 - (1 - u)^p)": (_POWERS,),
    "u^p/(u^p + q*(1 - u)^p)": (_FEW, np.geomspace(0.1, 10, 9)),
}
_AWAY_FROM_ZERO = {  # of the argument itself, where it is positive
    **{text: _FACTORS[text] for text in ("u", "u^2", "u^p", "u/(1 + p*u)")},
    "1/u": (),
    "log(u)": (),
    "1/u^p": (_POWERS,),
    "exp(-p/u)": (_RATES,),
}
_MOST_PARAMETERS = 5
_PER_SIZE = 12  # forms kept for each number of parameters
_BASE_COMPLEXITY, _PER_FACTOR = 3.0, 4.0  # what picking one of so many forms costs in deviance


@dataclass(frozen=True, eq=False)
class _Term:
    factors: tuple[str, ...]  # each in `p` and `q` and the arguments' placeholders
    settings: Sequence[tuple[tuple[float, ...], ...]]  # for each column, each factor's parameters
    values: np.ndarray  # (point, setting)

    @property
    def parameters(self) -> int:
        return sum(map(len, self.settings[0]))

    def times(self, other: _Term) -> _Term:
        values = (self.values[:, :, None] * other.values[:, None, :]).reshape(len(self.values), -1)
        settings = [a + b for a, b in itertools.product(self.settings, other.settings)]
        return _Term(self.factors + other.factors, settings, values)


def expressions(screen: Screen) -> list[Template]:
    """The forms that fit best on their grids, for each number of parameters, with their best guesses."""
    factors = [list(_factors(screen, axis)) for axis in range(len(screen.points))]
    flat = [factor for group in factors for factor in group]
    pairs = itertools.product(*factors) if len(factors) == 2 else itertools.combinations(flat, 2)
    couples = [(a, b) for a, b in pairs if a.parameters + b.parameters <= 1 + len(factors)]
    # A logarithmic law is compared by its relative change.
    matrix = screen.matrix / (screen.values if screen.spline.logarithmic else screen.spline.size)
    target = screen.target + matrix @ screen.values - screen.matrix @ screen.spline.link(screen.values)
    forms = itertools.chain(((x,) for x in flat), ((a.times(b),) for a, b in couples), couples)
    found: dict[int, list[tuple[float, Template]]] = {}
    for terms in forms:
        columns = [matrix @ term.values for term in terms]
        for level in (None, matrix.sum(axis=1)):
            size = sum(term.parameters + 1 for term in terms) + (level is not None)
            if size <= _MOST_PARAMETERS + len(factors) - 1:
                cost, picks, coefficients = _best(columns, level, target)
                found.setdefault(size, []).append((cost, _template(terms, picks, coefficients)))
    return [x for size in sorted(found) for _, x in sorted(found[size], key=lambda x: x[0])[:_PER_SIZE]]


def _factors(screen: Screen, axis: int) -> Iterator[_Term]:
    name, x = ("x_", "y_")[axis], screen.points[axis]
    (first, last), low, high = screen.spline.closure.domain[axis], float(x.min()), float(x.max())
    if high == low:
        return
    if last - first < 3 * (high - low):
        scalings = [(first, last - first, _FACTORS | _WITHIN_DOMAIN)]
    else:
        origin = (
            first
            if low - first < 2 * (high - low)
            else 0.0
            if 0 <= low < high / 2
            else _round(low, high - low)
        )
        scalings = [(origin, _round(high - origin, high - origin), _FACTORS)]
    if first > 0 and scalings[0][0]:
        scalings.append((0.0, 10.0 ** round(math.log10(high)), _AWAY_FROM_ZERO))
    for origin, width, table in scalings:
        for text, grids in table.items():
            text = text.replace("u", f"(({name} - {float(origin)!r})/{float(width)!r})")
            settings = list(itertools.product(*grids))
            scope = {name: x[:, None], **dict(zip("pq", np.array(settings).T, strict=False))}
            with np.errstate(all="ignore"):
                values = parse(text, EXPRESSION, [name, *"pq"]).evaluate(scope, array_algebra(np))
            if np.isfinite(values).all():
                yield _Term((text,), [(setting,) for setting in settings], values)


def _round(value: float, scale: float) -> float:
    return round(value, -math.floor(math.log10(scale)))


def _best(
    columns: list[np.ndarray], level: np.ndarray | None, target: np.ndarray
) -> tuple[float, tuple[int, ...], np.ndarray]:
    """The least misfit with one column from each set, the columns' indices, and their coefficients."""
    rest, sets = target, columns
    if level is not None:
        unit = level / max(np.linalg.norm(level), 1e-300)
        rest, sets = target - unit * (unit @ target), [x - np.outer(unit, unit @ x) for x in columns]
    sets = [x / np.maximum(np.linalg.norm(x, axis=0), 1e-300) for x in sets]
    explained = (rest @ sets[0]) ** 2
    if len(sets) == 2:
        overlap, first, second = sets[0].T @ sets[1], (rest @ sets[0])[:, None], rest @ sets[1]
        explained = first**2 + (second - overlap * first) ** 2 / np.maximum(1 - overlap**2, 1e-4)
    picks = tuple(map(int, np.unravel_index(explained.argmax(), explained.shape)))
    chosen = np.array(
        [*(x[:, i] for x, i in zip(columns, picks, strict=True)), *([] if level is None else [level])]
    ).T
    coefficients = np.linalg.lstsq(chosen, target)[0]
    return float(((chosen @ coefficients - target) ** 2).sum()), picks, coefficients


def _template(terms: Sequence[_Term], picks: Sequence[int], coefficients: np.ndarray) -> Template:
    parameters: list[Constant] = []

    def named(guess: float, positive: bool = False) -> str:
        parameters.append(
            Constant(f"c{len(parameters) + 1}", float(guess), (0.0 if positive else -math.inf, math.inf))
        )
        return parameters[-1].name

    parts = []
    for term, pick, coefficient in zip(terms, picks, coefficients, strict=False):
        texts = [named(coefficient)]
        for text, setting in zip(term.factors, term.settings[pick], strict=True):
            for letter, guess in zip("pq", setting, strict=False):
                text = re.sub(rf"\b{letter}\b", named(guess, guess > 0), text)
            texts.append(text)
        parts.append("*".join(texts).replace("*1/", "/"))
    parts = [*(named(level) for level in coefficients[len(terms) :]), *parts]
    complexity = _BASE_COMPLEXITY + _PER_FACTOR * sum(len(term.factors) for term in terms)
    return Template(Family(EXPRESSION, " + ".join(parts), tuple(parameters)), complexity=complexity)

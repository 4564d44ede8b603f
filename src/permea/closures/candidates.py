"""The formulas worth refitting through the kernel for one closure, in order of promise."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from permea.closures.admissible import glance
from permea.closures.families import Template, built_in
from permea.closures.formula_law import FormulaLaw
from permea.closures.screening import Screen, Screened
from permea.closures.search import expressions
from permea.errors import InputError
from permea.kernels.model import Family

CLIPPING = 3.0  # the deviance charged for cutting a formula off at an end of the range
_ORDER = 0.03  # settles exact ties in favour of the family listed first


def families(screen: Screen, earlier: Mapping[str, float]) -> list[Screened]:
    """Every family of the closure. `earlier` holds the numbers of the fit of its starting family."""
    closure = screen.spline.closure
    own = {x.name: x for x in (closure.start, *(closure.families or ())) if isinstance(x, Family)}
    templates = [
        *map(Template, own.values()),
        *(x for x in built_in(closure, screen.scale) if x.family.name not in own),
    ]
    if closure.pinned not in (None, "table", *(x.family.name for x in templates)):
        raise InputError(
            f"closure.{closure.name}.family: {closure.pinned!r} does not apply on this domain, "
            "or to a law of this shape"
        )
    return [
        screen.fit(
            replace(x, complexity=x.complexity + _ORDER * i),
            earlier if x.family is closure.start else None,
            restarts=4 if x.family.name in own else 1,
        )
        for i, x in enumerate(templates)
    ]


def searched(screen: Screen) -> list[Screened]:
    """The admissible expressions, one for each distinct fit."""
    found = (screen.fit(template, steps=25) for template in expressions(screen))
    distinct: dict[tuple[int, str], Screened] = {}
    for x in sorted(found, key=lambda x: x.law.template.complexity):
        if (
            math.isfinite(x.misfit)
            and glance(x.law, {**screen.constants, **x.numbers}, screen.spline)[0] is None
        ):
            distinct.setdefault((len(x.law.unknowns), f"{x.misfit:.3g}"), x)
    return list(distinct.values())


def by_promise(options: Iterable[Screened], screen: Screen, count: float) -> list[tuple[float, Screened]]:
    """Each with the information criterion that it is expected to reach; `count` is that of the data."""

    def promise(x: Screened) -> float:
        fault, clipped = glance(x.law, {**screen.constants, **x.numbers}, screen.spline)
        deviance = count * math.log1p(x.misfit / count) if x.misfit > 0 else x.misfit
        return deviance + penalty(x.law, count) + CLIPPING * sum(clipped) + 10.0 * bool(fault)

    return sorted(((promise(x), x) for x in options if math.isfinite(x.misfit)), key=lambda pair: pair[0])


def penalty(law: FormulaLaw, count: float) -> float:
    """Schwarz's charge for the parameters, raised for few data as Hurvich and Tsai raise Akaike's."""
    size = sum(0.5 if ":" in x.name else 1.0 for x in law.unknowns)  # two closures pay for a shared one
    return (
        size * max(math.log(count), 2.0) * min(count / max(count - size - 1, 1e-9), 3.0)
        + law.template.complexity
    )

"""A formula family as a law to fit: within its closure's range, and through its declared points."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from permea.closures.families import Template
from permea.closures.printing import written
from permea.expressions import Formula, array_algebra, parse
from permea.kernels.model import Closure

Numbers = Mapping[str, float]
_ARRAYS = array_algebra(np)


class FormulaLaw:
    """Among a fit's numbers a parameter is `closure.name`, or `family:name` if closures share it.

    Each declared point that the formula would miss takes up one parameter, which is solved for.
    """

    def __init__(self, closure: Closure, template: Template, constants: Numbers) -> None:
        self.closure, self.template, self.family = closure, template, template.family
        self._keys = {
            x.name: f"{self.family.name}:{x.name}"
            if x.name in self.family.shared
            else f"{closure.name}.{x.name}"
            for x in self.family.parameters
        }
        self._variables = ("x_", "y_")[: len(closure.arguments)]
        self._formula = self._parsed(constants)
        self._guesses = {x.name: x.guess for x in self.family.parameters} | template.held
        self.solved: list[str] = []
        if closure.through:
            self._through = np.array(closure.through, dtype=float).T
            self.solved = self._pivots({**constants, **self._guesses})
        self.unknowns = tuple(
            replace(x, name=self._keys[x.name])
            for x in self.family.parameters
            if x.name not in (*template.held, *self.solved)
        )
        self.reads = {x.name for x in self.unknowns} | (self._formula.names - {*self._keys, *self._variables})

    def __call__(self, numbers: Numbers, *arguments: np.ndarray) -> np.ndarray:
        return np.clip(self.unclipped(numbers, *arguments), *self.closure.range)

    def unclipped(self, numbers: Numbers, *arguments: np.ndarray) -> np.ndarray:
        inside = [np.clip(x, *ends) for x, ends in zip(arguments, self.closure.domain, strict=True)]
        return self._evaluate({**numbers, **self.parameters(numbers)}, inside)

    def parameters(self, numbers: Numbers) -> dict[str, float]:
        """Every parameter by its own name: the fitted, the held and the solved."""
        values = {name: numbers.get(key, self._guesses[name]) for name, key in self._keys.items()}
        values |= self.template.held | {name: self._guesses[name] for name in self.solved}
        return values | self._solve({**numbers, **values}) if self.solved else values

    def formula(self, numbers: Numbers, clipped: tuple[bool, bool] = (False, False)) -> Formula:
        """In the closure's own arguments, with numbers filled in, and cut off at either end of the range."""
        values = {
            name: x
            for name, x in {**numbers, **self.parameters(numbers)}.items()
            if name in self._formula.names
        }
        text = written(self._formula, values)
        for name, end, wanted in zip(("max", "min"), self.closure.range, clipped, strict=True):
            text = f"{name}({text}, {end!r})" if wanted else text
        names = self.closure.arguments
        text = _substituted(text, dict(zip(self._variables, names, strict=True)))
        formula = parse(text, f"closure.{self.closure.name}", names)
        return replace(formula, text=written(formula))

    def _parsed(self, constants: Collection[str]) -> Formula:
        """The family with `x_` and `y_` for the arguments, and `Se` spelt out."""
        spelt = dict(zip(self.closure.arguments, self._variables, strict=True))
        text, (low, high) = self.family.formula, map(float, self.closure.domain[0])
        if "Se" not in (*self._keys, *spelt) and math.isfinite(width := high - low):
            text = text.replace("(1 - Se)", f"(({high!r} - x_)/{width!r})")
            spelt["Se"] = f"((x_ - {low!r})/{width!r})"
        text = _substituted(text, {name: x for name, x in spelt.items() if name not in self._keys})
        return parse(text, f"closure.{self.closure.name}", [*self._variables, *self._keys, *constants])

    @np.errstate(all="ignore")
    def _evaluate(self, values: Numbers, arguments: Collection[np.ndarray]) -> np.ndarray:
        scope: dict[str, Any] = {
            name: np.float64(values[name]) for name in self._formula.names if name in values
        }
        scope |= dict(zip(self._variables, arguments, strict=True))
        return self._formula.evaluate(scope, _ARRAYS) + np.zeros(np.broadcast(*arguments).shape)

    def _misses(self, values: Numbers, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """How far the formula misses the points, and how that changes with a relative change in `names`."""
        here = self._evaluate(values, self._through[:-1])
        moved = [{**values, name: values[name] + 1e-7 * (abs(values[name]) or 1)} for name in names]
        with np.errstate(all="ignore"):
            slopes = np.array([self._evaluate(x, self._through[:-1]) - here for x in moved]) / 1e-7
        return here - self._through[-1], np.nan_to_num(slopes, posinf=0, neginf=0).reshape(
            len(names), len(here)
        ).T

    def _pivots(self, values: Numbers) -> list[str]:
        """The first parameters that move the points independently; a scale comes first in most families."""
        names = [name for name in self._keys if name not in (*self.template.held, *self.family.shared)]
        slopes, chosen = self._misses(values, names)[1], list[int]()
        for column in range(len(names)):
            if np.linalg.matrix_rank(slopes[:, [*chosen, column]], rtol=1e-5) > len(chosen):
                chosen.append(column)
        return [names[column] for column in chosen]

    def _solve(self, values: dict[str, float]) -> dict[str, float]:
        for _ in range(25):
            misses, slopes = self._misses(values, self.solved)
            if not np.isfinite(misses).all():
                break
            step = np.linalg.lstsq(slopes, -misses)[0]
            for name, change in zip(self.solved, step.tolist(), strict=True):
                moved = values[name] + change * (abs(values[name]) or 1)
                values[name] = moved if abs(moved) > 1e-7 * abs(values[name]) else 0.0
            if np.abs(step).max() < 1e-8:
                break
        return {name: values[name] for name in self.solved}


def _substituted(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"(?<![\w.])[^\W\d]\w*", lambda word: names.get(word[0], word[0]), text)

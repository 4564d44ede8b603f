"""What a recipe is made of, and the five that were published."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from math import inf
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from permea.errors import InputError
from permea.expressions import parse
from permea.pinn.recipes.samplers import hammersley

IDENTITY = "u"
RELU = "max(u, 0)"
SOFTPLUS = "where(u < 20, log(1 + exp(min(u, 20))), u)"
SQUARE = "u^2"


@dataclass(frozen=True)
class ByLayout:
    """A setting with one value for a `single` network, and another for networks `joined` at interfaces."""

    single: Any
    joined: Any


Setting = Any  # a positive number, or a `ByLayout` of two


@dataclass(frozen=True)
class Adam:
    """Full-batch Adam, in single precision."""

    steps: Setting = 10_000
    learning_rate: Setting = 1e-3


@dataclass(frozen=True)
class LBFGS:
    """L-BFGS with a strong Wolfe line search, on a loss in single precision.

    The paper's 500 and 2500 iterations are read as calls of PyTorch's optimiser, which take 20 steps each.
    """

    steps: Setting = ByLayout(20 * 500, 20 * 2500)
    memory: int = 100


@dataclass(frozen=True)
class LevenbergMarquardt:
    """Damped Gauss-Newton in double precision. It holds the whole Jacobian, so it suits small networks."""

    steps: Setting = 100


Stage = Adam | LBFGS | LevenbergMarquardt


@dataclass(frozen=True)
class Penalty:
    """Adds `weight` times the mean of `formula`, which must not be negative, over the interior points."""

    formula: str = "max(-u, 0)"
    weight: Setting = ByLayout(10.0, 50.0)


@dataclass(frozen=True)
class Recipe:
    """Tanh perceptrons trained on the strong form. The defaults are the paper's PINN-MSE.

    `head` is the last layer's activation, as a formula in `u`, so that a saved result can hold it.
    `sampler(count, dimension, generator)` gives points in the unit cube.
    """

    name: str = "pinn-custom"
    hidden: tuple[int, ...] = (50,) * 5
    head: str = IDENTITY
    penalty: Penalty | None = None
    sampler: Callable[[int, int, np.random.Generator], np.ndarray] = hammersley
    stages: tuple[Stage, ...] = (Adam(), LBFGS())
    interior_points: Setting = 10_000
    boundary_points: Setting = ByLayout(800, 1000)
    interface_points: int = 2000
    boundary_weight: Setting = 1.0
    interface_weight: float = 50.0

    def __post_init__(self) -> None:
        for name in ("hidden", "stages"):
            parts = getattr(self, name)
            if not (isinstance(parts, tuple | list) and parts):
                raise InputError(f"recipe.{name}: expected a tuple with at least one entry")
            object.__setattr__(self, name, tuple(parts))
        if not all(isinstance(stage, Stage) for stage in self.stages):
            raise InputError("recipe.stages: each must be an Adam, LBFGS or LevenbergMarquardt")
        if not isinstance(self.penalty, Penalty | None):
            raise InputError("recipe.penalty: expected a Penalty or None")
        if not callable(self.sampler):
            raise InputError("recipe.sampler: expected a function of (count, dimension, generator)")
        parse(self.head, "recipe.head", ["u"])
        if self.penalty:
            parse(self.penalty.formula, "recipe.penalty.formula", ["u"])
        for key, value in _numbers(self, "recipe"):
            whole = not any(word in key for word in ("weight", "learning_rate"))
            if not (isinstance(value, Integral if whole else Real) and 0 < float(value) < inf):
                raise InputError(f"{key}: expected a positive {'whole ' * whole}number, got {value!r:.60}")

    def shortened(self, fraction: float) -> Self:
        """The same recipe with `fraction` of each stage's steps."""

        def shorter(steps: Any) -> Any:
            if isinstance(steps, ByLayout):
                return ByLayout(shorter(steps.single), shorter(steps.joined))
            return max(1, round(steps * fraction))

        if not 0 < fraction < inf:
            raise InputError(f"fraction: expected a positive number, got {fraction}")
        return replace(self, stages=tuple(replace(s, steps=shorter(s.steps)) for s in self.stages))


def settled(part: Any, joined: bool) -> Any:
    """A recipe, or a part of one, with each `ByLayout` replaced by the value that applies."""
    if isinstance(part, ByLayout):
        return part.joined if joined else part.single
    if isinstance(part, tuple):
        return tuple(settled(entry, joined) for entry in part)
    if isinstance(part, Recipe | Penalty | Stage):
        return replace(part, **{f.name: settled(getattr(part, f.name), joined) for f in fields(part)})
    return part


def _numbers(part: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Every setting that should be a number, with its key."""
    if isinstance(part, tuple):
        for index, entry in enumerate(part):
            yield from _numbers(entry, f"{key}.{index}")
    elif is_dataclass(part):
        for field in fields(part):
            if field.name not in ("name", "head", "formula", "sampler"):
                yield from _numbers(getattr(part, field.name), f"{key}.{field.name}")
    elif key != "recipe.penalty":
        yield key, part


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("pinn-mse"),
        Recipe("pinn-mono", penalty=Penalty()),
        Recipe("pinn-relu", head=RELU),
        Recipe("pinn-softplus", head=SOFTPLUS),
        Recipe("pinn-square", head=SQUARE),
    )
}

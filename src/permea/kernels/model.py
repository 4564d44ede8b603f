"""The one interface between a kernel and the code that fits closures through it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

Range = tuple[float, float]
Shape = Literal["increasing", "decreasing", "convex", "concave"]
UNBOUNDED: Range = (-math.inf, math.inf)

# Elementwise, traceable and differentiable (twice) in its arguments. Beyond a finite end of its domain a
# law keeps the value at that end, and it never leaves its range.
Laws = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Constant:
    """A number to fit. With a positive guess and no negative values, it is fitted by its logarithm."""

    name: str
    guess: float
    range: Range = UNBOUNDED
    unit: str = ""


@dataclass(frozen=True)
class Family:
    """A formula with parameters to fit.

    `formula` may use the closure's arguments, the parameters, the model's constants to fit, and `Se`: the
    first argument scaled to [0, 1] over the domain. Closures that each have a family of the same name with
    `shared` parameters take it up together, with one value for each of those (van Genuchten-Mualem).
    """

    name: str
    formula: str
    parameters: tuple[Constant, ...]
    shared: tuple[str, ...] = ()


@dataclass(frozen=True)
class Closure:
    """An unknown law of one or two arguments, and what is known about it."""

    name: str
    arguments: tuple[str, ...]
    domain: tuple[Range, ...]  # one for each argument
    range: Range = UNBOUNDED
    shape: tuple[tuple[Shape, ...], ...] = ((), ())  # shape[i] holds along argument i
    through: tuple[tuple[float, ...], ...] = ()  # points: the arguments, then the value
    max_slope: float | None = None  # bounds the absolute slope along every argument
    families: tuple[str | Family, ...] | None = None  # built-in names or formulas; None is every built-in
    search: bool = True  # also try small free-form expressions
    guess: str | None = None  # a formula in the arguments and `Se` that the free-form fit starts from
    log_argument: bool = False  # the argument spans decades (its domain may still start at 0)
    log_value: bool = False  # the value is positive and spans decades


@dataclass(frozen=True, eq=False)
class Observations:
    """Measured values, as flat arrays of one length."""

    series_names: tuple[str, ...]
    run_names: tuple[str, ...]
    series: np.ndarray  # index into series_names
    run: np.ndarray  # index into run_names
    time: np.ndarray  # what the report plots against
    value: np.ndarray
    weight: np.ndarray | None = None  # a point's noise is its series' over this; 0 holds it out of the fit
    noise: Mapping[str, float] = field(default_factory=dict)  # stated by series; others are estimated
    time_label: str = "time"


@dataclass(frozen=True, eq=False)
class Starts:
    """Starting states that may have to be fitted, as (run, state) arrays. Each affects only its own run."""

    names: tuple[str, ...]
    value: np.ndarray  # measured, or else a guess
    unknown: np.ndarray  # not measured
    doubtful: np.ndarray  # measured, with the noise of the series of the same name if the starts are noisy
    lower: np.ndarray
    upper: np.ndarray
    noisy: bool | None = None  # None leaves it to a test on the data


class Simulation(NamedTuple):
    """What one pass through a kernel gives, as JAX arrays."""

    predicted: Any  # one for each observation; NaN where the solve broke down, which shortens the step
    visited: Mapping[str, tuple[Any, ...]]  # closure -> the values each argument took, any shape; NaN pads
    violations: Mapping[str, Any]  # invariant -> its worst relative violation, a scalar; 0 when it holds


class Model(ABC):
    """A kernel together with its experiments."""

    closures: tuple[Closure, ...]
    constants: tuple[Constant, ...]
    observations: Observations
    arrays: Any = None  # a pytree that `simulate` gets back as traced arguments, to keep it out of the program
    starts: Starts | None = None  # when set, `arrays` is a dict whose "starts" entry the fit replaces
    tolerance: float = 1e-9  # the largest violation that is round-off
    notes: tuple[str, ...] = ()  # plain sentences for the report, such as the grid that was chosen

    @abstractmethod
    def simulate(self, laws: Laws, constants: Mapping[str, Any], arrays: Any) -> Simulation:
        """Run every experiment. The caller compiles this, and differentiates `predicted` in forward mode."""

    def refined(self) -> Model | None:
        """The same model on a finer grid, or None. The fit moves to it if its predictions differ enough."""
        return None

    def proposals(self, random: np.random.Generator) -> Iterator[tuple[Any, Mapping[str, np.ndarray]]]:
        """Experiments that could be run next: stand-ins for `arrays`, each with its settings by run."""
        return iter(())

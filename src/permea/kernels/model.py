"""The one interface between a kernel and the code that fits closures through it.

A kernel sees each law only as a table of its values at knots that the kernel chooses. Laws are thus data,
and one compiled program serves the free-form law and every candidate formula.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from permea.progress import Progress

Range = tuple[float, float]
Shape = Literal["increasing", "decreasing", "convex", "concave"]
UNBOUNDED: Range = (-math.inf, math.inf)

Values = Mapping[str, Any]  # NumPy arrays or numbers by name
# Exact, elementwise laws of NumPy arrays. Beyond its domain a law keeps the value at the end.
Laws = Mapping[str, Callable[..., Any]]
SCATTERED = "point"
STARTS = "starting states"  # the key of the fitted starting states among the constants


@dataclass(frozen=True)
class Constant:
    """A number to fit. With a positive guess and no negative values, it is fitted by its logarithm."""

    name: str
    guess: float
    range: Range = UNBOUNDED
    unit: str = ""
    # Makes it one weight of a field, with a normal prior of about this width around the guess. The data
    # choose one factor on the widths of all such weights, which are not listed in the result.
    spread: float | None = None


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
    start: Family | None = None  # fitted first, for the free-form law to start from; also a candidate
    pinned: str | None = None  # the family to recommend, whatever the ranking
    log_argument: bool = False  # the argument spans decades (its domain may still start at 0)
    log_value: bool = False  # the value is positive and spans decades
    unit: str = ""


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
    time_label: str = "time"  # SCATTERED if the observations follow no order
    proportional: bool = False  # test whether the estimated noise grows with the value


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


class Check(NamedTuple):
    """An invariant, as measured on the fitted runs."""

    name: str
    violation: float  # the worst, relative
    tolerance: float = 1e-9


class Inspection(NamedTuple):
    """What the runs did, apart from predicting the observations."""

    visited: Mapping[
        str, tuple[np.ndarray, ...]
    ]  # closure -> for each argument, a flat sample with its extremes
    checks: tuple[Check, ...] = ()


class Model(ABC):
    """A kernel together with its experiments. NumPy goes in and out; the model owns its compilation."""

    closures: tuple[Closure, ...]
    constants: tuple[Constant, ...]
    observations: Observations
    knots: Mapping[str, tuple[np.ndarray, ...]]  # closure -> one flat array for each argument
    starts: Starts | None = None  # when set, the constants include STARTS, a (run, state) array
    error: np.ndarray | None = None  # the estimated discretisation error of each prediction
    accuracy: float = 1e-6  # relative; misfits below it are the tables' and never rank one law over another
    notes: tuple[str, ...] = ()  # plain sentences for the report, such as the grid that was chosen
    cheap: bool = False  # a prediction takes a millisecond or so, and every candidate can be refitted

    @abstractmethod
    def predict(self, tables: Values, constants: Values) -> np.ndarray:
        """One value for each observation; NaN if the solve broke down, which shortens the step."""

    @abstractmethod
    def linearise(
        self, tables: Values, constants: Values, d_tables: Values, d_constants: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        """The prediction, and its derivative along each direction: the last axis of the `d_` arrays."""

    @abstractmethod
    def inspect(self, tables: Values, constants: Values) -> Inspection:
        """The arguments that the closures met, and the run-time invariants."""

    def prepare(self, random: np.random.Generator, progress: Progress) -> Model:
        """The model to fit, once any search of its own for a good guess is done."""
        return self

    def refine(self, tables: Values, constants: Values, laws: Laws) -> Model | None:
        """A model that is more accurate near this fit, to refit with; None when this one is good enough."""
        return None

    def predict_exactly(self, laws: Laws, constants: Values) -> np.ndarray | None:
        """The prediction from the laws themselves, if the kernel's tables only approximate them."""
        return None

    def subset(self, runs: np.ndarray) -> Model | None:
        """The model of some of the runs, on which a large study screens its candidates."""
        return None

    def restarts(self, constants: Values) -> Iterator[Values]:
        """Changes to fitted constants that may lead out of a local minimum."""
        return iter(())

    def reported(self, constants: Values) -> Values:
        """The same constants in the form to show, such as an angle within one turn."""
        return constants

    def extras(self, tables: Values, constants: Values, covariance: np.ndarray) -> Mapping[str, np.ndarray]:
        """Arrays to save with the result, given the covariance of the constants in their order."""
        return {}

    def proposals(self, random: np.random.Generator) -> Iterator[tuple[Model, Mapping[str, np.ndarray]]]:
        """Models whose runs are experiments that could be done next, each with its settings by run."""
        return iter(())

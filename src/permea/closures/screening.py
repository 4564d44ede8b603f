"""A stand-in for the kernel, on which many formulas can be tried for the price of none.

Near the free-form fit the data are linear in a law's values. With everything else left free to adjust,
the misfit of any other law is then a small sum of squares.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from permea.closures.coordinates import Coordinates
from permea.closures.families import Scale, Template
from permea.closures.formula_law import FormulaLaw
from permea.closures.objective import triangular
from permea.closures.spline import Points
from permea.closures.training import Trial
from permea.least_squares import minimise

_POINTS = 240
_POOR = 30.0  # the misfit at which other guesses are tried
_GUESSES = 24
_BETWEEN = 0.02  # the weight of points between the visited ones


@dataclass(frozen=True, eq=False)
class Screened:
    """A formula as fitted to the stand-in. `misfit` is its chi-squared beyond the free-form law's."""

    law: FormulaLaw
    numbers: Mapping[str, float]
    misfit: float


class Screen:
    """A law whose link is `f` at `points` has the chi-squared of `matrix @ f - target`, plus a constant."""

    def __init__(self, network: Trial, name: str, visited: Points) -> None:
        objective, numbers = network.objective, network.hypothesis.numbers
        self.spline, self.visited = objective.splines[name], visited
        self.constants = {x.name: numbers[x.name] for x in objective.model.constants}
        self.points, importance = _sample(visited)
        self.values = self.spline(numbers, *self.points)
        design = self.spline.design(self.points)[1]
        to_weights = np.linalg.pinv(design * importance[:, None], rcond=1e-9) * importance
        data = _marginal(network, name)
        anchor = triangular(design) @ to_weights / np.sqrt(len(design))  # where the data are silent
        self.matrix = np.vstack([data[:, :-1] @ to_weights, anchor])
        residual = np.pad(data[:, -1], (0, len(anchor)))
        self.target = self.matrix @ self.spline.link(self.values) - residual
        self._baseline = float(residual @ residual)

    @property
    def scale(self) -> Scale:
        ranges = tuple((float(x.min()), float(x.max())) for x in self.visited)
        words = self.spline.closure.shape[0]
        trend = np.cov(self.points[0], self.values)[0, 1] if "decreasing" not in words else -1.0
        halfway = self.points[0][np.abs(self.values - (self.values.min() + self.values.max()) / 2).argmin()]
        return Scale(
            ranges,
            float(self.values[np.abs(self.values).argmax()]) or 1.0,
            "increasing" in words or trend >= 0,
            float(abs(halfway) or np.abs(self.points[0]).mean() or 1.0),
        )

    @np.errstate(all="ignore")
    def fit(
        self, template: Template, known: Mapping[str, float] | None = None, steps: int = 40, restarts: int = 0
    ) -> Screened:
        """`known` holds numbers to start from in place of the template's guesses.

        While the fit is poor, it is tried again from the best of many other guesses, up to `restarts` times.
        """
        law = FormulaLaw(self.spline.closure, template, self.constants)
        coordinates = Coordinates(law.unknowns)

        def residual(vector: np.ndarray) -> np.ndarray:
            values = law({**self.constants, **coordinates.numbers(vector)}, *self.points)
            return self.matrix @ self.spline.link(values) - self.target

        def misfit(vector: np.ndarray) -> float:
            return (
                float(np.nan_to_num(np.sum(residual(vector) ** 2), nan=np.inf, posinf=np.inf))
                - self._baseline
            )

        def linearise(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            here, nudges = residual(vector), np.where(vector + 1e-7 < coordinates.upper, 1e-7, -1e-7)
            return here, np.array([residual(x) - here for x in vector + np.diag(nudges)]).T / nudges

        def descended(start: np.ndarray) -> np.ndarray:
            return minimise(
                residual,
                linearise,
                start,
                lower=coordinates.lower,
                upper=coordinates.upper,
                max_steps=steps,
                tolerance=1e-3,
                scaled=False,
                damping=1e-4,
            ).parameters

        guess = coordinates.vector(known or {})
        best = descended(guess) if len(guess) else guess
        if restarts and len(guess) > 1 and misfit(best) > _POOR:
            random = np.random.default_rng(0)
            others = sorted((coordinates.scattered(guess, random) for _ in range(_GUESSES)), key=misfit)
            for other in others[:restarts]:
                best = min(best, descended(other), key=misfit) if misfit(best) > _POOR else best
        return Screened(law, coordinates.numbers(best), misfit(best))


def _sample(visited: Points) -> tuple[Points, np.ndarray]:
    """Some of the visited points and, with less weight, a lattice over their range."""
    points = np.unique(np.array(visited), axis=1)
    points = points[:, np.unique(np.linspace(0, points.shape[1] - 1, _POINTS).round().astype(int))]
    lattice = np.meshgrid(*(np.linspace(x.min(), x.max(), 60 if len(visited) == 1 else 9) for x in visited))
    both = tuple(np.concatenate([x, y.ravel()]) for x, y in zip(points, lattice, strict=True))
    return both, np.where(np.arange(len(both[0])) < points.shape[1], 1.0, _BETWEEN)


def _marginal(network: Trial, name: str) -> np.ndarray:
    """Rows in one spline's weights and the residual, once all else has adjusted under its priors."""
    priors, part = network.priors, network.objective.slices[name]
    count = len(network.point.vector)
    own = np.arange(count)[part]
    others = np.setdiff1d(np.arange(count), own)
    roughness = {**network.hypothesis.roughness, name: np.inf}
    data = network.point.factor / np.sqrt(network.variance * network.noise.redundancy)
    rows = np.vstack([data, priors.rows(roughness), priors.vague[others]])
    return triangular(rows[:, [*others, *own, count]])[len(others) : count, len(others) :]

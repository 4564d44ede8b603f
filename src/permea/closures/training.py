"""Fitting one hypothesis through the kernel, in as few evaluations as the noise allows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from permea.closures.noise import Noise
from permea.closures.objective import Hypothesis, Linearisation, Objective, triangular
from permea.closures.priors import Priors
from permea.closures.quadratic import diagonal_step
from permea.least_squares import Step, descend

_TOLERANCE = 0.003  # of the chi-squared that another step promises
_SMOOTH_TOLERANCE = 0.05  # for free-form laws, which need to be right only well within their bands


@dataclass(frozen=True, eq=False)
class Trial:
    """A hypothesis as fitted, with the kernel linearised there."""

    objective: Objective
    hypothesis: Hypothesis
    point: Linearisation
    converged: bool
    history: tuple[float, ...]  # the plain sum of squares before each step and after the last
    assumed_variance: float  # against which the priors were weighed

    @property
    def noise(self) -> Noise:
        return self.objective.noise

    @cached_property
    def priors(self) -> Priors:
        return Priors.at(self.objective, self.point.vector)

    @cached_property
    def variance(self) -> float:
        return self.noise.variance(self.point.cost, self.freedom + self._start_freedom)

    @cached_property
    def root(self) -> np.ndarray:
        """A square root of the vector's covariance, in units of the noise's variance."""
        scale = np.sqrt(self.assumed_variance)
        priors = np.vstack([self.priors.rows(self.hypothesis.roughness), 1e-3 * self.priors.vague])
        return np.linalg.inv(triangular(np.vstack([self.point.factor, scale * priors])[:, :-1]))

    @cached_property
    def freedom(self) -> float:
        """The effective number of fitted numbers, starting states aside."""
        return float(((self.point.factor[:, :-1] @ self.root) ** 2).sum())

    def leverage(self) -> np.ndarray:
        """How much of each observation's error the fit absorbs."""
        rows, starts, count = self.point.rows, self.point.starts, len(self.point.predicted)
        own = self.freedom / count if rows is None else ((rows[:, :-1] @ self.root) ** 2).sum(axis=1)
        return own + (starts.leverage if starts else np.zeros(count))

    @property
    def _start_freedom(self) -> int:
        starts = self.objective.free_starts
        return int(starts.starts.unknown.sum()) if starts else 0


def train(
    hypothesis: Hypothesis, noise: Noise, steps: int = 60, rival: float = np.inf, precise: bool = False
) -> Trial | None:
    """The nearest best fit; None if the kernel breaks down at the start.

    It gives up early once the sum of squares cannot come near `rival`. With `precise`, it goes on below the
    noise's floor, to round-off.
    """
    objective = Objective(hypothesis, noise)
    point, roughness = objective.linearise(objective.start), hypothesis.roughness
    if point is None:
        return None
    history, gains, damping, converged = [_loss(point, noise)], list[float](), 1e-4, False
    tolerance, freedom = _SMOOTH_TOLERANCE if objective.splines else _TOLERANCE, 0.0
    for _ in range(steps):
        priors = Priors.at(objective, point.vector)
        # With few data, a law that bends to meet the noise would else make the noise look ever smaller.
        for _ in range(3 if priors.tuned and noise.count < 10 * len(point.vector) else 1):
            variance = noise.variance(point.cost, freedom) * noise.redundancy
            variance = min(variance, max(point.cost / noise.count, 1e-16 * variance)) if precise else variance
            roughness = priors.likeliest(point.factor / np.sqrt(variance), roughness)
            problem = _Step(objective, point, np.sqrt(variance) * priors.rows(roughness))
            freedom = problem.freedom if priors.tuned else 0.0
        promise = problem.promise()
        pending = point.starts.gain / variance / max(len(point.starts.step) / 100, 1) if point.starts else 0.0
        converged = promise < tolerance * variance and pending < 10 * tolerance
        converged |= len(gains) > 2 and sum(gains[-3:]) < 15 * tolerance
        if converged or (len(gains) > 1 and point.cost - 3 * promise > rival):
            break
        step = problem.take(damping)
        if step is None and pending < 10 * tolerance:
            converged = True  # no step, however short, lowers the misfit
            break
        following = objective.linearise(problem.vector(step.parameters) if step else point.vector)
        if following is None:
            break
        gains.append(pending)
        if step:
            timid = step.damping < 0.3 * damping  # it went as predicted, and could have been longer
            gains[-1] += (promise if timid else problem.cost - step.cost) / variance
            damping = step.damping * (0.1 if timid else 1.0)
        point = following
        history.append(_loss(point, noise))
    fitted = replace(objective.hypothesis(point.vector), roughness={**hypothesis.roughness, **roughness})
    return Trial(objective, fitted, point, converged, tuple(history), variance)


def _loss(point: Linearisation, noise: Noise) -> float:
    return float((((point.predicted - noise.model.observations.value) * (noise.fitted > 0)) ** 2).sum())


class _Step:
    """One Levenberg-Marquardt step, in axes where the normal matrix is diagonal and so loses no precision."""

    def __init__(self, objective: Objective, point: Linearisation, priors: np.ndarray) -> None:
        self._objective, self._origin, self._priors = objective, point.vector, priors
        rows = np.vstack([point.factor, priors, np.zeros((len(point.vector), priors.shape[1]))])
        left, self._gains, self._axes = np.linalg.svd(rows[:, :-1], full_matrices=False)
        self.cost = float(rows[:, -1] @ rows[:, -1])
        self.freedom = float((left[: len(point.factor), self._gains > 1e-12 * self._gains[:1]] ** 2).sum())
        self._gradient = self._gains * (rows[:, -1] @ left)
        self._linear = rows[:, -1], left * self._gains
        limits, self._least = objective.inequalities(point.vector)
        self._limits = limits @ self._axes.T

    def vector(self, step: np.ndarray) -> np.ndarray:
        return self._objective.admissible(self._origin + step @ self._axes)

    def promise(self) -> float:
        """The fall in the sum of squares that an undamped step would bring if the kernel were linear."""
        if not np.abs(self._gradient).max(initial=0) > 1e-100:
            return 0.0
        curvature = self._gains**2 + 1e-18 * self._gains[0] ** 2
        step = diagonal_step(curvature, self._gradient, self._limits, self._least)
        return float(-(2 * self._gradient + self._gains**2 * step) @ step)

    def take(self, damping: float) -> Step | None:
        def residual(step: np.ndarray) -> np.ndarray:
            vector = self.vector(step)
            return np.append(
                self._priors @ np.append(vector - self._origin, 1), np.sqrt(self._objective.cost(vector))
            )

        def solve(damped: np.ndarray, gradient: np.ndarray, _: np.ndarray) -> np.ndarray:
            return diagonal_step(damped.diagonal(), gradient, self._limits, self._least)

        start = np.zeros(len(self._origin))
        options = {"damping": max(damping, 1e-18), "scaled": False, "accelerate": False, "solve_step": solve}
        return next(descend(residual, lambda _: self._linear, start, **options), None)  # type: ignore[arg-type]

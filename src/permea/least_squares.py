"""Levenberg-Marquardt, for both network training and closure fitting.

The loop runs in NumPy around the caller's compiled functions. Damping follows Nielsen's rule, and
geodesic acceleration (Transtrum and Sethna) bends each step along narrow, curved valleys.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Residual = Callable[[Array], Any]
Linearise = Callable[[Array], tuple[Any, Any]]
Point = TypeVar("Point")

_MAX_DAMPING = 1e12
_MIN_DAMPING = 1e-18
_PROBE = 0.1  # fraction of a step at which the residual's curvature is measured


@dataclass(frozen=True)
class Step:
    """An accepted step. `cost` is the plain sum of squares."""

    parameters: Array
    cost: float
    damping: float


@dataclass(frozen=True)
class Quadratic(Generic[Point]):
    """The Gauss-Newton model of the cost near one point."""

    cost: float
    gram: Array
    metric: Array  # damping adds a multiple of it to the diagonal
    # From the damped matrix: the trial point, its cost, and the fall in cost that the model predicted.
    attempt: Callable[[Array], tuple[Point, float, float] | None]


@dataclass(frozen=True)
class Minimum:
    """Where `minimise` stopped. `history` holds the cost at the start and after each step."""

    parameters: Array
    cost: float
    residual: Array
    jacobian: Array
    converged: bool
    history: tuple[float, ...]


def descend(
    residual: Residual,
    linearise: Linearise,
    start: ArrayLike,
    *,
    lower: ArrayLike = -np.inf,
    upper: ArrayLike = np.inf,
    damping: float = 1e-3,
    scaled: bool = True,
    accelerate: bool = True,
    solve_step: Callable[[Array, Array, Array], Array] | None = None,
) -> Iterator[Step]:
    """Yield steps that each lower the cost, until none does.

    `linearise` gives the residual and its Jacobian. A trial whose residual is not finite shortens
    the step. With `scaled`, each parameter is damped by the largest curvature it has shown, so its
    units do not matter; without, all alike, which suits the weights of a network. For constraints
    beyond bounds, `solve_step(damped normal matrix, gradient, parameters)` gives each step instead.
    """
    start = np.clip(np.asarray(start, dtype=float), lower, upper)
    low, high = np.asarray(lower), np.asarray(upper)
    curvature = np.zeros_like(start)

    def model_at(parameters: Array) -> Quadratic[Array] | None:
        values, jacobian = map(np.asarray, linearise(parameters))
        cost, gradient = _cost(values), values @ jacobian
        if not (0 < cost < np.inf and np.isfinite(gradient).all()):
            return None
        held = ((parameters <= low) & (gradient > 0)) | ((parameters >= high) & (gradient < 0))
        if held.any():
            jacobian, gradient = jacobian * ~held, gradient * ~held
        if not gradient.any():
            return None
        gram = jacobian.T @ jacobian
        curvature[:] = np.maximum(curvature, gram.diagonal()) if scaled else gram.diagonal().mean()
        metric = np.where(curvature > 0, curvature, 1.0)

        def attempt(damped: Array) -> tuple[Array, float, float] | None:
            solve = None if solve_step else cholesky_solver(damped)
            step = solve_step(damped, gradient, parameters) if solve_step else solve and -solve(gradient)
            if step is None:
                return None
            step = np.clip(parameters + step, lower, upper) - parameters
            change = jacobian @ step
            if accelerate and solve:
                probe = np.asarray(residual(parameters + _PROBE * step))
                if np.isfinite(_cost(probe)):
                    bend = solve(((probe - values) / _PROBE - change) @ jacobian) / _PROBE
                    if metric @ bend**2 < 0.25 * (metric @ step**2):
                        step = step - bend
            trial = np.clip(parameters + step, lower, upper)
            return trial, _cost(np.asarray(residual(trial))), -(2 * values + change) @ change

        return Quadratic(cost, gram, metric, attempt)

    return (Step(*step) for step in damped_steps(model_at, start, damping))


def damped_steps(
    model_at: Callable[[Point], Quadratic[Point] | None], point: Point, damping: float
) -> Iterator[tuple[Point, float, float]]:
    """Yield each accepted point, its cost and the damping, until no step lowers the cost."""
    while model := model_at(point):
        growth = 2.0
        while True:
            if damping > _MAX_DAMPING:
                return
            damped = model.gram.copy()
            damped.flat[:: len(damped) + 1] += damping * model.metric
            if trial := model.attempt(damped):
                point, cost, predicted = trial
                if cost < model.cost:
                    break
                if 0 <= predicted <= np.finfo(float).eps * model.cost:
                    return
            damping, growth = damping * growth, growth * 2
        gain = min((model.cost - cost) / predicted, 1.0) if predicted > 0 else 1.0
        damping = max(damping * max(0.2, 1 - (2 * gain - 1) ** 3), _MIN_DAMPING)
        yield point, cost, damping


def minimise(
    residual: Residual,
    linearise: Linearise,
    start: ArrayLike,
    *,
    lower: ArrayLike = -np.inf,
    upper: ArrayLike = np.inf,
    max_steps: int = 100,
    tolerance: float = 1e-8,
    enough: float = 0.0,
    **options: Any,
) -> Minimum:
    """Descend until the cost is at most `enough`, or two steps lower it by less than `tolerance` of it.

    `options` go to `descend`. It has not converged if it runs out of steps, or if the residual or
    its Jacobian is not finite where it stops.
    """
    parameters = np.clip(np.asarray(start, dtype=float), lower, upper)
    history = [_cost(np.asarray(residual(parameters)))]
    steps = descend(residual, linearise, parameters, lower=lower, upper=upper, **options)
    for step in islice(steps, max_steps):
        parameters = step.parameters
        history.append(step.cost)
        if step.cost <= enough or (len(history) > 2 and history[-3] - step.cost <= tolerance * step.cost):
            settled = True
            break
    else:
        settled = len(history) <= max_steps
    values, jacobian = map(np.asarray, linearise(parameters))
    finite = bool(np.isfinite(history[-1]) and np.isfinite(jacobian).all())
    return Minimum(parameters, history[-1], values, jacobian, settled and finite, tuple(history))


def _cost(values: Array) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        cost = float(values @ values)
    return cost if np.isfinite(cost) else np.inf


def cholesky_solver(damped: Array) -> Callable[[Array], Array] | None:
    """A solver for the damped normal equations, or None if round-off leaves them indefinite."""
    from scipy.linalg import LinAlgError, cho_factor, cho_solve

    try:
        factor = cho_factor(damped.T, lower=True, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return None
    return lambda right_side: cho_solve(factor, right_side, check_finite=False)

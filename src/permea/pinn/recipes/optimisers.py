"""The stages of a schedule. Each goes on from a state of plain arrays, so it resumes exactly."""

import warnings
from collections.abc import Generator

import numpy as np
from scipy.optimize import line_search
from threadpoolctl import threadpool_limits

from permea.least_squares import descend
from permea.pinn.recipes.loss import Loss
from permea.pinn.recipes.presets import LBFGS, Adam, Stage

State = dict[str, np.ndarray]
"""`weights`, and whatever else the stage remembers."""

Steps = Generator[tuple[float, State], None, None]

_DECAYS = (0.9, 0.999)  # PyTorch's defaults for Adam
_EPSILON = 1e-8
_LEAST_SHRINK = 1e-10


def steps(stage: Stage, loss: Loss, state: State) -> Steps:
    """Yield the loss and the state after each step, until no step helps."""
    if isinstance(stage, Adam | LBFGS):
        with threadpool_limits(1, "blas"):  # idle BLAS threads would spin against XLA's
            yield from _adam(stage, loss, state) if isinstance(stage, Adam) else _lbfgs(stage, loss, state)
        return
    damping = float(state.get("damping", 1e-3))
    for step in descend(loss.residuals, loss.linearise, state["weights"], damping=damping, scaled=False):
        yield step.cost, {"weights": step.parameters, "damping": np.array(step.damping)}


def _adam(stage: Adam, loss: Loss, state: State) -> Steps:
    weights, count = state["weights"], int(state.get("count", 0))
    mean, square = (state.get(name, np.zeros_like(weights)) for name in ("mean", "square"))
    _, gradient = loss.value_and_gradient(weights)
    while gradient.any():
        count += 1
        mean = _DECAYS[0] * mean + (1 - _DECAYS[0]) * gradient
        square = _DECAYS[1] * square + (1 - _DECAYS[1]) * gradient**2
        spread = np.sqrt(square / (1 - _DECAYS[1] ** count)) + _EPSILON
        weights = weights - stage.learning_rate / (1 - _DECAYS[0] ** count) * mean / spread
        value, gradient = loss.value_and_gradient(weights)
        yield value, {"weights": weights, "count": np.array(count), "mean": mean, "square": square}


def _lbfgs(stage: LBFGS, loss: Loss, state: State) -> Steps:
    weights = state["weights"]
    # Each pair is a step and its change of gradient, from the oldest to the newest.
    pairs = [state[str(number)] for number in range(len(state) - 1)]
    value, gradient = loss.value_and_gradient(weights)
    shrink = 1.0  # of the first trial: the line search alone cannot shorten one by many powers of ten
    while shrink > _LEAST_SHRINK and gradient.any():
        direction = -shrink * _inverse_hessian_times(gradient, pairs)
        moved, reached, slope = _along(loss, weights, direction, value, gradient)
        if not reached < value:
            pairs, shrink = pairs[len(pairs) // 4 + 1 :], 1.0 if pairs else shrink * 1e-3
            continue
        pair = np.stack([moved - weights, slope - gradient])
        if pair[0] @ pair[1] > 0:
            pairs = [*pairs, pair][-stage.memory :]
        weights, value, gradient, shrink = moved, reached, slope, 1.0
        yield value, {"weights": weights, **{str(number): pair for number, pair in enumerate(pairs)}}


def _along(
    loss: Loss, weights: np.ndarray, direction: np.ndarray, value: float, gradient: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """The lowest point that a strong Wolfe search tries, with its loss and gradient. Round-off can defeat
    the search's conditions long before it stops the loss from falling."""
    tried = {weights.tobytes(): (value, gradient)}

    def at(point: np.ndarray) -> tuple[float, np.ndarray]:
        if (key := point.tobytes()) not in tried:
            tried[key] = loss.value_and_gradient(point)
        return tried[key]

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        line_search(lambda x: at(x)[0], lambda x: at(x)[1], weights, direction, gradient, value, maxiter=25)
    lowest = min(tried, key=lambda key: tried[key][0])
    return np.frombuffer(lowest), *tried[lowest]


def _inverse_hessian_times(gradient: np.ndarray, pairs: list[np.ndarray]) -> np.ndarray:
    """The two-loop recursion, over steps and changes of gradient from the oldest to the newest."""
    if not pairs:
        return gradient / max(1.0, np.abs(gradient).sum())
    result, shares = gradient.copy(), []
    for step, change in reversed(pairs):
        shares.append(step @ result / (step @ change))
        result -= shares[-1] * change
    step, change = pairs[-1]
    result *= step @ change / (change @ change)
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        result += (share - change @ result / (step @ change)) * step
    return result

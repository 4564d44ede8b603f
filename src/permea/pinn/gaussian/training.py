"""Grow and train a layer of Gaussian units in stages, until the referee finds it accurate enough."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from permea.least_squares import damped_steps
from permea.pinn.gaussian.equations import Equations, Rows
from permea.pinn.gaussian.fit import Fit, outputs
from permea.pinn.gaussian.growth import draw, influence, new_units
from permea.pinn.gaussian.network import GaussianNetwork
from permea.pinn.gaussian.units import Units
from permea.pinn.network import Trained
from permea.pinn.referee import Referee
from permea.progress import Progress

_STEPS_PER_STAGE = 8
_GROWTH, _LEAST_GROWTH = 0.3, 8
_ROWS_PER_WEIGHT, _LEAST_ROWS = 3, 800
_BEST_GAIN = 5.0  # by which a stage may be hoped to divide the error


def train(referee: Referee, tolerance: float, seed: int, deadline: float, progress: Progress) -> Trained:
    """It is not `finished` if the deadline passes, or the largest network allowed falls short."""
    problem, random = referee.problem, np.random.default_rng(seed)
    bounds, sampled = problem.domain.bounds, referee.bracket.sampled
    origin, length = bounds.mean(axis=1), float(np.ptp(bounds, axis=1).max())
    pool, scale = _normalised(Equations(sampled, origin, length, random).pool())
    inner = sampled.mesh.nodes[sampled.mesh.cells[0]].mean(axis=0)

    def tensor_at(centres: np.ndarray) -> np.ndarray:
        points = origin + length * centres
        return problem.tensor_at(points + 1e-7 * (inner - points))  # K may degenerate on the edge

    def network_of(fit: Fit) -> GaussianNetwork:
        network = GaussianNetwork(fit.units, scale * fit.weights, origin, length, sampled.datum)
        if problem.has_pressure.any():
            return network
        means = referee.bracket.at_points(network.pressure) @ sampled.element.weights
        return replace(network, datum=-np.average(means, weights=sampled.mesh.volumes))

    def error_of(fit: Fit) -> float:
        return referee.distance_to(network_of(fit).pressure)

    fit, damping, history = Fit.of(Units.none(problem.dimension), pool), 0.1, []
    best, least = fit, error_of(fit)
    additions = _additions(tolerance, fit.units.freedoms + 1)
    for stage, added in enumerate(additions):
        hopeless = least > tolerance * _BEST_GAIN ** (len(additions) - stage)
        if least <= tolerance or hopeless or not fit.cost > 0 or time.monotonic() > deadline:
            break
        done = np.clip(np.log(least) / np.log(min(tolerance, 0.5)), 0, 1)
        progress(f"Training: {len(fit.units)} units, error {least:.1e}", 0.1 + 0.8 * done)
        start = _grown(fit, added, pool, tensor_at, random)
        steps = damped_steps(Fit.quadratic, start, float(np.clip(damping, 1e-3, 10)))
        for number, (fit, cost, damping) in enumerate(islice(steps, _STEPS_PER_STAGE), start=1):  # noqa: B007
            history.append(cost)
            due = number == _STEPS_PER_STAGE or least < _BEST_GAIN * tolerance
            if due and (error := error_of(fit)) < least:
                best, least = fit, error
            if least <= tolerance or time.monotonic() > deadline:
                break
    note = f"Gaussian units reached an error of only {least:.1e}, so the answer is the feature mesh's."
    return Trained(
        network_of(best), np.array(history), least <= tolerance, () if least <= tolerance else (note,)
    )


def _grown(
    fit: Fit,
    added: int,
    pool: Rows,
    tensor_at: Callable[[np.ndarray], np.ndarray],
    random: np.random.Generator,
) -> Fit:
    """With more units, and on a fresh draw of rows, so that no stage can overfit the last one's."""
    columns = outputs(fit.units, pool.operator)
    misfits, old = abs(fit.weights @ columns - pool.target), influence(columns)
    count = _LEAST_ROWS + _ROWS_PER_WEIGHT * (len(fit.units) + added) * (fit.units.freedoms + 1)
    before = Fit.of(fit.units, draw(pool, [misfits, misfits**2, old], count, random))
    more = new_units(before, added, tensor_at, random)
    measures = [misfits, misfits**2, old + influence(outputs(more, pool.operator))]
    return Fit.of(fit.units + more, draw(pool, measures, count, random))


def _normalised(pool: Rows) -> tuple[Rows, float]:
    scale = float(np.linalg.norm(pool.target)) or 1.0
    return replace(pool, target=pool.target / scale), scale


def _additions(tolerance: float, weights_per_unit: int) -> list[int]:
    """Units for each stage. A step's cost is cubic in the weights; a finer tolerance earns more of them."""
    most = np.interp(-np.log10(tolerance), [5.1, 7], [1200, 2400]) / weights_per_unit
    additions = [_LEAST_GROWTH]
    while sum(additions) + (added := max(_LEAST_GROWTH, int(_GROWTH * sum(additions)))) <= most:
        additions.append(added)
    return additions

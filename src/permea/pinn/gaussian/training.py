"""Grow and train a layer of Gaussian units in stages, until the referee finds it accurate enough."""

import time
from dataclasses import replace
from itertools import islice

import numpy as np

from permea.least_squares import damped_steps
from permea.pinn.gaussian.equations import Equations, Rows, E
from permea.pinn.gaussian.fit import Fit, outputs
from permea.pinn.gaussian.growth import draw, influence, new_units
from permea.pinn.gaussian.network import GaussianNetwork
from permea.pinn.gaussian.units import Units
from permea.pinn.network import Trained
from permea.pinn.referee import Referee
from permea.progress import Progress

_STEPS_PER_STAGE = int(E("ST",6))
_GROWTH, _LEAST_GROWTH = E("GR",0.3), 8
_ROWS_PER_WEIGHT, _LEAST_ROWS = E("RP",3), 800
_BEST_GAIN = 5.0  # by which a stage may be hoped to divide the error


def train(referee: Referee, tolerance: float, seed: int, deadline: float, progress: Progress) -> Trained:
    """It is not `finished` if the deadline passes, or the largest network allowed cannot meet the tolerance."""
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

    fit, damping, history = Fit.of(Units.none(problem.dimension), pool), 0.1, []
    best, least = network_of(fit), np.inf
    additions = _additions(tolerance, fit.units.freedoms + 1)
    for stage, added in enumerate([*additions, 0]):
        if (error := referee.distance_to((network := network_of(fit)).pressure)) < least:
            best, least = network, error
        hopeless = least > tolerance * _BEST_GAIN ** (len(additions) - stage)
        if least <= tolerance or hopeless or not fit.cost > 0 or time.monotonic() > deadline:
            break
        done = np.clip(np.log(least) / np.log(min(tolerance, 0.5)), 0, 1)
        progress(f"Training: {len(fit.units)} units, error {least:.1e}", 0.1 + 0.8 * done)
        columns = outputs(fit.units, pool.operator)
        misfits = abs(fit.weights @ columns - pool.target)
        measures = [misfits, misfits**2, influence(columns)]
        count = _LEAST_ROWS + int(_ROWS_PER_WEIGHT * (len(fit.units) + added) * (fit.units.freedoms + 1))
        more = new_units(Fit.of(fit.units, draw(pool, measures, count, random)), added, tensor_at, random)
        measures[2] += influence(outputs(more, pool.operator))
        fit = Fit.of(fit.units + more, draw(pool, measures, count, random))
        steps = damped_steps(Fit.quadratic, fit, float(np.clip(damping, 1e-3, 10)))
        for fit, cost, damping in islice(steps, _STEPS_PER_STAGE):  # noqa: B007
            history.append(cost)
            if time.monotonic() > deadline:
                break
    note = f"Gaussian units reached an error of only {least:.1e}, so the answer is the feature mesh's."
    return Trained(best, np.array(history), least <= tolerance, () if least <= tolerance else (note,))


def _normalised(pool: Rows) -> tuple[Rows, float]:
    scale = float(np.linalg.norm(pool.target)) or 1.0
    return replace(pool, target=pool.target / scale), scale


def _additions(tolerance: float, weights_per_unit: int) -> list[int]:
    """Units for each stage. A step's cost is cubic in the weights; a finer tolerance earns more of them."""
    most = E("MW",1) * np.interp(-np.log10(tolerance), [4, 5, 7], [1200, 1500, 2400]) / weights_per_unit
    additions = [_LEAST_GROWTH]
    while sum(additions) + (added := max(_LEAST_GROWTH, int(_GROWTH * sum(additions)))) <= most:
        additions.append(added)
    return additions

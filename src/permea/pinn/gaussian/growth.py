"""Between stages of training: choose new units where the residual is, and new rows where the units are."""

from collections.abc import Callable

import numpy as np

from permea.least_squares import cholesky_solver
from permea.pinn.gaussian.equations import Rows
from permea.pinn.gaussian.fit import Fit, outputs, ridged
from permea.pinn.gaussian.units import Units

_CANDIDATES_PER_UNIT = 10
_NARROWEST, _WIDEST = 0.4, 5.0  # of most candidates, over the size of the cell around them


def draw(pool: Rows, measures: list[np.ndarray], count: int, random: np.random.Generator) -> Rows:
    """About `count` rows, weighted so as to stand for all. Each measure of importance has an equal say."""
    importance = sum(
        (measure / (measure.sum() or 1.0) for measure in measures), np.full(len(pool), 1 / len(pool))
    )
    chances = np.minimum(importance * count / importance.sum(), 1)
    chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + random.random()), prepend=0))
    return pool[chosen] * chances[chosen] ** -0.5


def influence(columns: np.ndarray) -> np.ndarray:
    """How much each row tells about the weights whose `outputs` these are."""
    sizes = np.abs(columns)
    return np.asarray(1 / (sizes.sum(axis=1) + 1e-300) @ sizes)


def new_units(
    fit: Fit, count: int, tensor_at: Callable[[np.ndarray], np.ndarray], random: np.random.Generator
) -> Units:
    """Up to `count` units: the candidates that in turn lower the cost most (orthogonal matching pursuit)."""
    candidates = _candidates(fit, 60 + _CANDIDATES_PER_UNIT * count, tensor_at, random)
    columns = outputs(candidates, fit.rows.operator)[: len(candidates)]
    unexplained, overlap, pull = columns @ columns.T, fit.columns @ columns.T, columns @ fit.residuals
    floor = 1e-8 * unexplained.diagonal() + 1e-100
    if solve := cholesky_solver(ridged(fit.gram, 1e-11)):
        unexplained -= overlap.T @ solve(overlap)
    chosen, room, factors = [], unexplained.diagonal().copy(), np.zeros((count, len(candidates)))
    for step in range(count):
        gains = np.where(room > floor, pull**2 / np.maximum(room, floor), 0)
        if not gains[best := gains.argmax()]:
            break
        chosen.append(best)
        factors[step] = (unexplained[best] - factors[:, best] @ factors) / np.sqrt(room[best])
        pull, room = pull - factors[step] * pull[best] / np.sqrt(room[best]), room - factors[step] ** 2
    return candidates[np.array(chosen, dtype=int)]


def _candidates(
    fit: Fit, count: int, tensor_at: Callable[[np.ndarray], np.ndarray], random: np.random.Generator
) -> Units:
    """Units at rows with large residuals: round, stretched along the flow, or shaped like a neighbour."""
    rows = random.choice(len(fit.rows), count, p=fit.residuals**2 / fit.cost)
    centres, sizes = fit.rows.operator.points[rows], fit.rows.sizes[rows]
    widths = sizes * np.exp(random.uniform(np.log(_NARROWEST), np.log(_WIDEST), count))
    widths = np.where(
        random.random(count) < 0.15, sizes ** random.random(count), widths
    )  # up to the domain's
    values, axes = np.linalg.eigh(tensor_at(centres))
    stretches = (values / values[:, :1]) ** (-0.5 * random.uniform(-0.3, 1.2, (count, 1)).clip(0, 1))
    shapes = axes.mT * stretches[:, :, None] / widths[:, None, None]
    if len(fit.units):
        claims = np.log(fit.units.values(centres)) + np.linalg.slogdet(fit.units.shapes)[1][:, None] / 2
        nearest = (claims / 2 + random.gumbel(size=claims.shape)).argmax(axis=0)
        borrowed = fit.units.shapes[nearest] * np.exp(random.uniform(-0.3, 0.7, (count, 1, 1)))
        shapes = np.where(random.random((count, 1, 1)) < 0.5, borrowed, shapes)
    return Units(centres, shapes)

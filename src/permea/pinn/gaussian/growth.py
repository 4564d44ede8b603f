"""Between stages of training: choose new units where the residual is, and new rows where the units are."""

from collections.abc import Mapping, Sequence

import numpy as np

from permea.least_squares import cholesky_solver
from permea.pinn.gaussian.equations import Rows, E
from permea.pinn.gaussian.fit import Fit, outputs, weight_places
from permea.pinn.gaussian.units import Units

_CANDIDATES_PER_UNIT = int(E("CA",6))
_ROWS_PER_PARAMETER = E("RP",3)
_LEAST_ROWS = 800


def draw(pool: Sequence[Rows], importance: Sequence[np.ndarray], count: int, random: np.random.Generator) -> list[Rows]:
    """About `count` rows, chosen in proportion to importance and weighted so as to stand for all."""
    total, drawn = sum(part.sum() for part in importance), []
    for group, part in zip(pool, importance, strict=True):
        chances = np.minimum(part * count / total, 1)
        chosen = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + (shift := random.random())), prepend=np.floor(shift)))
        drawn.append(group.take(chosen, chances[chosen] ** -0.5))
    return drawn


def row_count(layers: Mapping[int, Units]) -> int:
    return _LEAST_ROWS + int(_ROWS_PER_PARAMETER * sum(len(units) * (units.freedoms + 1) for units in layers.values()))


def examine(fit: Fit, pool: Sequence[Rows]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each row's squared residual, and how much it tells about the units."""
    places, residuals = weight_places(fit.layers), []
    squares = [outputs(fit.layers, group) for group in pool]
    touched = [np.concatenate([places[zone] for zone in group.operators]) for group in pool]
    norms = np.full(len(fit.weights), 1e-300)
    for group, block, used in zip(pool, squares, touched, strict=True):
        residuals.append((fit.weights[used] @ block - group.target) ** 2)
        norms[used] += np.abs(block, out=block).sum(axis=1)
    return residuals, [1 / norms[used] @ block for block, used in zip(squares, touched, strict=True)]


def blend(*measures: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Equal parts of each measure of importance, and of an even spread."""
    measures = (*measures, [np.ones(len(part)) for part in measures[0]])
    totals = [sum(part.sum() for part in measure) or 1.0 for measure in measures]
    return [sum(part / total for part, total in zip(parts, totals, strict=True)) for parts in zip(*measures, strict=True)]


def grown(fit: Fit, count: int, flow_shapes, random: np.random.Generator) -> dict[int, Units]:
    """The layers with up to `count` more units: the candidates that in turn lower the cost most."""
    candidates = _candidates(fit, 60 + _CANDIDATES_PER_UNIT * count, flow_shapes, random)
    trial = {zone: fit.layers[zone] + candidates[zone] for zone in fit.layers}
    places = weight_places(trial)
    total = sum(map(len, places.values()))
    gram, pull = np.zeros((total, total)), np.zeros(total)
    for group, residual in zip(fit.rows, fit.residuals, strict=True):
        block, used = outputs(trial, group), np.concatenate([places[zone] for zone in group.operators])
        gram[np.ix_(used, used)] += block @ block.T
        pull[used] += block @ residual
    new = np.concatenate([places[zone][len(fit.layers[zone]) : len(trial[zone])] for zone in trial])
    old = np.setdiff1d(np.arange(total), new)
    solve = cholesky_solver(fit.gram + np.diag(1e-11 * fit.gram.diagonal() + 1e-150))
    left, pull, floor = gram[np.ix_(new, new)], pull[new], 1e-8 * gram.diagonal()[new] + 1e-100
    if solve:
        left = left - gram[np.ix_(new, old)] @ solve(gram[np.ix_(old, new)])
    chosen, room, factors = np.zeros(total, dtype=bool), left.diagonal().copy(), np.zeros((count, len(new)))
    for step in range(count):
        gains = np.where(room > floor, pull**2 / np.maximum(room, floor), 0)
        if not gains[best := gains.argmax()]:
            break
        chosen[new[best]] = True
        factors[step] = (left[best] - factors[:, best] @ factors) / np.sqrt(room[best])
        pull, room = pull - factors[step] * pull[best] / np.sqrt(room[best]), room - factors[step] ** 2
    chosen[old] = True
    return {zone: units.take(chosen[places[zone][: len(units)]]) for zone, units in trial.items()}


def _candidates(fit: Fit, count: int, flow_shapes, random: np.random.Generator) -> dict[int, Units]:
    """Units at rows with large residuals: round, stretched along the flow, or shaped like a neighbour."""
    found = {zone: units.take(np.zeros(0, dtype=int)) for zone, units in fit.layers.items()}
    squares = [residual**2 for residual in fit.residuals]
    for group, share, square in zip(fit.rows, random.multinomial(count, (totals := np.array([s.sum() for s in squares])) / totals.sum()), squares, strict=True):
        for zone, operator in group.operators.items() if share else ():
            rows = random.choice(len(group), share, p=square / square.sum())
            centres, units = operator.points[rows], fit.layers[zone]
            sizes = group.sizes[rows]
            widths = sizes * np.exp(random.uniform(np.log(E("W0",0.25)), np.log(E("W1",3)), share))
            widths = np.where(random.random(share) < 0.15, sizes ** random.random(share), widths)
            values, axes = flow_shapes(zone, centres)
            stretches = (values / values[:, :1]) ** (-0.5 * random.uniform(-0.3, 1.2, (share, 1)).clip(0, 1))
            shapes = axes.mT * stretches[:, :, None] / widths[:, None, None]
            if len(units):
                sizes = np.abs(np.linalg.det(units.shapes)) ** 0.5
                nearest = (np.log(units.values(centres) * sizes[:, None]) / 2 + random.gumbel(size=(len(units), share))).argmax(axis=0)
                borrowed = units.shapes[nearest] * np.exp(random.uniform(-0.3, 0.7, (share, 1, 1)))
                shapes = np.where(random.random((share, 1, 1)) < 0.5, borrowed, shapes)
            found[zone] += Units(centres, shapes)
    return found

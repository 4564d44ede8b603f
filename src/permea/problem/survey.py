"""Finds where a field is narrow or sharp, however small the place.

A box is halved again and again. Samples show where the field is rough. Interval bounds on its formula
show where the samples may have missed something, so a spike between them is still hunted down. A
Python function has no bounds: it is sampled on a fine lattice, and what is narrower can be missed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial import legendre

from permea.expressions import Formula
from permea.problem.fields import Field

ORDER = 5  # Gauss points along each axis of a cell
_MAX_HALVINGS = 40
_MAX_SAMPLES = 4_000_000
_FIRST_SAMPLES = {"formula": 6_000, "function": 1_000_000}  # before any cell is left alone


@dataclass(frozen=True, eq=False)
class Survey:
    """Cells that tile the box, each small enough for a Gauss rule to integrate the field."""

    low: np.ndarray  # (cells, dimension)
    high: np.ndarray
    integrals: np.ndarray  # of the field over each cell
    magnitudes: np.ndarray  # of its absolute value
    doubt: float  # how far the sum of the integrals may be off; infinite if a spike was not run to ground
    spikes: float  # the part of that which could rise well above every sample, unlike the edge of a jump


def gauss_rule(low: np.ndarray, high: np.ndarray, order: int = ORDER) -> tuple[np.ndarray, np.ndarray]:
    """Points (boxes, n, dimension) and weights (boxes, n) on boxes, which may all be flat along an axis."""
    nodes, weights = legendre.leggauss(order)
    wide = np.asarray((high > low).any(axis=0))
    unit = np.array(list(product(*[(nodes + 1) / 2 if axis else [0.0] for axis in wide])))
    shares = np.prod(list(product(*[weights / 2] * wide.sum())), axis=1)
    size = high - low
    return low[:, None] + unit * size[:, None], np.prod(size[:, wide], axis=1)[:, None] * shares


def halve(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The children of boxes, each box's together. A flat axis is not split."""
    upper = np.array(
        list(product(*[(False, True) if wide else (False,) for wide in (high - low).max(axis=0) > 0]))
    )
    low, middle, high = low[:, None], (low + high)[:, None] / 2, high[:, None]
    shape = (-1, low.shape[-1])
    return np.where(upper, middle, low).reshape(shape), np.where(upper, high, middle).reshape(shape)


def survey(
    field: Field,
    bounds: np.ndarray,
    tolerance: float = 1e-6,
    inside: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Survey:
    """Resolve `field` over a box until no cell's error exceeds `tolerance` of the integral of |field|.

    The box may be flat along an axis, as a side is. Points that are not `inside` count as zero.
    """
    low, high = bounds.T[:1].astype(float), bounds.T[1:].astype(float)
    children = 2 ** int((high > low).sum())
    first_samples = _FIRST_SAMPLES["formula" if isinstance(field.definition, Formula) else "function"]
    levels: list[_Level] = []
    settled, samples = 0.0, 0
    while True:
        level = _Level.sample(field, low, high, inside)
        samples += level.samples
        allowed = tolerance * (settled + level.magnitudes.sum())
        level.rough = level.errors > allowed
        level.split = level.rough | (level.hidden > allowed)
        if field.constant is None and level.samples < first_samples:
            level.split[:] = True
        levels.append(level)
        due = level.samples * children * level.split.mean()
        if not due or len(levels) > _MAX_HALVINGS or samples + due > _MAX_SAMPLES + 4 * first_samples:
            break
        settled += level.magnitudes[~level.split].sum()
        low, high = halve(low[level.split], high[level.split])
    hidden = level.hidden * level.split
    # The slack of interval arithmetic shrinks with the cells; a spike keeps its height.
    steady = level.heights.max() > 0.7 * levels[max(len(levels) - 2, 0)].heights.max()
    spikes = steady * hidden[level.heights > 2 * max(level.tallest for level in levels)].sum()
    level.split = level.rough = np.zeros(len(low), dtype=bool)
    return _pruned(levels, children, hidden.sum(), spikes)


@dataclass(eq=False)
class _Level:
    """The cells of one size, and what is known of the field in each."""

    low: np.ndarray
    high: np.ndarray
    samples: int
    tallest: float
    integrals: np.ndarray
    magnitudes: np.ndarray
    errors: np.ndarray  # the integral of the part that the rule barely resolves
    hidden: np.ndarray  # the integral that could lie between the samples
    rough: np.ndarray
    split: np.ndarray

    @property
    def heights(self) -> np.ndarray:
        """How far the field could stray from the samples."""
        return np.asarray(self.hidden / gauss_rule(self.low, self.high, 1)[1][:, 0])

    @classmethod
    def sample(
        cls,
        field: Field,
        low: np.ndarray,
        high: np.ndarray,
        inside: Callable[[np.ndarray], np.ndarray] | None,
    ) -> "_Level":
        points, weights = gauss_rule(low, high)
        counted = np.ones(weights.shape, dtype=bool) if inside is None else inside(points)
        values = np.zeros(weights.shape)
        values[counted] = field(points[counted])
        volumes, axes = weights.sum(axis=1), int((high > low).any(axis=0).sum())
        nodes, shares = legendre.leggauss(ORDER)
        last_mode = legendre.legval(nodes, np.eye(ORDER)[-1]) * shares * (ORDER - 0.5)
        cube = values.reshape(-1, *[ORDER] * axes)
        tails = [
            np.abs(np.moveaxis(cube, axis + 1, -1) @ last_mode).reshape(len(low), -1) for axis in range(axes)
        ]
        errors = np.concatenate(tails, axis=1).mean(axis=1) * volumes
        hidden = np.zeros(len(low))
        if isinstance(field.definition, Formula):
            least, greatest = field.bounds(low, high)
            reach, floor = np.maximum(-least, greatest), np.maximum(np.maximum(least, -greatest), 0)
            sizes = np.abs(values if counted.all() else np.nan_to_num(field.unchecked(points)))
            seen = sizes.max(axis=1)
            # An unbounded formula may still be integrable: follow it down, and let the samples judge.
            reach = np.where(np.isinf(reach), 1e3 * seen + np.finfo(float).tiny, reach)
            hidden = (
                np.maximum(reach - 2 * seen, sizes.min(axis=1) - 2 * floor).clip(0) * volumes
            )  # spike or dip
        none = np.zeros(len(low), dtype=bool)
        totals = (values * weights).sum(axis=1), (np.abs(values) * weights).sum(axis=1)
        return cls(low, high, values.size, float(abs(values).max()), *totals, errors, hidden, none, none)


def _pruned(levels: list[_Level], children: int, unfinished: float, spikes: float) -> Survey:
    """Merge back the cells that were split on a suspicion which came to nothing."""
    for parent, child in zip(levels[-2::-1], levels[:0:-1], strict=True):
        parent.rough = parent.rough.copy()
        parent.rough[parent.split] |= child.rough.reshape(-1, children).any(axis=1)
        finer = child.integrals.reshape(-1, children).sum(axis=1)
        parent.integrals[parent.split] = finer
        parent.magnitudes[parent.split] = child.magnitudes.reshape(-1, children).sum(axis=1)
        parent.errors[parent.split] = child.errors.reshape(-1, children).sum(axis=1)
    leaves, reached = [], np.ones(1, dtype=bool)
    for level in levels:
        leaf = reached & ~level.rough
        leaves.append((level.low[leaf], level.high[leaf], level.integrals[leaf], level.magnitudes[leaf]))
        reached = np.repeat((reached & level.rough)[level.split], children)
    low, high, integrals, magnitudes = map(np.concatenate, zip(*leaves, strict=True))
    return Survey(low, high, integrals, magnitudes, float(levels[0].errors[0] + unfinished), float(spikes))


def has_sign(field: Field, bounds: np.ndarray, sign: int, inside: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Whether the formula is shown never to have the opposite of `sign` in the box. False if in doubt."""
    low, high = bounds.T[:1].astype(float), bounds.T[1:].astype(float)
    for _ in range(_MAX_HALVINGS):
        doubtful = sign * field.bounds(low, high)[0 if sign > 0 else 1] < 0
        if not doubtful.any():
            return True
        low, high = low[doubtful], high[doubtful]
        centres = (low + high) / 2
        if len(low) > 20_000 or (sign * field.unchecked(centres[inside(centres)]) < 0).any():
            break
        low, high = halve(low, high)
    return False

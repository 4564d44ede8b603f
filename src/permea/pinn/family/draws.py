"""Members to train on and to check: spread over the ranges, and crowded where errors tend to be largest."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import product

import numpy as np

from permea.errors import InputError
from permea.problem.family import ProblemFamily

_MAX_CORNERS = 32
_AT_AN_END = 0.08  # the share of a parameter's values that lie at each end of its range
_WIDE = 4  # a range whose ends differ by this factor is also drawn from by its logarithm


def corners(ranges: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """In random order; only some, if there are many."""
    if 2 ** len(ranges) <= _MAX_CORNERS:
        return random.permutation(np.array(list(product(*ranges))))
    return np.where(random.random((_MAX_CORNERS, len(ranges))) < 0.5, *ranges.T)


def draws(ranges: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """An endless Halton sequence, bent towards the ends. It yields no corner, as those come apart."""
    from scipy.stats.qmc import Halton

    low, high = ranges.T
    wide = (np.sign(low) == np.sign(high)) & (abs(ranges).max(axis=1) > _WIDE * abs(ranges).min(axis=1))
    growth = np.divide(high, low, out=np.ones(len(low)), where=wide)
    sequence = Halton(len(ranges), seed=random)
    while True:
        for even in sequence.random(64):
            unit = np.clip((even - _AT_AN_END) / (1 - 2 * _AT_AN_END), 0, 1)
            if (unit % 1).any():
                unit = (unit + np.sin(np.pi / 2 * unit) ** 2) / 2
                by_logarithm = wide & (random.random(len(low)) < 0.5)
                yield np.where(by_logarithm, low * growth**unit, low + unit * (high - low)).clip(low, high)


def teach(
    learn: Callable[[np.ndarray], bool],
    first: Iterable[np.ndarray],
    others: Iterator[np.ndarray],
    patience: int,
    deadline: float,
) -> None:
    """Show `first`, then `others` until `patience` in a row teach nothing. One is shown even if late."""
    for values in first:
        learn(values)
        if time.monotonic() > deadline:
            return
    idle = 0
    while idle < patience and time.monotonic() <= deadline:
        idle = 0 if learn(next(others)) else idle + 1


@contextmanager
def blaming(family: ProblemFamily, values: np.ndarray) -> Iterator[None]:
    """Name the member in any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}, for {family.shown(values)}") from None

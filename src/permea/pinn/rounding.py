"""Measures the error of polygons in place of circles by a solve with twice the sides, and adds sides."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from permea.pinn.referee import FLOW_GAP, Referee

_MAX_DOUBLINGS = 5
_MAX_CELLS = 60_000  # past this, a mesh with twice the sides would not fit


class Rounded(NamedTuple):
    referee: Referee
    error: float = 0.0  # of its pressure, beside a rounder solve's
    flow_error: float = 0.0


def rounded(referee: Referee, start: Callable[[int], Referee], gap: float, deadline: float) -> Rounded:
    """`start` gives a referee whose circles' sides are doubled so many times; `referee` is sharpened."""
    result = Rounded(referee)
    for doublings in range(1, _MAX_DOUBLINGS + 1):
        own = referee.bracket
        if referee.own_error > 2 * gap or len(own.sampled.mesh) > _MAX_CELLS or time.monotonic() > deadline:
            break
        judge = start(doublings)
        judge.sharpen(np.clip(2 * own.gap, gap / 20, gap), max(2 * own.energy_gap, FLOW_GAP / 10))
        excess = judge.distance_to(own.pressure()) ** 2 - judge.own_error**2
        change = abs(judge.bracket.energy - own.energy) / (own.energy or 1.0)
        result = Rounded(referee, max(excess, 0) ** 0.5, change - judge.flow_error)
        if result.error <= gap and result.flow_error <= FLOW_GAP:
            break
        (referee := judge).sharpen(gap, FLOW_GAP)
    return result

"""Unknown angles of K, which come round again after half a turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from permea.kernels.flow.law import Numbers
from permea.kernels.flow.steady import Steady
from permea.kernels.model import UNBOUNDED, Constant

_HALF_TURNS = (np.pi, 180.0)
_TYPED = 0.998  # of a half turn: a range such as [-1.57, 1.57] is meant to hold every direction


@dataclass(frozen=True)
class Angle:
    constant: Constant
    period: float

    @property
    def unfenced(self) -> Constant:
        """To fit: without ends to trap the search, and with a guess whose size suits its steps."""
        guess = (self.constant.guess - self.period / 2) % self.period + self.period / 2
        return replace(self.constant, guess=guess, range=UNBOUNDED)

    def wrapped(self, value: float) -> float:
        """The same direction within the range, and otherwise nearest the guess."""
        (low, high), half = self.constant.range, self.period / 2
        middle = min(max(self.constant.guess, low + half), high - half)
        return float(np.clip((value - middle + half) % self.period + middle - half, low, high))


def free_angles(steady: Steady) -> Iterator[Angle]:
    """The constants that are angles, in radians or degrees, and may take any direction."""
    study = steady.study
    # Off the guesses, where K may be isotropic and so the same at any angle.
    numbers = {**study.runs[0], **{x.name: _beside_guess(x, i) for i, x in enumerate(study.constants)}}
    for constant in (x for x in study.constants if x.name in study.angle_names):
        period = next((x for x in _HALF_TURNS if _repeats(steady, numbers, constant.name, x)), np.inf)
        if period < np.inf and np.ptp(constant.range) >= _TYPED * period:
            yield Angle(constant, period)


def _beside_guess(constant: Constant, index: int) -> float:
    step = 1e-3 * np.sqrt(2 + index) * (abs(constant.guess) or 1.0)
    return constant.guess + (step if constant.guess + step < constant.range[1] else -step)


def _repeats(steady: Steady, numbers: Numbers, name: str, period: float) -> bool:
    here, turned = (steady.tensors({**numbers, name: numbers[name] + x}) for x in (0, period))
    return bool((1e-11 * here[:, 0, 0] >= abs(turned - here).T).all())

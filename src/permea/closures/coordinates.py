"""The coordinates in which numbers are fitted: logarithms if they are positive, else units of their size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from permea.kernels.model import Constant

_DECADES = 12  # how far a logarithm may stray from its guess
_NUDGE = 1e-6


class Coordinates:
    """Maps named numbers to a vector whose entries all change by about 1 when the numbers change a lot."""

    def __init__(self, unknowns: Iterable[Constant]) -> None:
        self.unknowns = tuple(unknowns)
        self.names = [unknown.name for unknown in self.unknowns]
        guess = np.array([unknown.guess for unknown in self.unknowns], dtype=float)
        spread = np.array([unknown.spread or 0.0 for unknown in self.unknowns])
        self._low, self._high = np.array([x.range for x in self.unknowns], dtype=float).reshape(-1, 2).T
        self.weights = spread > 0  # those of a field, which have a prior
        self.logarithmic = (guess > 0) & (self._low >= 0) & ~self.weights
        width = np.where(np.isfinite(self._high - self._low), (self._high - self._low) / 4, np.inf)
        size = np.where(guess == 0, np.where(np.isfinite(width), width, 1.0), np.minimum(abs(guess), width))
        self._unit = np.select([self.weights, self.logarithmic], [spread, guess], size)
        self.guess = self._vector(guess)
        reach = np.where(self.logarithmic, _DECADES * np.log(10), np.inf)
        self.lower, self.upper = (
            np.maximum(self._vector(self._low), -reach),
            np.minimum(self._vector(self._high), reach),
        )

    def __len__(self) -> int:
        return len(self.names)

    def vector(self, numbers: Mapping[str, float]) -> np.ndarray:
        """The coordinates of `numbers`; those that are missing are at their guesses."""
        values = np.array([numbers.get(x.name, x.guess) for x in self.unknowns], dtype=float)
        return np.clip(self._vector(values), self.lower, self.upper)

    def numbers(self, vector: np.ndarray) -> dict[str, float]:
        values = self._unit * np.where(self.logarithmic, np.exp(vector * self.logarithmic), vector)
        return dict(zip(self.names, np.clip(values, self._low, self._high).tolist(), strict=True))

    def slopes(self, vector: np.ndarray) -> np.ndarray:
        """The derivative of each number with respect to its coordinate."""
        return self._unit * np.exp(vector * self.logarithmic)

    def strides(self, vector: np.ndarray) -> np.ndarray:
        """A change in each coordinate that alters its number out of recognition."""
        return 2.0 * np.where(self.logarithmic, 1.0, np.maximum(np.abs(vector), 1.0))

    def nudged(self, vector: np.ndarray, index: int) -> tuple[dict[str, float], dict[str, float], float]:
        """The numbers just below and above along one coordinate, within range, and the distance between."""
        below, above, nudge = vector.copy(), vector.copy(), _NUDGE * max(abs(vector[index]), 1.0)
        below[index] = max(vector[index] - nudge, self.lower[index])
        above[index] = min(vector[index] + nudge, self.upper[index])
        return self.numbers(below), self.numbers(above), above[index] - below[index]

    def scattered(self, vector: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A guess up to ten times off; anywhere in a range that is narrower than that."""
        reach = np.where(self.logarithmic, np.log(10), 1.5 * self.strides(vector)) * ~self.weights
        return random.uniform(np.maximum(vector - reach, self.lower), np.minimum(vector + reach, self.upper))

    def _vector(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.where(self.logarithmic, np.log(values / self._unit), values / self._unit)

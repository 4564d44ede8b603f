"""What every network offers, however it is built and trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np


class Network(Protocol):
    kind: ClassVar[str]  # names the class in a saved result

    def pressure(self, points: np.ndarray) -> np.ndarray:
        """The raw output at `points` (n, dimension), in the problem's own units."""

    def describe(self) -> str:
        """The architecture and size, as a short phrase."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `from_arrays` needs, as arrays of numbers or text."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self: ...


@dataclass(frozen=True, eq=False)
class Trained:
    network: Network
    history: np.ndarray  # the loss after each step
    finished: bool  # false after a breakdown, or at the time limit
    notes: tuple[str, ...] = ()


class Checkpoint(Protocol):
    """Where one particular training keeps its state, so that it can resume."""

    def load(self) -> dict[str, np.ndarray] | None: ...

    def save(self, state: Mapping[str, np.ndarray]) -> None: ...

"""A trained layer of Gaussian units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from permea.pinn.gaussian.units import Units
from permea.precision import in_chunks

_CACHED_VALUES = 30_000  # units times points in one block of work


@dataclass(frozen=True, eq=False)
class GaussianNetwork:
    """The pressure is a weighted sum of the units, of 1 and of each coordinate of `(x - origin) / length`."""

    kind: ClassVar[str] = "gaussian"

    units: Units
    weights: np.ndarray
    origin: np.ndarray
    length: float
    datum: float

    def pressure(self, points: np.ndarray) -> np.ndarray:
        of_units, (level,), slope = np.split(self.weights, [len(self.units), len(self.units) + 1])

        def evaluate(points: np.ndarray) -> np.ndarray:
            scaled = (points - self.origin) / self.length
            return np.asarray(of_units @ self.units.values(scaled) + scaled @ slope)

        return self.datum + level + in_chunks(evaluate, points, rows=_CACHED_VALUES // (len(of_units) + 8))

    def describe(self) -> str:
        count = len(self.units)
        return f"{count} Gaussian units, {count * self.units.freedoms + len(self.weights)} weights"

    def arrays(self) -> dict[str, np.ndarray]:
        frame = {"origin": self.origin, "length": np.array(self.length), "datum": np.array(self.datum)}
        return {"centres": self.units.centres, "shapes": self.units.shapes, "weights": self.weights, **frame}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        units = Units(arrays["centres"], arrays["shapes"])
        return cls(
            units, arrays["weights"], arrays["origin"], float(arrays["length"]), float(arrays["datum"])
        )

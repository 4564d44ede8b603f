"""The feature mesh as a network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from permea.pinn.elements.piecewise import Piecewise


@dataclass(frozen=True, eq=False)
class FeatureMesh:
    """A linear layer over local polynomial features: the continuous finite-element space of its mesh."""

    kind: ClassVar[str] = "features"

    field: Piecewise

    def pressure(self, points: np.ndarray) -> np.ndarray:
        return self.field(points)[:, 0]

    def describe(self) -> str:
        return (
            f"a feature mesh (finite elements) of {len(self.field.mesh):,} cells, degree {self.field.degree}"
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return self.field.arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(Piecewise.from_arrays(arrays))

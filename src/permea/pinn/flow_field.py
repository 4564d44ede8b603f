"""What a network solve keeps: a pressure within its bounds, and a conservative flux."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from permea.grids.grid import OUTSIDE
from permea.grids.locate import locate
from permea.pinn.elements.features import FeatureMesh
from permea.pinn.elements.piecewise import Piecewise
from permea.pinn.network import Network


@dataclass(frozen=True, eq=False)
class FlowField:
    """Every call takes points (n, dimension), and gives NaN outside the domain."""

    network: Network
    limits: tuple[float, float]  # of the pressure; infinite where there is no bound
    flux: Piecewise
    history: np.ndarray  # the loss after each step

    def locate(self, points: np.ndarray) -> np.ndarray:
        return locate(self.flux.mesh.grid, points)

    def raw_pressure(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        if isinstance(self.network, FeatureMesh):  # on the flux's mesh, so the points are already located
            return self.network.field.in_cells(cells, points)[:, 0]
        return np.where(cells == OUTSIDE, np.nan, self.network.pressure(points))

    def pressure(self, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return self.raw_pressure(points, cells).clip(*self.limits)

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"network": self.network.arrays(), "flux": self.flux.arrays()}
        own = {"kind": np.array(self.network.kind), "limits": np.array(self.limits), "history": self.history}
        return own | {f"{part}.{name}": a for part, arrays in parts.items() for name, a in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        def part(prefix: str) -> dict[str, np.ndarray]:
            return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

        network = _network_class(str(arrays["kind"])).from_arrays(part("network."))
        low, high = arrays["limits"].tolist()
        return cls(network, (low, high), Piecewise.from_arrays(part("flux.")), arrays["history"])


def _network_class(kind: str) -> type[Network]:
    """Imported only when a saved result needs it."""
    if kind == "perceptron":
        from permea.pinn.recipes.perceptron import Perceptron

        return Perceptron
    if kind == "gaussian":
        from permea.pinn.gaussian.network import GaussianNetwork

        return GaussianNetwork
    return {FeatureMesh.kind: FeatureMesh}[kind]

"""What every scheme produces: fluxes that are linear in the pressures, and the balances they must meet."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class FluxOperator:
    """`flux = matrix @ pressure + bias`, to be solved for `divergence @ flux = supply`.

    The first pressures are the cells' and the first fluxes the faces'; a scheme may add more of both.
    The adjoint of a solve is a solve with the transpose of `system()`.
    """

    matrix: sparse.csr_array
    bias: np.ndarray
    divergence: sparse.csr_array
    supply: np.ndarray
    # A two-point `matrix` close to this one, for multigrid to work on; None if this one is two-point.
    two_point: sparse.csr_array | None = None

    def flux(self, pressure: np.ndarray) -> np.ndarray:
        return self.matrix @ pressure + self.bias

    def system(self) -> sparse.csr_array:
        return self.divergence @ self.matrix

    def mixed(self, weights: sparse.csr_array) -> Self:
        """The operator whose fluxes are these combinations of this two-point operator's."""
        return replace(self, matrix=weights @ self.matrix, bias=weights @ self.bias, two_point=self.matrix)


@dataclass(frozen=True, eq=False)
class Flow:
    """The pressures and fluxes that solve an operator."""

    pressure: np.ndarray
    flux: np.ndarray
    converged: bool
    notes: tuple[str, ...] = ()

"""Linear solves: small systems are factorised, large ones iterated, both until the fluxes balance."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from permea.fv.blocks import diagonal
from permea.fv.dissection import dissection_order
from permea.fv.flux_operator import Flow, FluxOperator
from permea.fv.inverses import (
    Inverse,
    aggregation,
    chequered,
    condense,
    factorise,
    is_symmetric,
    iterate,
    multigrid,
)
from permea.fv.multifrontal import Cholesky
from permea.grids.grid import Grid

BALANCE_TOLERANCE = 1e-10  # promised, relative to the total flow
_BALANCE_AIM = 1e-13
_MAX_REFINEMENTS = 12
_GAINS = (1e-10, 0.1)  # the most and the least that is asked of one iterative solve
# The most cells that are factorised, by dimension. Multigrid is at its best on TPFA; on other systems strong
# oblique anisotropy slows it, so they are factorised for as long as that is affordable.
_DIRECT_TPFA = {2: 20_000, 3: 4_000}
_DIRECT_OTHER = {2: 1_100_000, 3: 10_000}
_DIRECT_LAST_RESORT = {2: 2_000_000, 3: 60_000}
_ROUGH = 100  # a contrast that slows multigrid, so that on 2D Cartesian grids TPFA is factorised too
_WIDE = 400  # cells across, beyond which our Cholesky is quicker than SuperLU


def total_flow(grid: Grid, sources: np.ndarray, flux: np.ndarray) -> float:
    """What enters the grid, which is also what leaves it."""
    return float(abs(sources).sum() + abs(flux[grid.boundary_faces]).sum()) / 2


@dataclass(frozen=True, eq=False)
class Solver:
    """Solves flux operators on one grid."""

    grid: Grid
    anchors: np.ndarray  # one cell of each group whose pressure level no boundary fixes
    oblique: bool = False  # see `is_oblique`

    def solve(self, operator: FluxOperator) -> Flow:
        flow = self.refine(operator, self.inverse(operator))
        if self.oblique and not flow.converged:
            return replace(self, oblique=False).solve(operator)
        if flow.converged or self.grid.cell_count > _DIRECT_LAST_RESORT[self.grid.dimension]:
            return flow
        return self.refine(operator, self._factorise(self._anchored(operator.system())))

    def inverse(self, operator: FluxOperator) -> Inverse:
        system, shape = self._anchored(operator.system()), self._shape
        cells, dimension, symmetric = self.grid.cell_count, self.grid.dimension, is_symmetric(system)
        strengths = system.diagonal()[:cells]
        mild = bool(shape) and strengths.max() <= _ROUGH * strengths.min()
        suits_multigrid = symmetric and operator.two_point is None and (mild or len(shape) != 2)
        if cells <= (_DIRECT_TPFA if suits_multigrid else _DIRECT_OTHER)[dimension]:
            if symmetric and min(shape, default=0) > _WIDE:
                with suppress(np.linalg.LinAlgError):  # not positive definite
                    return Cholesky(system, shape)
            return self._factorise(system)
        cycle = partial(multigrid, dimension=dimension, mild=mild)
        if operator.two_point is None:
            alternate = sum(np.indices(shape, sparse=True)) % 2 == 0
            dropped = np.ravel(alternate) if shape else chequered(system)
            return condense(system, dropped, lambda reduced: iterate(reduced, cycle(reduced)))
        if self.oblique:
            if system.shape[0] == cells:
                return iterate(system, aggregation(system))
            return condense(
                system, np.arange(system.shape[0]) < cells, lambda faces: iterate(faces, aggregation(faces))
            )
        nearby = self._anchored(operator.divergence @ operator.two_point)
        return iterate(system, condense(nearby, np.arange(system.shape[0]) >= cells, cycle))

    def _factorise(self, system: sparse.csr_array) -> Inverse:
        return factorise(system, dissection_order(system, self._shape) if self._shape else None)

    @property
    def _shape(self) -> tuple[int, ...]:
        """Empty unless the grid is Cartesian."""
        return tuple(len(axis) - 1 for axis in self.grid.axes or ())

    def _anchored(self, system: sparse.csr_array) -> sparse.csr_array:
        """Tie the anchors to zero pressure. Their groups are in balance, so the ties carry no flow."""
        if not len(self.anchors):
            return system
        ties, own = np.zeros(system.shape[0]), system.diagonal()[self.anchors]
        ties[self.anchors] = np.where(own > 0, own, abs(system.diagonal()).max() or 1.0)
        return system + diagonal(ties)

    def refine(self, operator: FluxOperator, inverse: Inverse) -> Flow:
        """Add corrections to the fluxes as well as to the pressures.

        Fluxes recomputed from rounded pressures would lose as many digits as the permeability's contrast has.
        """
        cells, faces = slice(self.grid.cell_count), slice(self.grid.face_count)
        pressure, flux, previous = np.zeros(len(operator.supply)), operator.bias, np.inf
        for count in range(_MAX_REFINEMENTS + 1):
            residual = operator.supply - operator.divergence @ flux
            imbalance = max(abs(residual).max(), abs(residual.sum()))
            error = imbalance / (total_flow(self.grid, operator.supply[cells], flux) or imbalance or 1.0)
            # The first step is always taken: rock that carries next to no flow needs its pressures too.
            done = error <= (_BALANCE_AIM if count else 0)
            if done or imbalance > previous / 2 or count == _MAX_REFINEMENTS:
                break
            step = inverse(residual, float(np.clip(0.3 * _BALANCE_AIM / error, *_GAINS)))
            if not np.isfinite(step).all():
                break
            pressure, flux = pressure + step, flux + operator.matrix @ step
            previous = imbalance if count else np.inf  # a first step may well move an imbalance elsewhere
        return Flow(pressure[cells], flux[faces], converged=bool(error <= BALANCE_TOLERANCE))

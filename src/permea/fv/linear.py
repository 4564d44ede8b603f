"""Linear solves: sparse LU for small systems, multigrid for large, both refined until the fluxes balance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from permea.fv.blocks import diagonal
from permea.fv.flux_operator import Flow, FluxOperator
from permea.grids.grid import Grid

Inverse = Callable[[np.ndarray], np.ndarray]

BALANCE_TOLERANCE = 1e-10  # promised, relative to the total flow
_BALANCE_AIM = 1e-13
_MAX_REFINEMENTS = 12
_KRYLOV_TOLERANCE = 1e-7  # of each refinement
_MAX_KRYLOV_STEPS = 1000
# The most cells that are factorised, by dimension. Multigrid is slow on a wide stencil with strong oblique
# anisotropy, so such systems are factorised for as long as that is affordable.
_DIRECT_TWO_POINT = {2: 100_000, 3: 8_000}
_DIRECT_WIDE = {2: 1_100_000, 3: 5_000}
_DIRECT_LAST_RESORT = {2: 2_000_000, 3: 60_000}


def total_flow(grid: Grid, sources: np.ndarray, flux: np.ndarray) -> float:
    """What enters the grid, which is also what leaves it."""
    return float(abs(sources).sum() + abs(flux[grid.boundary_faces]).sum()) / 2


@dataclass(frozen=True, eq=False)
class Solver:
    """Solves flux operators on one grid."""

    grid: Grid
    anchors: np.ndarray  # one cell of each group whose pressure level no boundary fixes

    def solve(self, operator: FluxOperator) -> Flow:
        flow = self.refine(operator, self.inverse(operator))
        affordable = self.grid.cell_count <= _DIRECT_LAST_RESORT[self.grid.dimension]
        if not flow.converged and affordable and not self._is_small(operator):
            return self.refine(operator, _factorise(self._anchored(operator.system())))
        return flow

    def inverse(self, operator: FluxOperator) -> Inverse:
        """Maps imbalances to the pressures that remove them, to several digits at least."""
        system = self._anchored(operator.system())
        if self._is_small(operator):
            return _factorise(system)
        if operator.two_point is None:
            return _krylov(system, _multigrid(system))
        nearby = self._anchored(operator.divergence @ operator.two_point)
        return _krylov(system, _cell_multigrid(nearby, self.grid.cell_count))

    def _is_small(self, operator: FluxOperator) -> bool:
        limits = _DIRECT_TWO_POINT if operator.two_point is None else _DIRECT_WIDE
        return self.grid.cell_count <= limits[self.grid.dimension]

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
        pressure, flux = np.zeros(len(operator.supply)), operator.bias
        residual, error = operator.supply - operator.divergence @ flux, np.inf
        if not residual.any():
            return Flow(pressure[cells], flux[faces], converged=True)
        for _ in range(_MAX_REFINEMENTS):
            step = inverse(residual)
            if not np.isfinite(step).all():
                break
            pressure, flux = pressure + step, flux + operator.matrix @ step
            residual = operator.supply - operator.divergence @ flux
            flow = total_flow(self.grid, operator.supply[cells], flux)
            previous, error = error, max(abs(residual).max(), abs(residual.sum())) / (flow or np.inf)
            if error <= _BALANCE_AIM or (error > previous / 2 and error < 1e-3):
                break
        return Flow(pressure[cells], flux[faces], converged=bool(error <= BALANCE_TOLERANCE))


def _factorise(system: sparse.csr_array) -> Inverse:
    try:
        factors = linalg.splu(
            system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3, options={"SymmetricMode": True}
        )
    except RuntimeError:  # singular
        return lambda residual: np.full_like(residual, np.nan)
    return factors.solve


def _multigrid(system: sparse.csr_array) -> Inverse:
    """One V-cycle of classical algebraic multigrid."""
    import pyamg

    matrix = sparse.csr_array((system.data, system.indices.astype(np.int32), system.indptr.astype(np.int32)))
    return pyamg.ruge_stuben_solver(
        matrix,
        CF=("RS", {"second_pass": True}),
        presmoother=("gauss_seidel", {"sweep": "forward"}),
        postsmoother=("gauss_seidel", {"sweep": "backward"}),
        max_coarse=500,
        coarse_solver="splu",
    ).aspreconditioner()


def _cell_multigrid(system: sparse.csr_array, cells: int) -> Inverse:
    """Multigrid on a two-point system, after eliminating any face pressures, which touch only cells."""
    to_cells, to_faces, own = system[:cells, cells:], system[cells:, :cells], system.diagonal()[cells:]
    cycle = _multigrid(system[:cells, :cells] - to_cells @ diagonal(1 / own) @ to_faces)

    def apply(residual: np.ndarray) -> np.ndarray:
        pressure = cycle(residual[:cells] - to_cells @ (residual[cells:] / own))
        return np.concatenate([pressure, (residual[cells:] - to_faces @ pressure) / own])

    return apply


def _krylov(system: sparse.csr_array, preconditioner: Inverse) -> Inverse:
    probe = np.random.default_rng(0).random(system.shape[0])
    symmetric = (abs(system @ probe - probe @ system) <= 1e-9 * abs(system.diagonal())).all()
    iterate = linalg.cg if symmetric else linalg.bicgstab
    cycle = linalg.LinearOperator(system.shape, preconditioner, dtype=float)

    def solve(residual: np.ndarray) -> np.ndarray:
        size = abs(residual).max() or 1.0  # SciPy's tests for a breakdown are absolute
        with np.errstate(all="ignore"):
            return (
                size
                * iterate(
                    system, residual / size, rtol=_KRYLOV_TOLERANCE, maxiter=_MAX_KRYLOV_STEPS, M=cycle
                )[0]
            )

    return solve

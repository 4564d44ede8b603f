"""Ways to solve a sparse system: an LU factorisation, or a Krylov method preconditioned by multigrid."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from permea.fv.blocks import diagonal

Preconditioner = Callable[[np.ndarray], np.ndarray]

_MAX_KRYLOV_STEPS = 500


class Inverse(Protocol):
    """Maps imbalances to the pressures that remove all but this share of them; NaN on a breakdown."""

    def __call__(self, residual: np.ndarray, tolerance: float = ...) -> np.ndarray: ...


def is_symmetric(system: sparse.csr_array) -> bool:
    probe = np.random.default_rng(0).random(system.shape[0])
    return bool((abs(system @ probe - probe @ system) <= 1e-9 * abs(system.diagonal())).all())


def factorise(system: sparse.csr_array, order: np.ndarray | None = None) -> Inverse:
    """Eliminate the unknowns in the given order, or else by minimum degree."""
    forth = back = np.arange(system.shape[0], dtype=np.int32)
    if order is not None:
        forth, back = order, np.empty_like(back)
        back[order] = np.arange(len(order))
        system = system[order]
        system.indices = back[system.indices].astype(system.indptr.dtype, copy=False)
    try:
        # Narrow panels and no padding of supernodes suit grids: SuperLU takes half its default time.
        factors = linalg.splu(
            system.tocsc(),
            "MMD_AT_PLUS_A" if order is None else "NATURAL",
            diag_pivot_thresh=1e-3,
            relax=1,
            panel_size=4,
            options={"SymmetricMode": True},
        )
    except RuntimeError:  # singular
        return lambda residual, tolerance=0.0: np.full_like(residual, np.nan)
    return lambda residual, tolerance=0.0: factors.solve(residual[forth])[back]


def iterate(system: sparse.csr_array, preconditioner: Preconditioner) -> Inverse:
    """Conjugate gradients, or BiCGSTAB if the system is not symmetric."""
    method = linalg.cg if is_symmetric(system) else linalg.bicgstab
    cycle = linalg.LinearOperator(system.shape, preconditioner, dtype=float)

    def solve(residual: np.ndarray, tolerance: float = 1e-7) -> np.ndarray:
        size = abs(residual).max() or 1.0  # SciPy's tests for a breakdown are absolute
        with np.errstate(all="ignore"):
            return (
                size * method(system, residual / size, rtol=tolerance, maxiter=_MAX_KRYLOV_STEPS, M=cycle)[0]
            )

    return solve


def condense(
    system: sparse.csr_array, dropped: np.ndarray, invert: Callable[[sparse.csr_array], Inverse]
) -> Inverse:
    """Eliminate the `dropped` unknowns, no two of which are coupled, and `invert` what remains."""
    kept, dropped = np.flatnonzero(~dropped), np.flatnonzero(dropped)
    rows, own = system[kept], system.diagonal()[dropped]
    to_kept, to_dropped = rows[:, dropped] @ diagonal(1 / own), system[dropped][:, kept]
    inverse = invert(rows[:, kept] - to_kept @ to_dropped)

    def solve(residual: np.ndarray, tolerance: float = 1e-7) -> np.ndarray:
        pressure, local = np.empty_like(residual), residual[dropped]
        pressure[kept] = remaining = inverse(residual[kept] - to_kept @ local, tolerance)
        pressure[dropped] = (local - to_dropped @ remaining) / own
        return pressure

    return solve


def chequered(system: sparse.csr_array) -> np.ndarray:
    """Unknowns of which no two are coupled: on a Cartesian grid, every other cell."""
    from pyamg.graph import maximal_independent_set

    return maximal_independent_set(_indexed_for_pyamg(abs(system) + abs(system.T))) > 0


def multigrid(system: sparse.csr_array, dimension: int, mild: bool) -> Inverse:
    """One V-cycle of classical algebraic multigrid, for a two-point system. It ignores the tolerance.

    If the system's contrasts are `mild`, sparser coarse levels suffice, and take half the time in 3D.
    """
    from pyamg import ruge_stuben_solver

    hierarchy = ruge_stuben_solver(
        _indexed_for_pyamg(system),
        strength=("classical", {"theta": 0.25 if mild or dimension == 2 else 0.5, "norm": "min"}),
        CF=("RS", {"second_pass": not mild}),  # without it, rough permeability takes five times the steps
        max_coarse=500,
    )
    return _v_cycle(hierarchy.levels)


def aggregation(system: sparse.csr_array) -> Inverse:
    """One V-cycle of smoothed aggregation along the strongest couplings, whatever their direction."""
    from pyamg import smoothed_aggregation_solver

    hierarchy = smoothed_aggregation_solver(
        _indexed_for_pyamg(system),
        strength=("classical", {"theta": 0.8, "norm": "min"}),
        smooth=("jacobi", {"weighting": "local", "filter_entries": True}),
        improve_candidates=None,
        max_coarse=500,
    )
    for level in hierarchy.levels:  # PyAMG leaves these in 1x1 blocks, which are slower
        vars(level).update(
            {name: part.tocsr() for name, part in vars(level).items() if sparse.issparse(part)}
        )
    return _v_cycle(hierarchy.levels)


def _v_cycle(levels: Sequence[Any]) -> Inverse:
    from pyamg.relaxation.relaxation import gauss_seidel

    coarsest = factorise(levels[-1].A)

    # PyAMG's own cycle also measures the residual before and after, which adds a quarter to its time.
    def cycle(residual: np.ndarray, tolerance: float = 0.0, depth: int = 0) -> np.ndarray:
        if depth == len(levels) - 1:
            return coarsest(residual)
        level, pressure = levels[depth], np.zeros_like(residual)
        gauss_seidel(level.A, pressure, residual, sweep="forward")
        pressure += level.P @ cycle(level.R @ (residual - level.A @ pressure), depth=depth + 1)
        gauss_seidel(level.A, pressure, residual, sweep="backward")
        return pressure

    return cycle


def _indexed_for_pyamg(matrix: sparse.csr_array) -> sparse.csr_array:
    indices, starts = (part.astype(np.int32, copy=False) for part in (matrix.indices, matrix.indptr))
    return sparse.csr_array((matrix.data, indices, starts), shape=matrix.shape)

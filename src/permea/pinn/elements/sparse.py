"""Assembles cell matrices and solves the system: directly in 2D, in 3D by CG unless thin cells stall it."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from permea.grids.grid import sum_by
from permea.pinn.elements.mesh import Mesh

_DIRECT_UNKNOWNS_3D, _MAX_DIRECT_UNKNOWNS_3D = 6_000, 120_000
_CG_TOLERANCE = 1e-11
_USUAL_CG_STEPS, _MAX_CG_STEPS = 700, 3_000


def solve_assembled(
    mesh: Mesh,
    matrices: np.ndarray,
    loads: np.ndarray,
    unknowns: np.ndarray,
    given: np.ndarray,
    hats: np.ndarray,
    block: int = 1,
) -> np.ndarray:
    """The values (cells, n) that minimise the sum of the cells' quadratic forms.

    `unknowns` numbers each cell's n values, and `given` is NaN for the free ones. `hats` (n, corners)
    writes a cell's linear functions in them. Each run of `block` unknowns is preconditioned as one.
    """
    free, values = np.isnan(given), np.nan_to_num(given)
    loads = loads - (matrices @ values[unknowns][:, :, None])[:, :, 0]
    right_side = np.bincount(unknowns.ravel(), loads.ravel(), len(given)) * free
    if free.all():  # fixed only up to a constant: add a spring to zero, which balanced loads leave slack
        cell, place = divmod(int((np.einsum("cii->ci", matrices) * hats.sum(axis=1)).argmax()), len(hats))
        matrices = matrices.copy()
        matrices[cell, place, place] *= 2
    if mesh.dimension == 3 and free.sum() > _DIRECT_UNKNOWNS_3D:
        too_large = free.sum() > _MAX_DIRECT_UNKNOWNS_3D
        steps = _MAX_CG_STEPS if too_large else _USUAL_CG_STEPS
        found, unfinished = _iterate(mesh, matrices, right_side, unknowns, free, hats, block, steps)
        # A solve that stops short shows in the gap and the mass balance, which are measured afterwards.
        if too_large or not unfinished:
            return np.asarray((values + found)[unknowns])
    values[free] = _factorised(_assembled(matrices, unknowns)[free][:, free])(right_side[free])
    return np.asarray(values[unknowns])


def _assembled(matrices: np.ndarray, unknowns: np.ndarray) -> sparse.csr_array:
    numbers = unknowns.astype(np.int32)
    rows, columns = numbers.repeat(numbers.shape[1], axis=1), np.tile(numbers, numbers.shape[1])
    return sparse.csr_array((matrices.ravel(), (rows.ravel(), columns.ravel())))


def _factorised(matrix: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    return linalg.splu(matrix.T.tocsc(), relax=1, **options).solve


def _iterate(
    mesh: Mesh,
    matrices: np.ndarray,
    right_side: np.ndarray,
    unknowns: np.ndarray,
    free: np.ndarray,
    hats: np.ndarray,
    block: int,
    steps: int,
) -> tuple[np.ndarray, int]:
    """Conjugate gradients on the unassembled matrices, with SciPy's status. Fixed unknowns stay at zero."""

    def multiply(values: np.ndarray) -> np.ndarray:
        products = matrices @ values.take(unknowns)[:, :, None]
        return np.asarray(np.bincount(unknowns.ravel(), products.ravel(), len(free)) * free)

    smoother, coarse = (
        _block_inverses(matrices, unknowns, block),
        _linear_functions(mesh, unknowns, hats, free),
    )
    local_hats = hats * free[unknowns][:, :, None]
    coarse_matrix, restriction = (
        _assembled(local_hats.mT @ matrices @ local_hats, mesh.cells),
        coarse.T.tocsr(),
    )
    diagonal = coarse_matrix.diagonal()
    coarse_solve = _factorised(
        coarse_matrix + sparse.diags_array(np.where(diagonal > 0, 1e-12 * diagonal, 1))
    )
    system, preconditioner = (
        linalg.LinearOperator((len(free),) * 2, apply, dtype=float)
        for apply in (multiply, lambda r: smoother @ r + coarse @ coarse_solve(restriction @ r))
    )
    found, status = linalg.cg(system, right_side, rtol=_CG_TOLERANCE, maxiter=steps, M=preconditioner)
    return found, status


def _block_inverses(matrices: np.ndarray, unknowns: np.ndarray, block: int) -> sparse.bsr_array:
    runs = unknowns[:, ::block] // block
    own = np.einsum("caiaj->caij", matrices.reshape(len(runs), -1, block, runs.shape[1], block))
    blocks = sum_by(runs.ravel(), own.reshape(runs.size, -1), runs.max() + 1).reshape(-1, block, block)
    return sparse.bsr_array((np.linalg.inv(blocks), np.arange(len(blocks)), np.arange(len(blocks) + 1)))


def _linear_functions(
    mesh: Mesh, unknowns: np.ndarray, hats: np.ndarray, free: np.ndarray
) -> sparse.csr_array:
    cells, places = np.divmod(np.unique(unknowns, return_index=True)[1], unknowns.shape[1])
    entries, starts = hats[places].round(14) * free[:, None], np.arange(len(cells) + 1) * hats.shape[1]
    functions = sparse.csr_array(
        (entries.ravel(), mesh.cells[cells].ravel(), starts), (len(free), len(mesh.nodes))
    )
    functions.eliminate_zeros()
    return functions

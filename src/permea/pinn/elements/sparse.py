"""Assembles cell matrices and solves the system: directly in 2D, by two-level CG in 3D."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from permea.pinn.elements.mesh import Mesh

_DIRECT_UNKNOWNS_3D = 6_000
_CG_TOLERANCE = 1e-11
_MAX_CG_STEPS = 3_000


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
    free = np.isnan(given)
    floating = free.all()  # the solution is then fixed only up to a constant
    values = np.nan_to_num(given)
    loads = loads - np.einsum("cij,cj->ci", matrices, values[unknowns])
    right_side = np.bincount(unknowns.ravel(), loads.ravel(), len(given))[free]
    numbers = unknowns.astype(np.int32)
    rows, columns = numbers.repeat(numbers.shape[1], axis=1), np.tile(numbers, numbers.shape[1])
    matrix = sparse.csr_array((matrices.ravel(), (rows.ravel(), columns.ravel())))[free][:, free]
    if floating:  # a spring to zero, which the balanced loads leave slack
        constant = np.zeros(len(given))
        constant[unknowns] = hats.sum(axis=1)
        stiffest = np.argmax(matrix.diagonal() * constant)
        matrix[stiffest, stiffest] *= 2
    if mesh.dimension == 2 or len(right_side) <= _DIRECT_UNKNOWNS_3D:
        values[free] = _factorised(matrix)(right_side)
    else:
        values[free] = _iterate(matrix, right_side, _linear_functions(mesh, unknowns, hats)[free], block)
    return np.asarray(values[unknowns])


def _factorised(matrix: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    return linalg.splu(matrix.T.tocsc(), relax=1, **options).solve


def _linear_functions(mesh: Mesh, unknowns: np.ndarray, hats: np.ndarray) -> sparse.csr_array:
    cells, places = np.divmod(np.unique(unknowns, return_index=True)[1], unknowns.shape[1])
    starts = np.arange(len(cells) + 1) * hats.shape[1]
    functions = sparse.csr_array((hats[places].round(14).ravel(), mesh.cells[cells].ravel(), starts))
    functions.eliminate_zeros()
    return functions


def _iterate(
    matrix: sparse.csr_array, right_side: np.ndarray, coarse: sparse.csr_array, block: int
) -> np.ndarray:
    coarse_matrix = coarse.T @ matrix @ coarse
    diagonal = coarse_matrix.diagonal()
    coarse_solve = _factorised(
        coarse_matrix + sparse.diags_array(np.where(diagonal > 0, 1e-12 * diagonal, 1))
    )
    runs = np.arange(len(right_side)).reshape(-1, block)
    blocks = matrix[runs.repeat(block, axis=1).ravel(), np.tile(runs, block).ravel()]
    inverses = np.linalg.inv(blocks.reshape(-1, block, block))
    smoother = sparse.bsr_array((inverses, np.arange(len(runs)), np.arange(len(runs) + 1)))
    blocked, restriction = matrix.tobsr((block, block)) if block > 1 else matrix, coarse.T.tocsr()
    preconditioner = linalg.LinearOperator(
        matrix.shape, lambda r: smoother @ r + coarse @ coarse_solve(restriction @ r), dtype=float
    )
    # A solve that stops short shows in the gap and the mass balance, which are measured afterwards.
    return linalg.cg(blocked, right_side, rtol=_CG_TOLERANCE, maxiter=_MAX_CG_STEPS, M=preconditioner)[0]

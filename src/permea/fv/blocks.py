"""Many small dense matrices at once. The only loops are over their distinct sizes."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from permea.grids.grid import Ragged


def tables(groups: Ragged) -> Iterator[np.ndarray]:
    """The non-empty rows, as one rectangular table per row length."""
    lengths = groups.lengths
    for length in np.unique(lengths[lengths > 0]):
        yield groups.values[groups.offsets[:-1][lengths == length, None] + np.arange(length)]


def block_matrix(parts: Iterable[tuple[np.ndarray, np.ndarray]], size: int) -> sparse.csr_array:
    """The matrix with `blocks[g]` at the rows and columns `table[g]`, for each `(table, blocks)`.

    No index may occur twice in a table.
    """
    matrices = []
    for table, blocks in parts:
        width, sources = table.shape[1], np.full(size, -1)
        sources[table.ravel()] = np.arange(table.size)
        starts = np.concatenate([[0], width * np.cumsum(sources >= 0)]).astype(np.int32)
        sources = sources[sources >= 0]
        entries = blocks.reshape(-1, width).take(sources, axis=0)
        columns = table.astype(np.int32).take(sources // width, axis=0)
        matrices.append(sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape=(size, size)))
    return sum(matrices[1:], matrices[0]) if matrices else sparse.csr_array((size, size))


def invert_blocks(matrix: sparse.csr_array, groups: Ragged) -> sparse.csr_array:
    """Invert a matrix that couples only the indices within each group."""

    def inverses(table: np.ndarray) -> np.ndarray:
        rows, columns = np.broadcast_arrays(table[:, :, None], table[:, None, :])
        return np.linalg.inv(matrix[rows.ravel(), columns.ravel()].reshape(rows.shape))

    return block_matrix(((table, inverses(table)) for table in tables(groups)), matrix.shape[0])


def diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(values, format="csr", dtype=float)


def picking(columns: np.ndarray, width: int, weights: np.ndarray | float = 1.0) -> sparse.csr_array:
    """The matrix that maps x to `weights * x[columns]`, with an empty row where a column is negative."""
    kept = columns >= 0
    starts = np.concatenate([[0], np.cumsum(kept)]).astype(np.int32)
    entries = np.broadcast_to(weights, kept.shape)[kept]
    return sparse.csr_array((entries, columns[kept].astype(np.int32), starts), shape=(len(columns), width))

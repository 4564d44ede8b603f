"""Nested dissection: the order in which a Cartesian grid's unknowns are cheapest to eliminate.

The grid is cut in two, and each part likewise. A cell's path has a bit per cut that says which part it falls
in, so the cells of a part of height h are those whose paths agree in all but the last h bits.
"""

from math import prod

import numpy as np
from scipy import sparse

_BATCH = 1 << 15  # rows


def separators(system: sparse.csr_array, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each unknown's path, and the height of the part whose two halves it joins (0 if none).

    The cells come first in `system`; any further unknown is placed by a cell that it touches.
    """
    # On a five-point stencil a diagonal cut crosses fewer cells for the area that it encloses.
    of_cells = _paths(shape, diagonally=len(shape) == 2 and system.nnz <= 5 * prod(shape))
    paths, gaps = np.zeros((2, system.shape[0]), dtype=np.int64)
    paths[: len(of_cells)] = of_cells
    touched = system[len(of_cells) :, : len(of_cells)].tocoo()
    np.maximum.at(paths[len(of_cells) :], touched.row, of_cells[touched.col])
    for start in range(0, len(paths), _BATCH):
        links = system[start : start + _BATCH].tocoo()
        own, other = paths[start + links.row], paths[links.col]
        # The highest bit in which two paths differ is the cut; its upper side gives the separator.
        np.maximum.at(gaps, np.where(own > other, start + links.row, links.col), own ^ other)
    return paths, np.frexp(gaps)[1].astype(np.int64)


def dissection_order(system: sparse.csr_array, shape: tuple[int, ...]) -> np.ndarray:
    """Each half of the grid, ordered likewise, and then the unknowns that join the two."""
    paths, heights = separators(system, shape)
    return np.lexsort((heights, paths | ((1 << heights) - 1)))


def _paths(shape: tuple[int, ...], diagonally: bool) -> np.ndarray:
    """The bits of each cell's indices, interleaved. Cutting at powers of two makes nearly all parts alike."""
    indices = np.indices(shape, sparse=True)
    if diagonally:
        indices = (indices[0] + indices[1], indices[0] - indices[1] + shape[1] // 2 * 2)
    tables = [np.zeros(index.max() + 1, dtype=np.int64) for index in indices]
    for bit in reversed(range(max(map(len, tables)).bit_length())):
        for cut in tables:
            if len(cut) > 1 << bit:
                for table in tables:
                    table *= 2
                cut += np.arange(len(cut)) >> bit & 1
    return np.ravel(sum(table[index] for table, index in zip(tables, indices, strict=True)))

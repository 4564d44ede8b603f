"""Nested dissection: the order in which a Cartesian grid's unknowns are cheapest to eliminate."""

import numpy as np
from scipy import sparse


def dissection_order(system: sparse.csr_array, shape: tuple[int, ...]) -> np.ndarray:
    """Each half of the grid, ordered likewise, and then the unknowns that join the two.

    The cells come first in `system`; any further unknown is placed by a cell that it touches.
    """
    paths = _halving_paths(shape)
    if system.shape[0] > len(paths):
        touched = system[len(paths) :, : len(paths)]
        paths = np.concatenate([paths, _row_maxima(touched, paths[touched.indices])])
    own, other = np.repeat(paths, np.diff(system.indptr)), paths[system.indices]
    # The highest bit in which two paths differ is the cut between them; the upper side gives the separator.
    cuts = np.frexp(_row_maxima(system, np.where(other < own, other ^ own, 0)))[1].astype(np.int64)
    return np.lexsort((cuts, paths | ((1 << cuts) - 1)))


def _halving_paths(shape: tuple[int, ...]) -> np.ndarray:
    """For each cell, a bit per cut that says which half it falls in. The longest axis is cut first."""
    paths, sizes, cuts = np.zeros(shape, dtype=np.int64), np.array(shape, dtype=float), [0] * len(shape)
    indices = np.indices(shape, sparse=True)
    while sizes.max() > 1:
        axis = int(sizes.argmax())
        sizes[axis] /= 2
        cuts[axis] += 1
        paths = 2 * paths + ((indices[axis] << cuts[axis]) // shape[axis] & 1)
    return paths.ravel()


def _row_maxima(pattern: sparse.csr_array, entries: np.ndarray) -> np.ndarray:
    return np.maximum.reduceat(np.append(entries, 0), pattern.indptr[:-1])

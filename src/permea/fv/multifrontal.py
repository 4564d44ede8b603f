"""Cholesky factors of a symmetric system on a Cartesian grid, by dense algebra on many parts at once.

Each part of the nested dissection has a front: a dense matrix over its own unknowns and its rim, the later
unknowns that they touch. Eliminating its own leaves an update on the rim, which joins the next larger part's
front. This takes less memory than SuperLU, which cannot use symmetry, and its time grows more slowly.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from permea.fv.dissection import separators

_HEIGHTS = np.r_[2:10:2, 10:40]  # of the parts that get a front; small ones are joined four at a time
_TILE = 15  # the height of a part whose fronts stay in the cache, and are eliminated level by level


class _Updates(NamedTuple):
    paths: np.ndarray  # (parts,), of any cell in each
    rims: np.ndarray  # (parts, r)
    matrices: np.ndarray  # (parts, r, r)


class Cholesky:
    """Unknowns are numbered by height and then by path. One more, which stays zero, pads the tables.

    Raises LinAlgError if the system is not positive definite.
    """

    def __init__(self, system: sparse.csr_array, shape: tuple[int, ...]) -> None:
        paths, heights = separators(system, shape)
        top = int(np.searchsorted(_HEIGHTS, int(paths.max()).bit_length()))
        self._span = 1 << int(_HEIGHTS[top])
        keys = np.searchsorted(_HEIGHTS, heights) * self._span + paths
        self._order = np.argsort(keys, kind="stable")
        self._keys, self._numbers = keys[self._order], np.empty_like(keys)
        self._numbers[self._order] = np.arange(len(keys))
        self._factors: list[tuple[np.ndarray, ...]] = []
        self._eliminate(system, top, 0, self._span)

    def __call__(self, residual: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
        values = np.append(residual[self._order], 0.0)
        for own, rims, inverses, couplings in self._factors:
            scaled = inverses @ values[own, None]
            values[own] = scaled[..., 0]
            np.subtract.at(values, rims.ravel(), (scaled.mT @ couplings).ravel())
        for own, rims, inverses, couplings in reversed(self._factors):
            values[own] = ((values[own, None] - couplings @ values[rims, None]).mT @ inverses)[:, 0]
        return values[self._numbers]

    def _eliminate(self, system: sparse.csr_array, level: int, start: int, stop: int) -> list[_Updates]:
        """Eliminate the parts of this level between two paths, after all that lies within them."""
        height, size, within = _HEIGHTS[level], len(self._order), []
        if level:
            stride = 1 << max(_HEIGHTS[level - 1], _TILE)
            for low in range(start, stop, stride):
                within += self._eliminate(system, level - 1, low, min(low + stride, stop))
        first, last = np.searchsorted(self._keys, level * self._span + np.array([start, stop]))
        if first == last:
            return within
        own_parts = self._keys[first:last] % self._span >> height
        parts = np.unique(np.concatenate([own_parts, *(child.paths >> height for child in within)]))
        own_fronts = np.searchsorted(parts, own_parts)
        own, own_places = _table(own_fronts, np.arange(first, last), len(parts), size)

        entries = system[self._order[first:last]].tocoo()
        columns = self._numbers[entries.col]
        later = columns >= first
        rows, columns, values = entries.row[later], columns[later], entries.data[later]
        parents = [np.searchsorted(parts, child.paths >> height) for child in within]
        pairs = list(zip(parents, within, strict=True))

        # The place in its front of each entry's column, and of each unknown on a child's rim.
        members = np.concatenate([columns, *(child.rims.ravel() for child in within)])
        fronts = np.concatenate([own_fronts[rows], *(up.repeat(child.rims.shape[1]) for up, child in pairs)])
        outer = np.flatnonzero(members >= last)
        distinct, which = np.unique(fronts[outer] * (size + 1) + members[outer], return_inverse=True)
        rims, rim_places = _table(*np.divmod(distinct, size + 1), len(parts), size)
        count, width = own.shape[1], own.shape[1] + rims.shape[1]
        places = own_places.take(members - first, mode="clip")
        places[outer] = count + rim_places[which]

        flat, used = np.zeros(len(parts) * width**2), len(rows)
        flat[(own_fronts * width + own_places)[rows] * width + places[:used]] = values
        for up, child in pairs:
            at = places[used : (used := used + child.rims.size)].reshape(child.rims.shape)
            targets = ((up[:, None] * width + at) * width)[:, :, None] + at[:, None, :]
            np.add.at(flat, targets.ravel(), child.matrices.ravel())
        matrices, (padded, place) = flat.reshape(-1, width, width), np.nonzero(own == size)
        matrices[padded, place, place] = 1

        inverses = np.linalg.inv(np.linalg.cholesky(matrices[:, :count, :count]))
        couplings = inverses @ matrices[:, :count, count:]
        self._factors.append((own, rims, inverses, couplings))
        updates = couplings.mT @ couplings
        return [
            _Updates(parts << height, rims, np.subtract(matrices[:, count:, count:], updates, out=updates))
        ]


def _table(rows: np.ndarray, values: np.ndarray, count: int, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """The values set out in their rows, which are sorted; and each one's column."""
    columns = np.arange(len(rows)) - np.searchsorted(rows, np.arange(count))[rows]
    table = np.full((count, columns.max(initial=-1) + 1), padding)
    table[rows, columns] = values
    return table, columns

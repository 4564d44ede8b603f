"""The fluxes of a solve as a network of cells without loops, in the order in which water passes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from permea.fv.linear import total_flow
from permea.grids.grid import Grid, Ragged, sum_by

_ROUND_OFF = 1e-13  # of the total flow: a smaller flux has no direction


@dataclass(frozen=True, eq=False)
class Network:
    inflows: sparse.csr_array  # [cell, upstream cell]
    exports: np.ndarray  # what leaves the grid from each cell, through the boundary or a sink
    depths: np.ndarray  # the most cells that water can have passed before each

    @classmethod
    def of(cls, grid: Grid, face_flux: np.ndarray, sinks: np.ndarray) -> Self:
        least = _ROUND_OFF * total_flow(grid, sinks, face_flux)
        faces = grid.interior_faces[abs(face_flux[grid.interior_faces]) > least]
        flux, ends = face_flux[faces], grid.face_cells[faces].T
        upstream, downstream = np.where(flux > 0, ends, ends[::-1])
        shape = (grid.cell_count, grid.cell_count)
        inflows = _without_loops(sparse.csr_array((abs(flux), (downstream, upstream)), shape=shape))
        outer = grid.boundary_faces
        exports = sinks + sum_by(grid.face_cells[outer, 0], np.maximum(face_flux[outer], 0), grid.cell_count)
        return cls(inflows, exports, _depths(inflows))


def _without_loops(inflows: sparse.csr_array) -> sparse.csr_array:
    """Subtract any circulation, which leaves every cell's balance as it was.

    Darcy flow has no closed streamline, but the fluxes of a multi-point scheme can go round a few cells.
    """
    labels = connected_components(inflows, connection="strong")[1]
    rows = Ragged(inflows.indptr, inflows.indices).rows
    looped = np.flatnonzero(labels[rows] == labels[inflows.indices])
    links: dict[int, list[int]] = {}
    for link in looped.tolist():
        links.setdefault(int(rows[link]), []).append(link)
    flux, upstream = inflows.data, inflows.indices.tolist()
    while links:  # walk upstream; a dead end is dropped, and a loop loses its weakest link
        path, taken = {next(iter(links)): 0}, list[int]()
        while path:
            cell = next(reversed(path))
            choices = links[cell]
            while choices and (flux[choices[-1]] == 0 or upstream[choices[-1]] not in links):
                choices.pop()
            if not choices:
                del links[cell], path[cell], taken[-1:]
                continue
            taken.append(choices[-1])
            back = path.setdefault(upstream[taken[-1]], len(taken))
            if back < len(taken):
                flux[taken[back:]] -= flux[taken[back:]].min()
                del taken[back:]
                while len(path) > back + 1:
                    path.popitem()
    inflows.eliminate_zeros()
    return inflows


def _depths(inflows: sparse.csr_array) -> np.ndarray:
    onward = inflows.tocsc()
    outlets, waiting = Ragged(onward.indptr, onward.indices), np.diff(inflows.indptr)
    depths, depth, front = np.zeros(len(waiting), dtype=int), 0, np.flatnonzero(waiting == 0)
    while len(front):
        depths[front] = depth
        reached, counts = np.unique(outlets.take(front).values, return_counts=True)
        waiting[reached] -= counts
        depth, front = depth + 1, reached[waiting[reached] == 0]
    return depths

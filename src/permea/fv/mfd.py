"""Mimetic finite differences in hybrid form, with a pressure on every cell and every face.

Second order on any polygons or polyhedra, and symmetric where faces are planar. It guarantees no bound.
The stabilisation is weighted by the two-point transmissibilities, so it is TPFA on K-orthogonal cells.
"""

import numpy as np

from permea.fv.blocks import block_matrix, diagonal, picking, tables
from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import FluxOperator
from permea.fv.halves import Halves
from permea.fv.multipliers import apply_multipliers

_BATCH = 4096  # cells whose matrices stay in the cache


def mfd(problem: CellProblem, halves: Halves, stabilisation: float | np.ndarray = 1.0) -> FluxOperator:
    """`stabilisation` picks a member of the family: a multiple of each half-face's two-point weight."""
    grid, two_point = problem.grid, halves.transmissibilities
    stiffness = stabilisation * two_point
    parts = ((table, _cell_conductances(halves, table, stiffness)) for table in tables(halves.by_cell))
    conductance = block_matrix(parts, len(halves.cells))
    if grid.face_multipliers is not None:
        multipliers = grid.face_multipliers[halves.faces]
        conductance, _ = apply_multipliers(conductance, halves.by_cell, two_point, multipliers)
        two_point = two_point * multipliers

    unknown = ~problem.has_pressure
    count = grid.cell_count + int(unknown.sum())
    face_unknowns = np.where(unknown, grid.cell_count + np.cumsum(unknown) - 1, -1)
    drops = picking(halves.cells, count) - picking(face_unknowns[halves.faces], count)
    return FluxOperator(
        matrix=conductance @ drops,
        bias=conductance @ np.where(unknown, 0.0, -problem.face_values)[halves.faces],
        divergence=drops.T.tocsr(),
        supply=np.concatenate([problem.sources, -problem.face_values[unknown]]),
        two_point=diagonal(two_point) @ drops,
    )


def _cell_conductances(halves: Halves, table: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """Outflows per pressure drop from a cell to its faces: exact on linear pressures, stiff on the rest."""
    if len(table) > _BATCH:
        blocks = np.empty((*table.shape, table.shape[1]))
        for start in range(0, len(table), _BATCH):
            blocks[start : start + _BATCH] = _cell_conductances(
                halves, table[start : start + _BATCH], stiffness
            )
        return blocks
    normals, offsets = halves.normals[table].mT, halves.offsets[table]
    gradient = np.linalg.inv(normals @ offsets) @ normals  # the volume times I, unless faces are warped
    remainder = np.eye(table.shape[1]) - offsets @ gradient
    return halves.conormals[table] @ gradient + remainder.mT @ (stiffness[table][:, :, None] * remainder)

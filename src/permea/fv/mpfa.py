"""Multi-point flux approximation, O-method: flux and pressure are continuous around each node.

Second order on grids that are not too rough for their anisotropy. It guarantees no bound.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from permea.errors import InputError
from permea.fv.blocks import block_matrix, diagonal, invert_blocks, picking
from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import FluxOperator
from permea.fv.halves import Halves, dot
from permea.fv.multipliers import apply_multipliers
from permea.fv.tpfa import has_outflow, probes, tpfa, transmissibilities
from permea.grids.grid import Grid, Ragged, sum_by

# Vectors span space if their determinant is this share of the one that is typical for their cell.
_LEAST_SPAN = 1e-2
MAX_MEMORY = 10  # GB


@dataclass(frozen=True, eq=False)
class _Pieces:
    """Half-faces, split into one piece per node. The pieces of one cell at one node form a corner."""

    halves: np.ndarray
    subfaces: np.ndarray  # the position in `grid.face_nodes.values`, which a face's two sides share
    shares: np.ndarray  # of the face's area
    offsets: np.ndarray  # from the cell's centre to the point where pressure is continuous
    corners: Ragged

    @classmethod
    def of(cls, problem: CellProblem, halves: Halves) -> Self:
        grid, face_nodes = problem.grid, problem.grid.face_nodes
        positions = Ragged(face_nodes.offsets, np.arange(len(face_nodes.values))).take(halves.faces)
        owners, nodes = positions.rows, face_nodes.values[positions.values]
        faces = halves.faces[owners]
        # Between simplices, moving the point of continuity towards the node makes the scheme symmetric.
        others = halves.by_cell.lengths[halves.cells] != grid.dimension + 1
        moved = (sum_by(halves.faces, others, grid.face_count) == 0) & ~problem.has_pressure
        shifts = moved[faces, None] * (grid.nodes[nodes] - grid.face_centres[faces]) / (grid.dimension + 1)
        keys, corners = np.unique(
            halves.cells[owners] * np.int64(len(grid.nodes)) + nodes, return_inverse=True
        )
        shares = 1 / face_nodes.lengths[faces]
        offsets = halves.offsets[owners] + shifts
        return cls(owners, positions.values, shares, offsets, Ragged.grouping(corners, len(keys)))


def memory_needed(grid: Grid) -> float:
    """Roughly, in GB: about 100 bytes for each entry of the systems around the nodes."""
    return 1e-7 * float((np.bincount(grid.face_nodes.values) ** 2).sum())


def mpfa(problem: CellProblem, halves: Halves) -> FluxOperator:
    """Each flux, as a combination of the two-point fluxes of the faces that share a node with its face."""
    if memory_needed(problem.grid) > MAX_MEMORY:
        raise InputError(
            f"method: mpfa would need over {MAX_MEMORY} GB for these {problem.grid.cell_count} cells. "
            "Use fv or mfd"
        )
    grid, pieces = problem.grid, _Pieces.of(problem, halves)
    faces, on_first = halves.faces[pieces.halves], pieces.halves < grid.face_count
    given = has_outflow(problem)
    conductance, borrowed = _corner_fluxes(problem, halves, pieces)

    # Unknown on each subface without a given pressure: the pressure drop to it from its first cell.
    subface_faces = grid.face_nodes.rows
    unknown = ~problem.has_pressure[subface_faces]
    numbers = np.where(unknown, np.cumsum(unknown) - 1, -1)
    sides = picking(numbers[pieces.subfaces], int(unknown.sum()))
    resistances = 1 / np.where(given, np.inf, transmissibilities(problem, halves))
    known_drops = np.where(on_first, problem.has_pressure[faces], -1.0) * resistances[faces]
    direct = conductance @ picking(faces, grid.face_count, known_drops) + borrowed
    response = conductance @ sides

    # The outflows of a subface's sides add up to what is given there, which inside is nothing.
    balances = sides.T.tocsr()
    mismatch = balances @ (picking(faces, grid.face_count, given[faces] * pieces.shares) - direct)
    around_nodes = Ragged.grouping(grid.face_nodes.values[unknown], len(grid.nodes))
    drops = invert_blocks(balances @ response, around_nodes) @ mismatch
    totals = picking(np.where(on_first & ~given[faces], faces, -1), grid.face_count).T.tocsr()
    return tpfa(problem, halves).mixed(totals @ direct + (totals @ response) @ drops + diagonal(given))


def _corner_fluxes(
    problem: CellProblem, halves: Halves, pieces: _Pieces
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Outflows of the pieces: per pressure drop to the pieces, and per two-point flux of the faces.

    A corner whose faces do not fix a gradient (a hanging node, the tip of a pyramid) has a two-point
    flux, corrected with its cell's least-squares gradient.
    """
    table = _regular_corners(halves, pieces)
    conormals = pieces.shares[:, None] * halves.conormals[pieces.halves]
    two_point = pieces.shares * halves.transmissibilities[pieces.halves]
    irregular = np.ones(len(two_point), dtype=bool)
    irregular[table] = False
    blocks = conormals[table] @ np.linalg.inv(pieces.offsets[table])
    conductance = block_matrix([(table, blocks)], len(two_point)) + diagonal(irregular * two_point)
    borrowed = sparse.csr_array((len(two_point), problem.grid.face_count))
    if irregular.any():
        cells = np.where(irregular, halves.cells[pieces.halves], -1)
        skews = conormals - two_point[:, None] * pieces.offsets
        for skew, descent in zip(skews.T, _cell_descents(problem, halves), strict=True):
            borrowed += picking(cells, problem.grid.cell_count, skew) @ descent
    if problem.grid.face_multipliers is None:
        return conductance, borrowed
    multipliers = problem.grid.face_multipliers[halves.faces[pieces.halves]]
    conductance, damping = apply_multipliers(conductance, pieces.corners, two_point, multipliers)
    return conductance, damping @ borrowed


def _regular_corners(halves: Halves, pieces: _Pieces) -> np.ndarray:
    """The pieces of each corner that has one face per dimension, in independent directions.

    Where only two cells meet at a bend, continuity leaves a gradient open, so their corners do not count.
    """
    grid = halves.grid
    complete = np.flatnonzero(pieces.corners.lengths == grid.dimension)
    table = pieces.corners.take(complete).values.reshape(-1, grid.dimension)
    volumes = grid.cell_volumes[halves.cells[pieces.halves[table[:, 0]]]]
    normal_span = abs(np.linalg.det(halves.normals[pieces.halves[table]])) / volumes ** (grid.dimension - 1)
    offset_span = abs(np.linalg.det(2 * pieces.offsets[table])) / volumes
    nodes, outer = grid.face_nodes.values, grid.face_nodes.take(grid.boundary_faces).values
    bends = np.bincount(nodes) == grid.dimension
    bends[outer] = False
    spanning = np.minimum(normal_span, offset_span) > _LEAST_SPAN
    return table[spanning & ~bends[nodes[pieces.subfaces[table[:, 0]]]]]


def _cell_descents(problem: CellProblem, halves: Halves) -> list[sparse.csr_array]:
    """Each component of `-grad u` in the cells, fitted to the two-point fluxes of their faces."""
    grid, directions = problem.grid, probes(problem, halves)
    resisted = np.linalg.solve(problem.tensors[halves.cells], directions[..., None])[..., 0]
    weighted = directions * (grid.face_areas[halves.faces] / dot(directions, resisted))[:, None]
    inverses = np.linalg.inv(halves.cell_sums(weighted, directions))
    weights = np.einsum("hij,hj->ih", inverses[halves.cells], weighted) * halves.signs
    shape = (grid.cell_count, grid.face_count)
    return [sparse.csr_array((row, (halves.cells, halves.faces)), shape=shape) for row in weights]

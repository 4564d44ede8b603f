"""Multi-point flux approximation, O-method: flux and pressure are continuous around each node.

Second order on grids that are not too rough for their anisotropy. It guarantees no bound.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from permea.errors import InputError
from permea.fv.blocks import block_matrix, diagonal, invert_blocks, picking
from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import FluxOperator
from permea.fv.halves import Halves, dot
from permea.fv.multipliers import apply_multipliers
from permea.fv.tpfa import has_outflow, probes, tpfa, transmissibilities
from permea.grids.grid import OUTSIDE, Grid, Ragged, sum_by

# Vectors span space if their determinant is this share of the one that is typical for their cell.
_LEAST_SPAN = 1e-2
MAX_MEMORY = 10  # GB
_BATCH, _MAX_BATCHES = 1 << 17, 32  # subfaces; each batch also costs a little for every face of the grid


@dataclass(frozen=True, eq=False)
class _Pieces:
    """Subfaces (faces split into one per node) from each side. The pieces of a cell at a node form a corner.

    As with half-faces, all the first sides come first.
    """

    halves: np.ndarray
    subfaces: np.ndarray  # which of them, counted within this batch
    nodes: np.ndarray
    shares: np.ndarray  # of the face's area
    offsets: np.ndarray  # from the cell's centre to the point where pressure is continuous
    corners: Ragged


def memory_needed(grid: Grid) -> float:
    """Roughly, in GB: about 50 bytes for each entry of the systems around the nodes."""
    return 5e-8 * float((np.bincount(grid.face_nodes.values) ** 2).sum())


def mpfa(problem: CellProblem, halves: Halves) -> FluxOperator:
    """Each flux, as a combination of the two-point fluxes of the faces that share a node with its face."""
    grid = problem.grid
    if memory_needed(grid) > MAX_MEMORY:
        raise InputError(
            f"method: mpfa would need over {MAX_MEMORY} GB for these {grid.cell_count} cells. Use fv or mfd"
        )
    # Nodes do not depend on each other, and batches of them keep the working arrays small.
    nodes, faces, assembly = grid.face_nodes.values, grid.face_nodes.rows, _Assembly(problem, halves)
    count = min(1 + len(nodes) // _BATCH, _MAX_BATCHES)
    batches = Ragged.grouping((nodes * np.int64(count) // len(grid.nodes)).astype(np.uint8), count)
    parts = (part for part in np.split(batches.values, batches.offsets[1:-1]) if len(part))
    fluxes = sparse.vstack([assembly.fluxes(faces[part], nodes[part]) for part in parts], format="csr")
    totals = picking(np.where(assembly.given[faces], -1, faces)[batches.values], grid.face_count).T.tocsr()
    return tpfa(problem, halves).mixed(totals @ fluxes + diagonal(assembly.given))


class _Assembly:
    """What the batches of nodes share."""

    def __init__(self, problem: CellProblem, halves: Halves) -> None:
        self.problem, self.halves, self.given = problem, halves, has_outflow(problem)
        grid = problem.grid
        self.resistances = 1 / np.where(self.given, np.inf, transmissibilities(problem, halves))
        self.node_counts = grid.face_nodes.lengths
        self.second_halves = np.full(grid.face_count, OUTSIDE)
        self.second_halves[grid.interior_faces] = np.arange(grid.face_count, len(halves.cells))
        # Between simplices, moving the point of continuity towards the node makes the scheme symmetric.
        others = np.bincount(halves.cells)[halves.cells] != grid.dimension + 1
        self.moved = (sum_by(halves.faces, others, grid.face_count) == 0) & ~problem.has_pressure
        # Where only two cells meet at a bend, continuity leaves a gradient open.
        self.bends = np.bincount(grid.face_nodes.values) == grid.dimension
        self.bends[grid.face_nodes.take(grid.boundary_faces).values] = False

    @cached_property
    def descents(self) -> list[sparse.csr_array]:
        return _cell_descents(self.problem, self.halves)

    def fluxes(self, faces: np.ndarray, nodes: np.ndarray) -> sparse.csr_array:
        """The flux per two-point flux through these subfaces, which are all those around their nodes."""
        grid, has_pressure = self.problem.grid, self.problem.has_pressure
        pieces, unknown = self._pieces(faces, nodes), ~has_pressure[faces]
        conductance, borrowed = self._corner_fluxes(pieces)

        # Unknown on each subface without a given pressure: the pressure drop to it from its first cell.
        numbers = np.where(unknown, np.cumsum(unknown) - 1, -1)
        sides = picking(numbers[pieces.subfaces], int(unknown.sum()))
        whole = faces[pieces.subfaces]
        drops = np.where(pieces.halves < grid.face_count, has_pressure[whole], -1.0) * self.resistances[whole]
        direct = conductance @ picking(whole, grid.face_count, drops) + borrowed
        response = conductance @ sides

        # The outflows of a subface's sides add up to what is given there, which inside is nothing.
        balances = sides.T.tocsr()
        mismatch = balances @ (picking(whole, grid.face_count, self.given[whole] * pieces.shares) - direct)
        inverse = invert_blocks(balances @ response, _sharing(nodes[unknown]))
        return direct[: len(faces)] + response[: len(faces)] @ inverse @ mismatch

    def _pieces(self, faces: np.ndarray, nodes: np.ndarray) -> _Pieces:
        grid, second = self.problem.grid, self.second_halves[faces]
        subfaces = np.concatenate([np.arange(len(faces)), np.flatnonzero(second != OUTSIDE)])
        owners = np.concatenate([faces, second[second != OUTSIDE]])
        shifts = self.moved[faces, None] * (grid.nodes[nodes] - grid.face_centres[faces])
        offsets = self.halves.offsets[owners] + shifts[subfaces] / (grid.dimension + 1)
        corners = _sharing(self.halves.cells[owners] * np.int64(len(grid.nodes)) + nodes[subfaces])
        return _Pieces(
            owners, subfaces, nodes[subfaces], 1 / self.node_counts[faces[subfaces]], offsets, corners
        )

    def _corner_fluxes(self, pieces: _Pieces) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Outflows of the pieces: per pressure drop to the pieces, and per two-point flux of the faces.

        A corner whose faces do not fix a gradient (a hanging node, the tip of a pyramid) has a two-point
        flux, corrected with its cell's least-squares gradient.
        """
        grid, halves, table = self.problem.grid, self.halves, self._regular_corners(pieces)
        conormals = pieces.shares[:, None] * halves.conormals[pieces.halves]
        two_point = pieces.shares * halves.transmissibilities[pieces.halves]
        irregular = np.ones(len(two_point), dtype=bool)
        irregular[table] = False
        blocks = conormals[table] @ np.linalg.inv(pieces.offsets[table])
        conductance = block_matrix([(table, blocks)], len(two_point)) + diagonal(irregular * two_point)
        borrowed = sparse.csr_array((len(two_point), grid.face_count))
        if irregular.any():
            cells = np.where(irregular, halves.cells[pieces.halves], -1)
            skews = conormals - two_point[:, None] * pieces.offsets
            for skew, descent in zip(skews.T, self.descents, strict=True):
                borrowed += picking(cells, grid.cell_count, skew) @ descent
        if grid.face_multipliers is None:
            return conductance, borrowed
        multipliers = grid.face_multipliers[halves.faces[pieces.halves]]
        conductance, damping = apply_multipliers(conductance, pieces.corners, two_point, multipliers)
        return conductance, damping @ borrowed

    def _regular_corners(self, pieces: _Pieces) -> np.ndarray:
        """The pieces of each corner with one face per dimension, in independent directions, at no bend."""
        halves, dimension = self.halves, self.problem.grid.dimension
        complete = np.flatnonzero(pieces.corners.lengths == dimension)
        table = pieces.corners.take(complete).values.reshape(-1, dimension)
        volumes = halves.grid.cell_volumes[halves.cells[pieces.halves[table[:, 0]]]]
        normal_span = abs(np.linalg.det(halves.normals[pieces.halves[table]])) / volumes ** (dimension - 1)
        offset_span = abs(np.linalg.det(2 * pieces.offsets[table])) / volumes
        spanning = np.minimum(normal_span, offset_span) > _LEAST_SPAN
        return table[spanning & ~self.bends[pieces.nodes[table[:, 0]]]]


def _sharing(keys: np.ndarray) -> Ragged:
    """The positions of each distinct key."""
    distinct, groups = np.unique(keys, return_inverse=True)
    return Ragged.grouping(groups, len(distinct))


def _cell_descents(problem: CellProblem, halves: Halves) -> list[sparse.csr_array]:
    """Each component of `-grad u` in the cells, fitted to the two-point fluxes of their faces."""
    grid, directions = problem.grid, probes(problem, halves)
    resisted = np.linalg.solve(problem.tensors[halves.cells], directions[..., None])[..., 0]
    weighted = directions * (grid.face_areas[halves.faces] / dot(directions, resisted))[:, None]
    inverses = np.linalg.inv(halves.cell_sums(weighted, directions))
    weights = np.einsum("hij,hj->ih", inverses[halves.cells], weighted) * halves.signs
    shape = (grid.cell_count, grid.face_count)
    return [sparse.csr_array((row, (halves.cells, halves.faces)), shape=shape) for row in weights]

"""Two-point flux approximation: bounded on every grid, second order only on K-orthogonal ones."""

import numpy as np

from permea.fv.blocks import diagonal, picking
from permea.fv.cell_problem import CellProblem
from permea.fv.flux_operator import FluxOperator
from permea.fv.halves import Halves, dot
from permea.grids.grid import OUTSIDE, sum_by

# Below this sine, the flux that two points miss is about a millionth of the flow.
ORTHOGONALITY_TOLERANCE = 1e-6
_OBLIQUE = 30  # the anisotropy of K, relative to the tensor that two-point fluxes imply
_FLAT = 4  # a cell's length over its thickness
_ROUGH = 1e3  # between the deciles of the permeability
_SAMPLE = 200  # cells


def tpfa(problem: CellProblem, halves: Halves) -> FluxOperator:
    grid = problem.grid
    drops = picking(grid.face_cells[:, 0], grid.cell_count) - picking(grid.face_cells[:, 1], grid.cell_count)
    conductances = transmissibilities(problem, halves)
    bias = np.where(problem.has_pressure, -conductances, 1.0) * problem.face_values
    return FluxOperator(diagonal(conductances) @ drops, bias, drops.T.tocsr(), problem.sources)


def has_outflow(problem: CellProblem) -> np.ndarray:
    """True on the faces whose flux is given."""
    return (problem.grid.face_cells[:, 1] == OUTSIDE) & ~problem.has_pressure


def transmissibilities(problem: CellProblem, halves: Halves) -> np.ndarray:
    """Flux per pressure drop across each face: its halves in series. Zero where the flux is given."""
    grid = problem.grid
    multipliers = 1.0 if grid.face_multipliers is None else grid.face_multipliers
    resistances = sum_by(halves.faces, 1 / halves.transmissibilities, grid.face_count)
    return np.where(has_outflow(problem), 0.0, multipliers / resistances)


def skewness(problem: CellProblem, halves: Halves) -> float:
    """How far the grid is from K-orthogonal: the largest share of a conormal that two points miss."""
    skews = halves.skews
    squares = dot(skews, skews) / dot(halves.conormals, halves.conormals)
    return float(np.sqrt(squares.max(where=~has_outflow(problem)[halves.faces], initial=0.0)))


def is_oblique(problem: CellProblem, halves: Halves) -> bool:
    """Whether, in a typical cell, two-point fluxes are too unlike the true ones to guide multigrid.

    In flat cells and in rough rock they remain the better guide: they capture those larger contrasts.
    """
    sample = slice(None, None, 1 + problem.grid.cell_count // _SAMPLE)
    low, high = np.quantile(np.einsum("cii->c", problem.tensors[sample]), [0.1, 0.9])
    if high > _ROUGH * low:
        return False
    seen = halves.cell_sums(halves.transmissibilities[:, None] * halves.offsets, halves.offsets)[sample]
    ratios = abs(np.linalg.eigvals(np.linalg.pinv(seen) @ problem.tensors[sample]))
    extents = np.linalg.eigvalsh(halves.cell_sums(halves.offsets, halves.offsets)[sample])
    plump = extents[:, -1] < _FLAT**2 * extents[:, 0]
    return bool(np.mean(plump & (ratios.max(axis=1) > _OBLIQUE * ratios.min(axis=1))) > 0.5)


def probes(problem: CellProblem, halves: Halves) -> np.ndarray:
    """For each half-face, the vector e such that its two-point outflow is `-e . grad u` in its cell.

    This is exact for pressures that are linear in each cell, with continuous value and flux. It is the
    harmonic averaging point of Agelas, Eymard and Herbin, extended to multipliers and boundaries.
    """
    slips = halves.signs[:, None] * halves.skews / halves.transmissibilities[:, None]
    across = (
        sum_by(halves.faces, slips, problem.grid.face_count) * transmissibilities(problem, halves)[:, None]
    )
    return halves.conormals - halves.signs[:, None] * across[halves.faces]

"""Whether the cells miss a layer that a formula for K draws."""

from functools import partial

import numpy as np

from permea.errors import InputError
from permea.expressions import Formula
from permea.fv.meshing_fields import means
from permea.grids.grid import Grid
from permea.grids.patches import Patches
from permea.problem.fields import Field, shown
from permea.problem.layers import magnitudes
from permea.problem.problem import Problem

_SAMPLES = 16
_CONTRAST = 2  # a peak is this many times the values around it
_LEAST_EXCESS = 1.1  # a cell's mean counts as missed if it is this many times the centres' around it
_MAX_MISSED_SHARE = 0.25  # of the variation that the centres do see


def check_layers(problem: Problem, grid: Grid) -> None:
    """Refuse a formula for K with a channel or a barrier that slips between the cells' centres."""
    if all(field.constant is not None for field in problem.permeability_fields):
        return
    assert grid.cell_nodes is not None
    corners = grid.nodes[grid.cell_nodes.values]
    low, high = (
        extreme.reduceat(corners, grid.cell_nodes.offsets[:-1]) for extreme in (np.minimum, np.maximum)
    )
    zones = problem.zone_at(grid.cell_centres)
    zones[grid.face_cells[grid.boundary_faces, 0]] = -1  # K may degenerate on the domain's edge
    for zone, law in enumerate(problem.zone_laws):
        for field in magnitudes(law, grid.dimension):
            if isinstance(field.definition, Formula):
                for quantity in (field, field.reciprocal()):
                    _check_peaks(quantity, grid, low, high, zones == zone)


def _check_peaks(field: Field, grid: Grid, low: np.ndarray, high: np.ndarray, inside: np.ndarray) -> None:
    values = np.nan_to_num(field.unchecked(grid.cell_centres), posinf=0, neginf=0)
    floors, ceilings = field.bounds(low, high)
    uneven = np.flatnonzero(inside & (ceilings / _CONTRAST > floors))
    if not len(uneven):
        return
    # A peak that a centre happens to hit would fill its cell.
    shares = np.random.default_rng(0).random((_SAMPLES, 1, grid.dimension))
    elsewhere = np.nan_to_num(field.unchecked(low[uneven] + shares * (high - low)[uneven]), posinf=0).mean(
        axis=0
    )
    errors = np.zeros(grid.cell_count)
    errors[uneven] = np.where(values[uneven] > 2 * _CONTRAST * elsewhere, values[uneven] - elsewhere, 0)

    seen = _greatest_nearby(grid, values)
    cells = uneven[ceilings[uneven] > _CONTRAST * seen[uneven]]
    if len(cells):
        patches_of = partial(Patches.of_cells, grid)
        found = means(field, patches_of, cells, grid.cell_centres[cells], grid.cell_volumes[cells])
        excess = np.where(found.accurate > _LEAST_EXCESS * seen[cells], found.accurate - seen[cells], 0)
        errors[cells] += excess if found.trouble is None else np.inf
    variation = abs(values[inside] - np.median(values[inside])) @ grid.cell_volumes[inside]
    if errors @ grid.cell_volumes > _MAX_MISSED_SHARE * variation:
        raise InputError(
            f"{field.key}: has a channel or a barrier near {shown(grid.cell_centres[errors.argmax()])} that "
            "is too narrow for the cells. State it as a [[region]], which the grid follows, or refine"
        )


def _greatest_nearby(grid: Grid, values: np.ndarray) -> np.ndarray:
    """Over each cell and those around it, as far as the ones that share only a corner."""
    greatest, (first, second) = values.copy(), grid.face_cells[grid.interior_faces].T
    for _ in range(grid.dimension):
        np.maximum.at(greatest, np.r_[first, second], greatest[np.r_[second, first]])
    return greatest

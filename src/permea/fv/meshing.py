"""Put a problem on a grid: one K and one source per cell, and one condition per boundary face."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from permea.errors import InputError
from permea.fv.cell_problem import CellProblem
from permea.fv.meshing_domain import default_cells, fitted_grid
from permea.fv.meshing_fields import Means, means
from permea.fv.meshing_layers import check_layers
from permea.fv.meshing_regions import check_regions
from permea.grids.grid import OUTSIDE, Grid
from permea.grids.limits import check_cell_count
from permea.grids.locate import locate
from permea.grids.patches import Patches
from permea.problem.domain import Meshed
from permea.problem.fields import Field, shown
from permea.problem.positivity import check_positive
from permea.problem.problem import Problem

_TYPED_PRECISION = 1e-6  # rates that balance this well are taken to balance: 0.333333 for 1/3
_WELL_REACH = 1e-7  # of the grid's extent: cells this close to a well share its rate


@dataclass(frozen=True, eq=False)
class MeshedProblem(CellProblem):
    cells: tuple[int, ...] | None = None  # along each axis, as `mesh_problem` takes them; None for a mesh
    notes: tuple[str, ...] = ()  # what the user should know of the grid and of how the input was read


def mesh_problem(problem: Problem, cells: tuple[int, ...] | None = None) -> MeshedProblem:
    """The problem on a grid with so many cells along each axis; by default its data's own."""
    check_positive(problem)
    problem, grid, cells, notes = _choose_grid(problem, cells)
    notes += check_regions(problem, grid)
    sampled = sample_problem(problem, grid)
    check_layers(problem, grid)
    return replace(sampled, cells=cells, notes=notes + sampled.notes)


def sample_problem(problem: Problem, grid: Grid) -> MeshedProblem:
    """Sample at the centres of cells and faces, but integrate whatever is too narrow for that."""
    tensors = problem.tensor_at(grid.cell_centres)
    has_pressure, face_values, pressure_range, doubt = _boundary_conditions(problem, grid)
    everywhere = np.arange(grid.cell_count)
    source = means(
        problem.source, partial(Patches.of_cells, grid), everywhere, grid.cell_centres, grid.cell_volumes
    ).checked(problem.source.key)
    rates = source.preferred if has_pressure.any() else source.accurate
    notes = () if source.resolved else ("The source varies within cells, so it was integrated over each.",)
    sources = rates * grid.cell_volumes + _well_rates(problem, grid)
    doubt += source.doubt + abs((rates - source.accurate) @ grid.cell_volumes)
    doubt += _TYPED_PRECISION * (abs(sources).sum() + abs(face_values[~has_pressure]).sum())
    return MeshedProblem(
        grid, tensors, sources, has_pressure, face_values, pressure_range, doubt, notes=notes
    )


def cell_counts(problem: Problem, cells: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The counts that were asked for, checked; a single one serves every axis."""
    if cells is None:
        return None
    cells = tuple(cells) * (problem.dimension if len(cells) == 1 else 1)
    if len(cells) != problem.dimension:
        raise InputError(f"cells: the domain has {problem.dimension} axes, but {len(cells)} counts are given")
    check_cell_count(cells, "cells")
    return cells


def _choose_grid(
    problem: Problem, cells: tuple[int, ...] | None
) -> tuple[Problem, Grid, tuple[int, ...] | None, tuple[str, ...]]:
    """The problem, with its deck refined if that is asked for; its grid, cells per axis and notes."""
    domain = problem.domain
    cells = cell_counts(problem, cells)
    if not isinstance(domain, Meshed):
        cells = cells or default_cells(problem)
        problem, grid, notes = fitted_grid(problem, cells)
        return problem, grid, cells, notes
    if cells not in (None, domain.shape):
        if domain.refine is None or domain.shape is None:
            raise InputError("cells: a mesh brings its own cells; leave this out, or make a finer mesh")
        factors, remainders = np.divmod(cells, domain.shape)
        if remainders.any():
            own = "x".join(map(str, domain.shape))
            raise InputError(f"cells: along each axis, give a whole multiple of the deck's own {own}")
        domain = domain.refine(tuple(factors.tolist()))
    return replace(problem, domain=domain), domain.grid, domain.shape, domain.notes


def _boundary_conditions(
    problem: Problem, grid: Grid
) -> tuple[np.ndarray, np.ndarray, tuple[float, float] | None, float]:
    """Which faces have a pressure, each face's value, the pressures' range, and the outflows' doubt."""
    entries = np.full(grid.face_count, -1)
    for number, entry in enumerate(problem.boundaries):
        for name in entry.on:
            # "all", and a box's "outer", are the names that no grid lists.
            entries[grid.boundaries.get(name, grid.boundary_faces)] = number
    has_pressure, values = np.zeros(grid.face_count, dtype=bool), np.zeros(grid.face_count)
    pressures, doubt = [], 0.0
    for number, entry in enumerate(problem.boundaries):
        faces = np.flatnonzero(entries == number)
        if not len(faces):
            continue
        found = _face_means(entry.value, grid, faces, relative=entry.kind == "pressure")
        if entry.kind == "pressure":
            has_pressure[faces], values[faces] = True, found.preferred
            pressures += [found.preferred, _near_corners(entry.value, grid, faces)]
        else:
            values[faces] = found.accurate * grid.face_areas[faces]
            doubt += found.doubt
    given = np.concatenate([*pressures, []])
    return has_pressure, values, (given.min(), given.max()) if pressures else None, doubt


def _face_means(field: Field, grid: Grid, faces: np.ndarray, relative: bool) -> Means:
    patches_of = partial(Patches.of_faces, grid)
    return means(
        field, patches_of, faces, grid.face_centres[faces], grid.face_areas[faces], relative
    ).checked(field.key)


def _near_corners(field: Field, grid: Grid, faces: np.ndarray) -> np.ndarray:
    """The finite values just inside the faces' corners, where a smooth pressure has its extremes."""
    rings = grid.face_nodes.take(faces)
    corners = grid.nodes[rings.values]
    values = field.unchecked(corners + 1e-9 * (grid.face_centres[faces[rings.rows]] - corners))
    return values[np.isfinite(values)]


def _well_rates(problem: Problem, grid: Grid) -> np.ndarray:
    """A well on a face or at a corner is shared by the cells that meet there."""
    if not problem.wells:
        return np.zeros(grid.cell_count)
    # Unequal steps, so that they do not run along a diagonal face.
    reach = _WELL_REACH * np.ptp(grid.nodes, axis=0) * [1, 0.77, 0.59][: grid.dimension]
    steps = reach * np.array([*product((-1, 1), repeat=grid.dimension), [0] * grid.dimension])
    points = np.array([well.position for well in problem.wells])[:, None] + steps
    around = locate(grid, points.reshape(-1, grid.dimension)).reshape(len(points), -1)
    rates = np.zeros(grid.cell_count)
    for well, found in zip(problem.wells, around, strict=True):
        holders = np.unique(found[found != OUTSIDE])
        if not len(holders):
            extent = " to ".join(shown(corner) for corner in (grid.nodes.min(axis=0), grid.nodes.max(axis=0)))
            raise InputError(
                f"{well.key}.at: {shown(well.position)} is in no active cell; the grid spans {extent}"
            )
        rates[holders] += well.rate / len(holders)
    return rates

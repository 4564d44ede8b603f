"""Make a problem well posed: close what is impermeable, and give each connected part a pressure level."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from permea.errors import InputError
from permea.fv.cell_problem import CellProblem
from permea.fv.halves import Halves, dot
from permea.fv.tpfa import has_outflow
from permea.grids.grid import OUTSIDE, Grid, sum_by

_IMPERMEABLE = 1e-18  # across a face, relative to the trace of the cell's tensor
_ROUND_OFF = 1e-11  # of sums of sources and outflows, relative to their size


def seal(problem: CellProblem) -> tuple[CellProblem, Halves]:
    """Turn each side of each face that nothing can cross into a no-flow boundary.

    Faces keep their numbers; the second sides of sealed interior faces follow them.
    """
    grid, halves = problem.grid, Halves.of(problem)
    traces = np.einsum("cii->c", problem.tensors)
    least = _IMPERMEABLE * traces[halves.cells] * grid.face_areas[halves.faces] ** 2
    blocked = dot(halves.normals, halves.conormals) <= least
    sealed = sum_by(halves.faces, blocked, grid.face_count) > 0
    if grid.face_multipliers is not None:
        sealed |= grid.face_multipliers == 0
    if not sealed.any():
        return problem, halves

    forced = np.flatnonzero(sealed & has_outflow(problem) & (problem.face_values != 0))
    if len(forced):
        where = _position(grid.face_centres[forced[0]])
        raise InputError(
            f"boundary: an outflow is given at {where}, where the permeability lets nothing through"
        )
    # Any permeability across a closed face gives the same flow; a positive one keeps the schemes regular.
    cells, across = (
        halves.cells[blocked],
        halves.normals[blocked] / grid.face_areas[halves.faces[blocked], None],
    )
    tensors = problem.tensors.copy()
    np.add.at(
        tensors, cells, np.einsum("h,hi,hj->hij", np.where(traces > 0, traces, 1)[cells], across, across)
    )
    cut = _cut(grid, sealed)
    added = (0, cut.face_count - grid.face_count)
    problem = replace(
        problem,
        grid=cut,
        tensors=tensors,
        has_pressure=np.pad(problem.has_pressure & ~sealed, added),
        face_values=np.pad(np.where(sealed, 0.0, problem.face_values), added),
    )
    return problem, Halves.of(problem)


def _cut(grid: Grid, sealed: np.ndarray) -> Grid:
    split = np.flatnonzero(sealed & (grid.face_cells[:, 1] != OUTSIDE))
    faces, added = np.concatenate([np.arange(grid.face_count), split]), slice(grid.face_count, None)
    cells, normals, centres = grid.face_cells[faces], grid.face_normals[faces], grid.face_centres[faces]
    cells[added, 0] = cells[added, 1]
    cells[sealed[faces], 1] = OUTSIDE
    normals[added] *= -1
    if grid.face_gaps is not None:
        centres[added] += grid.face_gaps[split]
    multipliers = grid.face_multipliers
    return replace(
        grid,
        face_nodes=grid.face_nodes.take(faces),
        face_cells=cells,
        face_normals=normals,
        face_centres=centres,
        face_multipliers=None if multipliers is None else np.where(sealed, 1.0, multipliers)[faces],
        face_gaps=None if grid.face_gaps is None else grid.face_gaps[faces],
    )


@dataclass(frozen=True, eq=False)
class Compartments:
    """The groups of cells that flow connects.

    Schemes solve for the pressure above each group's level, so a large common pressure costs no digits.
    """

    labels: np.ndarray  # of each cell
    floating: np.ndarray  # for each group: no pressure is given on it
    levels: np.ndarray  # of each group: its least given pressure, or 0

    @classmethod
    def of(cls, problem: CellProblem) -> Self:
        grid = problem.grid
        first, second = grid.face_cells[grid.interior_faces].T
        links = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(grid.cell_count,) * 2)
        count, labels = connected_components(links, directed=False)
        levels = np.full(count, np.inf)
        held = labels[grid.face_cells[problem.has_pressure, 0]]
        np.minimum.at(levels, held, problem.face_values[problem.has_pressure])
        return cls(labels, np.isinf(levels), np.where(np.isinf(levels), 0.0, levels))

    def pose(self, problem: CellProblem) -> tuple[CellProblem, tuple[str, ...]]:
        """The problem above the levels, with each floating group in exact balance, and notes on that."""
        face_labels = self.labels[problem.grid.face_cells[:, 0]]
        values = problem.face_values - problem.has_pressure * self.levels[face_labels]
        if not self.floating.any():
            return replace(problem, face_values=values), ()
        labels = np.concatenate([self.labels, face_labels])
        gains = np.concatenate([problem.sources, -values * has_outflow(problem)])
        excess, turnover = (sum_by(labels, part, len(self.levels)) for part in (gains, abs(gains)))
        excess *= self.floating
        if abs(excess).max() > problem.sampling_error + _ROUND_OFF * turnover.sum():
            raise InputError(self._imbalance_message(problem.grid, excess, turnover))
        cuts = abs(gains) * (excess / np.where(turnover > 0, turnover, 1))[labels]
        sources, outflows = np.split(cuts, [len(self.labels)])
        notes = self._floating_notes(abs(excess).sum() / (turnover.sum() or 1))
        return replace(problem, sources=problem.sources - sources, face_values=values + outflows), notes

    def anchors(self, strengths: np.ndarray) -> np.ndarray:
        """The strongest cell of each floating group, where a solver may hold the pressure."""
        cells = np.flatnonzero(self.floating[self.labels])
        cells = cells[np.argsort(-strengths[cells], kind="stable")]
        return cells[np.unique(self.labels[cells], return_index=True)[1]]

    def restore(self, pressure: np.ndarray, volumes: np.ndarray) -> np.ndarray:
        """Add the levels back. Floating groups get the mean pressure of the others, or else zero mean."""
        pressure, held = pressure + self.levels[self.labels], ~self.floating[self.labels]
        if held.all():
            return pressure
        count = len(self.levels)
        means = sum_by(self.labels, pressure * volumes, count) / sum_by(self.labels, volumes, count)
        target = np.average(pressure[held], weights=volumes[held]) if held.any() else 0.0
        return np.where(held, pressure, pressure - means[self.labels] + target)

    def _floating_notes(self, adjustment: float) -> tuple[str, ...]:
        notes = []
        if not self.floating.all():
            notes.append(
                f"{np.count_nonzero(self.floating[self.labels])} cells are impermeable or cut off from every "
                "pressure boundary. Their pressure is undetermined, and is shown at the mean of the others."
            )
        elif len(self.floating) > 1:
            notes.append(f"The grid has {len(self.floating)} unconnected parts; each has zero mean pressure.")
        if adjustment > _ROUND_OFF:
            notes.append(
                f"Sources and outflows were adjusted by {adjustment:.1e} (relative) to balance on this grid."
            )
        return tuple(notes)

    def _imbalance_message(self, grid: Grid, excess: np.ndarray, turnover: np.ndarray) -> str:
        worst = abs(excess).argmax()
        inflow, outflow = (turnover + excess)[worst] / 2, (turnover - excess)[worst] / 2
        flows = f"{inflow:.6g} flows in and {outflow:.6g} flows out"
        if len(self.levels) == 1:
            return f"boundary: the fluxes cannot balance: no pressure is given, and {flows}"
        cells = np.flatnonzero(self.labels == worst)
        return (
            f"source: the fluxes cannot balance in the {len(cells)} cell(s) at "
            f"{_position(grid.cell_centres[cells[0]])}, which are impermeable or cut off from every pressure "
            f"boundary: {flows}"
        )


def _position(point: np.ndarray) -> str:
    return "(" + ", ".join(f"{coordinate:.6g}" for coordinate in point) + ")"

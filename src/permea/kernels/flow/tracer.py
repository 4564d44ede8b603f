"""A sorbing tracer in a steady flow: `d(porosity C + bulk_density sorbed(C))/dt + div(v C) = 0`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from permea.errors import InputError
from permea.fv.cell_problem import CellProblem
from permea.fv.meshing import sample_problem
from permea.grids.grid import Grid, sum_by
from permea.kernels.flow.law import Law, Numbers
from permea.kernels.flow.network import Network
from permea.kernels.flow.transport import Transport, advance, retarded
from permea.problem.fields import Field, shown
from permea.problem.problem import Problem
from permea.progress import Progress, silent

FIRST_STEPS = 64
TOLERANCE = 5e-3  # of the area under a breakthrough curve: the error that the time steps aim for
_FAINT = 0.01  # of the area under the inlet's curve: a fainter outlet is judged as if it had so much
_MAX_WORK = 3e8  # cells times steps
_KNOTS = 2**9 + 1
_EARLY = 0.02  # of a run: after a switch, steps grow in proportion to this plus the time since
_TRICKLE = 1e-9  # of the total flow: less makes no outlet


@dataclass(frozen=True)
class Tracer:
    porosity: Field
    bulk_density: Field
    initial: Field
    sorbed: Law | None  # per mass of solid; None if there is no sorption, or if it is to be learned
    inlet: tuple[tuple[Field, Field], ...]  # times from 0 up, each with the concentration from then on
    entries: tuple[str, ...] | None  # the boundaries and wells whose inflow has it; None is every inflow
    until: float | None

    def schedule(self, numbers: Numbers) -> np.ndarray:
        """The inlet's times, and its concentrations."""
        table = np.array([[float(x.given(numbers)(np.zeros(1))) for x in row] for row in self.inlet])
        if table[0, 0] != 0 or (np.diff(table[:, 0]) <= 0).any():
            raise InputError("tracer.inlet: the times must start at 0 and increase")
        if (table[:, 1] < 0).any():
            raise InputError("tracer.inlet: a concentration cannot be negative")
        return table.T

    def highest(self, numbers: Numbers, grid: Grid) -> float:
        """No concentration ever exceeds this."""
        initial = _sampled(self.initial, numbers, grid)
        return float(max(self.schedule(numbers)[1].max(), initial.max()))


@dataclass(frozen=True, eq=False)
class Openings:
    """Where water can enter or leave a grid, by name: its boundaries, and the wells as well1, well2..."""

    problem: Problem
    grid: Grid

    @cached_property
    def wells(self) -> Mapping[str, np.ndarray]:
        """The cells of each well."""
        bare = replace(self.problem, source=Field.of(0, "source", 1), boundaries=())
        alone = (replace(bare, wells=(replace(well, rate=1.0),)) for well in self.problem.wells)
        cells = (np.flatnonzero(sample_problem(problem, self.grid).sources) for problem in alone)
        return dict(zip(well_names(self.problem), cells, strict=True))

    def crossing(self, names: Sequence[str], face_flux: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """What leaves each cell through these openings; with both signs turned, what enters."""
        faces, pumped = np.zeros(len(face_flux), dtype=bool), np.zeros(len(sources), dtype=bool)
        for name in names:
            if name in self.grid.boundaries:
                faces[self.grid.boundaries[name]] = True
            else:
                pumped[self.wells[name]] = True
        leaving = sum_by(self.grid.face_cells[faces, 0], np.maximum(face_flux[faces], 0), len(sources))
        return leaving + pumped * np.maximum(-sources, 0)


@dataclass(frozen=True, eq=False)
class Breakthrough:
    times: np.ndarray
    curves: Mapping[str, np.ndarray]  # the flux-weighted concentration at each outlet
    final: np.ndarray  # by cell
    lowest: float
    imbalance: float
    error: float  # of the curves, from the time steps, as `TOLERANCE`

    @property
    def converged(self) -> bool:
        return self.error <= TOLERANCE


def well_names(problem: Problem) -> list[str]:
    return [f"well{number}" for number in range(1, len(problem.wells) + 1)]


def concentration_knots(highest: float, count: int = _KNOTS) -> np.ndarray:
    """Crowded towards zero, where an isotherm may be infinitely steep."""
    return highest * np.linspace(0, 1, count) ** 2


def isotherm(tracer: Tracer, numbers: Numbers, highest: float) -> tuple[np.ndarray, np.ndarray]:
    """The knots and table of a known isotherm."""
    if tracer.sorbed is None:
        return np.array([0.0, highest]), np.zeros(2)
    knots = concentration_knots(highest)
    table = tracer.sorbed(knots, numbers)
    if (bad := ~np.isfinite(table) | ~is_rising(table)).any():
        raise InputError(
            f"{tracer.sorbed.key}: must be finite and never decrease, but fails at C = {knots[bad][0]:.6g}"
        )
    straight = np.allclose(table, table[-1] / highest * knots, rtol=1e-12, atol=0)
    return (knots[[0, -1]], table[[0, -1]]) if straight else (knots, table)


def is_rising(table: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return ~(np.diff(table, prepend=table[0]) < -1e-9 * abs(table).max())


def prepare(
    tracer: Tracer,
    numbers: Numbers,
    openings: Openings,
    face_flux: np.ndarray,
    sources: np.ndarray,
    probes: Sequence[str | int],
) -> Transport:
    """The run on these fluxes. A probe is an outlet's name or a cell's number."""
    grid = openings.grid
    porosity = _sampled(tracer.porosity, numbers, grid)
    if (bad := (porosity == 0) | (porosity > 1)).any():
        raise InputError(f"tracer.porosity: must be above 0 and at most 1, but is {porosity[bad][0]:g}")
    if tracer.entries is None:
        outer = grid.boundary_faces
        feed = sum_by(grid.face_cells[outer, 0], np.maximum(-face_flux[outer], 0), grid.cell_count)
        feed += np.maximum(sources, 0)
    else:
        feed = openings.crossing(tracer.entries, -face_flux, -sources)
    if not feed.any():
        raise InputError("tracer: no water flows in" + (" through tracer.from" if tracer.entries else ""))
    rows = []
    for probe in probes:
        weights = (
            np.arange(grid.cell_count) == probe
            if isinstance(probe, int)
            else openings.crossing([probe], face_flux, sources)
        )
        if isinstance(probe, str) and weights.sum() <= _TRICKLE * feed.sum():
            raise InputError(f"tracer: no water flows out through {probe}, so it has no concentration")
        rows.append(sparse.csr_array(weights[None] / weights.sum()))
    return Transport(
        Network.of(grid, face_flux, np.maximum(-sources, 0)),
        porosity * grid.cell_volumes,
        _sampled(tracer.bulk_density, numbers, grid) * grid.cell_volumes,
        _sampled(tracer.initial, numbers, grid),
        feed,
        sparse.vstack(rows, format="csr"),
    )


def time_steps(schedule: np.ndarray, until: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` steps, shortest just after each switch of the inlet, and the inlet during each."""
    starts = schedule[0][schedule[0] < until]
    growths = np.log1p(np.diff(starts, append=until) / (_EARLY * until))
    # Whole multiples, so that twice the count halves every step.
    counts = np.ceil(FIRST_STEPS / 2 * growths / growths.sum()).astype(int) * (2 * count // FIRST_STEPS)
    stages = zip(starts, growths, counts, strict=True)
    times = [start + _EARLY * until * np.expm1(growth * np.arange(n) / n) for start, growth, n in stages]
    return np.concatenate([*times, [until]]), np.repeat(schedule[1][: len(starts)], counts)


def breakthrough(
    tracer: Tracer, problem: Problem, sampled: CellProblem, face_flux: np.ndarray, progress: Progress = silent
) -> Breakthrough:
    """The curves at every outlet, with the steps halved until they meet `TOLERANCE` or become too many."""
    assert tracer.until is not None
    grid, openings = sampled.grid, Openings(problem, sampled.grid)
    names = [*problem.reported_boundaries, *well_names(problem)]
    flows = {name: openings.crossing([name], face_flux, sampled.sources).sum() for name in names}
    outlets = [name for name in names if flows[name] > 10 * _TRICKLE * sum(flows.values())]
    if not outlets:
        raise InputError(
            "tracer: no water flows out through any boundary or well, so nothing can break through"
        )
    run = prepare(tracer, {}, openings, face_flux, sampled.sources, outlets)
    knots, table = isotherm(tracer, {}, tracer.highest({}, grid) or 1.0)
    run, table = retarded(run, knots, table)
    count, error, coarse = FIRST_STEPS, np.inf, None
    while True:
        progress(f"Moving the tracer: {count} steps", 0.9)
        times, inlet = time_steps(tracer.schedule({}), tracer.until, count)
        found = advance(run, times, inlet, knots, table, np.empty((len(knots), 0)))
        if coarse is not None:
            dose = np.diff(times) @ inlet + np.average(run.initial, weights=run.water) * tracer.until
            error = _step_error(times[::2], found.readings[::2], coarse.readings, _FAINT * dose)
            if error <= TOLERANCE or 2 * len(times) * grid.cell_count > _MAX_WORK:
                break
        count, coarse = 2 * count, found
    curves = dict(zip(outlets, found.readings.T, strict=True))
    return Breakthrough(times, curves, found.final, found.lowest, found.imbalance, error)


def _step_error(times: np.ndarray, fine: np.ndarray, coarse: np.ndarray, least_area: float) -> float:
    """The worst outlet's area between two curves, over that under the curve or, if it is less, above it."""
    curves = abs(fine - coarse), fine, fine.max(axis=0) - fine
    between, under, above = (np.trapezoid(x, times, axis=0) for x in curves)
    return float((between / np.maximum(np.minimum(under, above), least_area or 1.0)).max())


def _sampled(field: Field, numbers: Numbers, grid: Grid) -> np.ndarray:
    values = field.given(numbers)(grid.cell_centres)
    if (values < 0).any():
        raise InputError(
            f"{field.key}: cannot be negative, as it is at {shown(grid.cell_centres[values.argmin()])}"
        )
    return values

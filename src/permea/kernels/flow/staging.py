"""From a study to its model: the grids, the knots of its law, and the unknowns that it leaves implicit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from permea.errors import InputError
from permea.fv.meshing import mesh_problem
from permea.fv.tpfa import has_outflow
from permea.kernels.flow.angles import free_angles
from permea.kernels.flow.kirchhoff import NEEDS_PRESSURE
from permea.kernels.flow.law import names_in
from permea.kernels.flow.model import FlowModel
from permea.kernels.flow.simulator import Point, Simulator, level_name
from permea.kernels.flow.steady import Steady, difference
from permea.kernels.flow.study import OUTFLOW, PRESSURE, FlowStudy
from permea.kernels.flow.tracer import FIRST_STEPS, concentration_knots
from permea.kernels.model import UNBOUNDED, Constant, Range
from permea.problem.domain import Meshed
from permea.problem.permeability import Cells
from permea.problem.problem import Problem

MAX_CELLS = 300_000
_DEFAULT_CELLS = {2: (128, 128), 3: (24, 24, 24)}
_COARSE_CELLS = 1000
_ORDER = 1.5  # of convergence: between that of smooth flow and that near corners and wells
_PRESSURE_KNOTS, _CONCENTRATION_KNOTS = 257, 65
_MARGIN = 0.1  # of the measured pressures' span, where no boundary bounds them


def flow_model(study: FlowStudy, cells: tuple[int, ...] | None) -> FlowModel:
    problem = study.problem({**study.runs[0], **study.guesses})
    meshed = mesh_problem(
        problem, cells or (None if _has_own_cells(problem) else _DEFAULT_CELLS[problem.dimension])
    )
    if meshed.grid.cell_count > MAX_CELLS:
        raise InputError(
            f"kernel.cells: a fit takes at most {MAX_CELLS:,} cells, not {meshed.grid.cell_count:,}"
        )
    first = Steady(study, meshed.grid)
    (study, knots), angles = _completed(first), list(free_angles(first))
    unfenced = {angle.constant: angle.unfenced for angle in angles}
    study = replace(study, constants=tuple(unfenced.get(x, x) for x in study.constants))
    full = Simulator(Steady(study, meshed.grid), knots, 2 * FIRST_STEPS if study.tracer else 0)
    notes = (
        f"The flow was solved on {meshed.grid.cell_count:,} cells.",
        *meshed.notes,
        *_scale_notes(full.steady),
    )
    if study.tracer:
        stand_in, ratio = replace(full, steps=FIRST_STEPS // 2), 1.0
    else:
        stand_in, ratio = _coarser(full, problem, meshed.cells)
    table, weights = np.ones(len(knots) if study.closure else 0), np.zeros(stand_in.steady.basis.shape[1])
    stand_in.run(Point(study.guesses, weights, table))  # faults of the input show here
    return FlowModel(full, stand_in, ratio**_ORDER - 1, angles, notes)


def _has_own_cells(problem: Problem) -> bool:
    return isinstance(problem.domain, Meshed) or any(isinstance(law, Cells) for law in problem.laws)


def _coarser(full: Simulator, problem: Problem, cells: tuple[int, ...] | None) -> tuple[Simulator, float]:
    """A stand-in, and how many times wider its cells are; `full` itself if no coarser grid will do."""
    if cells is None or full.steady.cells is None:
        return full, 1.0
    wanted = max((full.steady.grid.cell_count / _COARSE_CELLS) ** (1 / problem.dimension), 2.0)
    for ratio in dict.fromkeys([wanted, 2.0]):
        try:
            grid = mesh_problem(problem, tuple(max(round(n / ratio), min(n, 4)) for n in cells)).grid
            steady = Steady(full.study, grid)
            if 2 * grid.cell_count <= full.steady.grid.cell_count and steady.cells is not None:
                return replace(full, steady=steady), ratio
        except InputError:  # cell data or a narrow region needs more cells
            continue
    return full, 1.0


def _completed(steady: Steady) -> tuple[FlowStudy, np.ndarray]:
    """The study with its closure's domain and its pressure levels, and the knots of its law."""
    study, closure = steady.study, steady.study.closure
    if study.k or study.learns_k:
        if steady.floating:
            raise InputError(f"boundary: {NEEDS_PRESSURE}")
        span = _pressure_span(steady)
        knots = np.linspace(*span, _PRESSURE_KNOTS)
    elif study.tracer:
        span = 0.0, max(study.tracer.highest(run, steady.grid) for run in study.runs)
        knots = concentration_knots(span[1], _CONCENTRATION_KNOTS)
        if not span[1]:
            raise InputError("tracer.inlet: there is no tracer, at the inlet or at the start")
        if (
            closure
            and closure.domain[0] != UNBOUNDED
            and not closure.domain[0][0] <= 0 < span[1] <= closure.domain[0][1]
        ):
            raise InputError(
                f"closure.{closure.name}.domain: must cover the concentrations from 0 to {span[1]:g}"
            )
    else:
        span, knots = UNBOUNDED, np.empty(0)
    if closure and closure.domain[0] == UNBOUNDED:
        points = [point[0] for point in closure.through]
        closure = replace(closure, domain=((min([span[0], *points]), max([span[1], *points])),))
    levels = []
    for run in range(len(study.runs)) if steady.floating else ():
        pressures = study.observations.value[
            (study.observations.run == run) & (study.sites.quantity == PRESSURE)
        ]
        if len(pressures):
            levels.append(Constant(level_name(study, run), float(pressures[0] or np.ptp(pressures))))
    return replace(study, closure=closure, constants=(*study.constants, *levels)), knots


def _pressure_span(steady: Steady) -> Range:
    """The pressures at which k matters: from the boundaries' to those at the points, within its domain."""
    study = steady.study
    problems = [steady.drive({**run, **study.guesses}) for run in study.runs]
    given = np.concatenate([problem.face_values[problem.has_pressure] for problem in problems])
    gains = np.concatenate([np.append(x.sources, -x.face_values[has_outflow(x)]) for x in problems])
    met = np.append(given, study.observations.value[study.sites.quantity == PRESSURE])
    certain, margin = not study.drive_names & study.guesses.keys(), _MARGIN * np.ptp(met)
    low = given.min() if certain and (gains >= 0).all() else met.min() - margin
    high = given.max() if certain and (gains <= 0).all() else met.max() + margin
    if closure := study.closure if study.learns_k else None:
        first, last = closure.domain[0]
        if (
            given.min() < first
            or given.max() > last
            or met.min() + margin < first
            or met.max() - margin > last
        ):
            raise InputError(
                f"closure.{closure.name}.domain: must cover the measured and given pressures, "
                f"{met.min():g} to {met.max():g}"
            )
        low, high = max(low, first), min(high, last)
    if not low < high:
        raise InputError(
            "data: k(u) needs pressures that differ, but all those measured and given are the same"
        )
    return float(low), float(high)


def _size_is_unknown(steady: Steady) -> bool:
    """Whether the unknowns can multiply K by one factor everywhere."""
    study, numbers = steady.study, {**steady.study.runs[0], **steady.study.guesses}
    if study.field or (study.k and names_in(study.k.field) & study.guesses.keys()):
        return True
    if study.closure and not study.closure.through:
        return True
    tensors = steady.tensors(numbers)
    sizes = np.trace(tensors, 0, 1, 2)[:, None, None].clip(1e-300)
    changes = [difference(steady.tensors, x, numbers) / sizes for x in study.constants]
    basis = orth(np.array([x.ravel() / (np.linalg.norm(x) or 1.0) for x in changes]).T) if changes else None
    scaling = (tensors / sizes).ravel()
    return basis is not None and np.allclose(basis @ (scaling @ basis), scaling, atol=1e-5)


def _scale_notes(steady: Steady) -> tuple[str, ...]:
    study = steady.study
    problems = [steady.drive({**run, **study.guesses}) for run in study.runs]
    pumped = any(x.sources.any() or x.face_values[has_outflow(x)].any() for x in problems)
    if pumped or study.tracer or (study.sites.quantity == OUTFLOW).any() or not _size_is_unknown(steady):
        return ()
    return (
        "No rate is given or measured, so the data cannot fix the size of K: multiplying it everywhere by "
        "one factor changes no pressure. A measured outflow or a known source would fix it.",
    )

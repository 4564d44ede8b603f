"""The fitted flow, cell by cell, with how well the size of K is known in each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from permea.grids.arrays import to_arrays
from permea.kernels.flow.darcy import point_gauges
from permea.kernels.flow.field import SmoothField
from permea.kernels.flow.simulator import Point, Simulator, level_name
from permea.kernels.flow.steady import difference
from permea.kernels.flow.study import CONCENTRATION, PRESSURE

_CELL_DATA = ("pressure", "flux", "permeability", "log_k", "log_k_std", "concentration")


def maps(
    simulator: Simulator, point: Point, covariance: np.ndarray, field: SmoothField | None
) -> dict[str, np.ndarray]:
    """The grid, the observations' points, and the first run's fields."""
    study, steady = simulator.study, simulator.steady
    numbers, solved = {**study.runs[0], **point.numbers}, simulator.solve(0, point)
    grid, state = solved.problem.grid, solved.state
    pressure = state.pressure[: grid.cell_count] + state.level
    if potential := simulator.potential(numbers, point):
        pressure = potential.inverse(pressure)
    elif (level := numbers.get(level_name(study, 0))) is not None:
        first = np.flatnonzero((study.observations.run == 0) & (study.sites.quantity == PRESSURE))[:1]
        gauge = point_gauges(solved.medium.halves, steady.cells[first], study.sites.point[first])
        pressure += level - gauge @ state.pressure
    tensors = steady.tensors(numbers) * np.exp(steady.basis @ point.weights)[:, None, None]
    cells = {
        "pressure": pressure,
        "flux": solved.medium.halves.cell_vectors(state.flux[: grid.face_count]),
        "permeability": tensors,
        "log_k": _log_size(tensors),
    }
    if field or study.permeability_names & study.guesses.keys():
        named = [difference(lambda x: _log_size(steady.tensors(x)), x, numbers) for x in study.constants]
        slopes = np.nan_to_num(np.column_stack([*named, steady.basis]))
        cells["log_k_std"] = np.sqrt(np.einsum("ci,ci->c", slopes @ covariance, slopes).clip(0))
    if (study.sites.quantity[study.observations.run == 0] == CONCENTRATION).any():
        cells["concentration"] = (
            replace(simulator, steps=min(simulator.steps, 256)).transport(0, point, solved).final
        )
    return {
        **to_arrays(grid),
        "centres": grid.cell_centres,
        "points": study.sites.point,
        **({"correlation_lengths": field.lengths} if field else {}),
        **cells,
    }


def cell_data(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: arrays[name] for name in _CELL_DATA if name in arrays}


def _log_size(tensors: np.ndarray) -> np.ndarray:
    """The logarithm of the geometric mean of the principal values; NaN where one is zero."""
    sign, size = np.linalg.slogdet(tensors)
    return np.where(sign > 0, size / tensors.shape[1], np.nan)

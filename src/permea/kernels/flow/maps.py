"""The fitted flow, cell by cell, with how well the size of K is known in each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from permea.grids.grid import Grid, Ragged
from permea.kernels.flow.field import SmoothField
from permea.kernels.flow.simulator import Point, Simulator, level_name
from permea.kernels.flow.steady import difference
from permea.kernels.flow.study import CONCENTRATION, PRESSURE

_GEOMETRY = ("nodes", "face_cells", "face_normals", "face_centres", "cell_centres", "cell_volumes")
_RINGS = ("face_nodes", "cell_nodes")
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
        first = (study.observations.run == 0) & (study.sites.quantity == PRESSURE)
        pressure += level + np.mean(solved.readings[first[steady.rows(0)]] - pressure[steady.cells[first]])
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
    geometry = {name: getattr(grid, name) for name in _GEOMETRY}
    rings = {f"{name} {part}": x for name in _RINGS for part, x in vars(getattr(grid, name)).items()}
    return {
        **geometry,
        **rings,
        "points": study.sites.point,
        **({"correlation_lengths": field.lengths} if field else {}),
        **cells,
    }


def cell_data(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: arrays[name] for name in _CELL_DATA if name in arrays}


def drawn_grid(arrays: Mapping[str, np.ndarray]) -> Grid:
    rings: dict[str, Any] = {x: Ragged(arrays[f"{x} offsets"], arrays[f"{x} values"]) for x in _RINGS}
    return Grid(**{name: arrays[name] for name in _GEOMETRY} | rings)


def _log_size(tensors: np.ndarray) -> np.ndarray:
    """The logarithm of the geometric mean of the principal values; NaN where one is zero."""
    sign, size = np.linalg.slogdet(tensors)
    return np.where(sign > 0, size / tensors.shape[1], np.nan)

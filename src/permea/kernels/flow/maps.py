"""The fitted flow, cell by cell, with how well the size of K is known in each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from permea.grids.grid import Grid, Ragged
from permea.kernels.flow.field import SmoothField
from permea.kernels.flow.simulator import Point, Simulator, level_name
from permea.kernels.flow.steady import difference
from permea.kernels.flow.study import CONCENTRATION, PRESSURE

_CELL_DATA = "cell "  # starts the names of the arrays that have a row for each cell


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
    assert grid.cell_nodes is not None
    return {
        "nodes": grid.nodes,
        "corner_offsets": grid.cell_nodes.offsets,
        "corners": grid.cell_nodes.values,
        "centres": grid.cell_centres,
        "volumes": grid.cell_volumes,
        "points": study.sites.point,
        **({"correlation_lengths": field.lengths} if field else {}),
        **{_CELL_DATA + name: values for name, values in cells.items()},
    }


def cell_data(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(_CELL_DATA): x for name, x in arrays.items() if name.startswith(_CELL_DATA)}


def drawn_grid(arrays: Mapping[str, np.ndarray]) -> Grid:
    """As much of the grid as it takes to draw it: cells, but no faces."""
    corners, nothing = Ragged(arrays["corner_offsets"], arrays["corners"]), np.empty(0)
    faces = Ragged(np.zeros(1), nothing), nothing, nothing, nothing
    return Grid(arrays["nodes"], *faces, arrays["centres"], arrays["volumes"], cell_nodes=corners)


def _log_size(tensors: np.ndarray) -> np.ndarray:
    """The logarithm of the geometric mean of the principal values; NaN where one is zero."""
    sign, size = np.linalg.slogdet(tensors)
    return np.where(sign > 0, size / tensors.shape[1], np.nan)

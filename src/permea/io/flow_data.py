"""A flow study's [data]: pressures and concentrations at points, outflows, and breakthrough curves."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from permea.errors import InputError, unknown_name
from permea.expressions import constant
from permea.io.documents import Document, Table, validate
from permea.io.study_data import MeasurementsTable, check_keys, read_tables
from permea.io.study_tables import Finite
from permea.io.tables import DataTable
from permea.kernels.flow.study import CONCENTRATION, OUTFLOW, PRESSURE, Sites
from permea.kernels.flow.tracer import well_names
from permea.kernels.model import SCATTERED, Observations
from permea.problem.fields import AXES
from permea.problem.problem import Problem

MAX_OBSERVATIONS, MAX_RUNS = 100_000, 200
_LEAST_SHARE = 0.01  # of a series' largest value: noise in percent stops shrinking there


class _DataTable(MeasurementsTable):
    noise: Any = None
    inputs: dict[str, Finite] = Field(default_factory=dict)
    hold_out: list[str | int] = Field(default_factory=list)


class _Data(Table):
    data: _DataTable = Field(default_factory=_DataTable)


def read_flow_data(
    document: Document, data: Any, problem: Problem, inputs: Sequence[str]
) -> tuple[Observations, Sites, list[dict[str, float]]]:
    """The observations, where they were made, and each run's inputs."""
    entries = validate(_Data, document.without(document.entries.keys() - {"data"})).data
    axes, places = list(AXES[: problem.dimension]), _places(problem)
    check_keys("columns", entries.columns, [*axes, "time", "run", *inputs, *places])
    check_keys("inputs", entries.inputs, inputs)
    tables = read_tables(entries, document, data)
    for name, column in entries.columns.items():
        if not any(column in table for table in tables):
            raise InputError(f"data.columns.{name}: {unknown_name('column', column, tables[0].headers)}")
    rows = pd.concat([part for table in tables for part in _series(table, entries, places, axes, inputs)])
    if len(rows) > MAX_OBSERVATIONS:
        raise InputError(
            f"data: a flow study takes at most {MAX_OBSERVATIONS:,} measurements, not {len(rows):,}"
        )
    for well in problem.wells:
        on_well = np.isclose(
            rows[axes], well.position, rtol=0, atol=1e-9 * np.ptp(problem.domain.bounds)
        ).all(axis=1)
        _refuse(
            rows,
            on_well & (rows.quantity == PRESSURE),
            f"the point is on {well.key}, where the pressure is infinite",
        )
    run, run_names = pd.factorize(rows.run)
    if len(run_names) > MAX_RUNS:
        raise InputError(f"data: a flow study takes at most {MAX_RUNS} runs, not {len(run_names):,}")
    settings = rows.groupby(run).first()[[f"input {name}" for name in inputs]].to_numpy()
    changed = rows[[f"input {name}" for name in inputs]].to_numpy() != settings[run]
    _refuse(rows, changed.any(axis=1), "an input changes within a run, where it must be fixed")
    sites = Sites(*(rows[key].to_numpy() for key in ("quantity", "opening", axes, "origin")))
    runs = [dict(zip(inputs, values, strict=True)) for values in settings.tolist()]
    return _observations(rows, run, tuple(run_names), entries), sites, runs


def _places(problem: Problem) -> dict[str, tuple[str, str]]:
    """The name of every column that can be measured, with its quantity and its boundary or well."""
    boundaries = problem.reported_boundaries
    return {
        PRESSURE: (PRESSURE, ""),
        CONCENTRATION: (CONCENTRATION, ""),
        **{f"{OUTFLOW}_{name}": (OUTFLOW, name) for name in boundaries},
        **{f"{CONCENTRATION}_{name}": (CONCENTRATION, name) for name in (*boundaries, *well_names(problem))},
    }


def _series(
    table: DataTable,
    entries: _DataTable,
    places: Mapping[str, tuple[str, str]],
    axes: list[str],
    inputs: Sequence[str],
) -> Iterator[pd.DataFrame]:
    """For each measured column, a row for each of its values."""

    def column(name: str, rows: np.ndarray) -> np.ndarray:
        values = table.numbers(entries.columns.get(name, name), gaps=True)[rows]
        if np.isnan(values).any():
            raise InputError(f"{table.where(rows[np.isnan(values)][0])}: {name} is empty")
        return values

    for name in _measured(table, entries.columns, places):
        values = table.numbers(entries.columns.get(name, name), gaps=True)
        rows, (quantity, opening) = np.flatnonzero(~np.isnan(values)), places[name]
        if not len(rows):
            continue
        part = pd.DataFrame({"series": name, "quantity": quantity, "opening": opening, "value": values[rows]})
        part["origin"] = [table.where(row) for row in rows.tolist()]
        part["time"] = column("time", rows) if quantity == CONCENTRATION else 0.0
        _refuse(part, part.time < 0, "time is negative, but the tracer starts at 0")
        for axis in axes:
            part[axis] = np.nan if opening else column(axis, rows)
        for key in inputs:
            part[f"input {key}"] = entries.inputs[key] if key in entries.inputs else column(key, rows)
        if "run" in entries.columns or "run" in table:
            part["run"] = table.labels(entries.columns.get("run", "run"))[rows]
        else:  # rows with the same inputs are one run
            settings = part[[f"input {key}" for key in inputs]].to_numpy().tolist()
            part["run"] = [
                ", ".join(f"{k} = {x:.15g}" for k, x in zip(inputs, row, strict=True)) or "1"
                for row in settings
            ]
        yield part


def _measured(
    table: DataTable, columns: Mapping[str, str], places: Mapping[str, tuple[str, str]]
) -> list[str]:
    """The series that a table holds. A column that looks like one and is not must not be passed over."""
    names = [name for name in places if columns.get(name, name) in table]
    for header in table.headers:
        taken = replace(table, headers=(header,)).present(columns.get(name, name) for name in names)
        if not taken and re.match(f"{OUTFLOW}|{CONCENTRATION}", header, re.IGNORECASE):
            raise InputError(f"{table.name}: {unknown_name('column', header, places)}")
    if not any(np.isfinite(table.numbers(columns.get(name, name), gaps=True)).any() for name in names):
        raise InputError(
            f"{table.name}: no measurements: expected values in a column {PRESSURE}, {CONCENTRATION}, "
            f"{OUTFLOW}_<boundary> or {CONCENTRATION}_<boundary or well>; name yours in data.columns"
        )
    return names


def _observations(
    rows: pd.DataFrame, run: np.ndarray, run_names: tuple[str, ...], entries: _DataTable
) -> Observations:
    series, names = pd.factorize(rows.series)
    value, held = rows.value.to_numpy(), [str(name) for name in entries.hold_out]
    check_keys("hold_out", held, run_names, "run")
    weight = 1.0 - np.isin(run_names, held)[run]
    if not weight.any():
        raise InputError("data.hold_out: no run is left to fit")
    stated, noise = entries.noise, {}
    stated = (
        stated if isinstance(stated, Mapping) else dict.fromkeys(names, stated) if stated is not None else {}
    )
    check_keys("noise", stated, list(names), "measured column")
    for name, entry in stated.items():
        percent = isinstance(entry, str) and entry.rstrip().endswith("%")
        noise[name] = constant(entry.rstrip("% ") if percent else entry, "data.noise")
        if percent:
            here = series == names.get_loc(name)
            largest = abs(value[here]).max()
            noise[name] *= largest / 100
            weight[here] /= np.maximum(abs(value[here]) / (largest or 1.0), _LEAST_SHARE)
        if noise[name] <= 0:
            raise InputError(
                f"data.noise: the noise of {name} must be positive, but comes to {noise[name]:g}"
            )
    timed = (rows.quantity == CONCENTRATION).to_numpy()
    _refuse(
        rows,
        timed & (rows.time.groupby(run).transform("max") == 0),
        "this run has no concentration after time 0",
    )
    time = rows.time.to_numpy() if timed.any() else np.arange(1.0, len(rows) + 1)
    label = "time" if timed.any() else SCATTERED
    return Observations(
        tuple(names), run_names, series, run, time, value, weight, noise, label, proportional=True
    )


def _refuse(rows: pd.DataFrame, bad: Any, cause: str) -> None:
    if np.any(bad):
        raise InputError(f"{rows.origin.iloc[np.argmax(bad)]}: {cause}")

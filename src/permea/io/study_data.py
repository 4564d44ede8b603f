"""A study's [data]: the runs of a written-out kernel, or direct measurements of closures."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from permea.errors import InputError, unknown_name
from permea.expressions import Formula, array_algebra, parse
from permea.io.documents import Document, Table, validate
from permea.io.study_tables import Finite, Names, Positive
from permea.io.tables import DataTable, read_table
from permea.kernels.direct import DirectModel
from permea.kernels.model import Closure, Model, Observations, Range, Starts
from permea.kernels.stocks import StocksKernel


class MeasurementsTable(Table):
    file: Any = None
    columns: dict[str, str] = Field(default_factory=dict)
    noise: Positive | dict[str, Positive] = Field(default_factory=dict)


class RunsTable(MeasurementsTable):
    run: str | None = None
    time: str = "time"
    inputs: dict[str, Finite] = Field(default_factory=dict)
    initial: dict[str, Any] = Field(default_factory=dict)
    starts: Literal["auto", "exact", "noisy"] = "auto"
    hold_out: list[str | int] | Names = Field(default_factory=list)


class _Measurements(Table):
    data: MeasurementsTable


class _Runs(Table):
    data: RunsTable


@dataclass(frozen=True, eq=False)
class _Rows:
    """A table's rows in order of run, then time."""

    table: DataTable
    order: np.ndarray
    run: np.ndarray
    time: np.ndarray
    first: np.ndarray  # of each run
    names: tuple[str, ...]

    def numbers(self, column: str) -> np.ndarray:
        return self.table.numbers(column, gaps=True)[self.order]

    def refuse(self, bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise InputError(f"{self.table.where(self.order[bad.argmax()])}: {cause}")


def read_runs(kernel: StocksKernel, document: Document, data: Any) -> Model:
    """A long table, with a row for each run and time."""
    from permea.kernels.stocks_model import Runs, StocksModel

    entries = validate(_Runs, _data_of(document)).data
    stocks = [stock.name for stock in kernel.stocks]
    check_keys("columns", entries.columns, [*stocks, *kernel.inputs])
    check_keys("inputs", entries.inputs, kernel.inputs)
    check_keys("initial", entries.initial, stocks)
    tables = read_tables(entries, document, data)
    if len(tables) > 1:
        raise InputError("data.file: the runs of a kernel go in one table")
    rows = _sorted_rows(tables[0], entries)
    inputs = {name: _input(rows, name, ends, entries) for name, ends in kernel.inputs.items()}
    present = _observed_stocks(rows.table, stocks, list(kernel.inputs), entries)
    absent = np.full(len(rows.run), np.nan)
    values = np.array([rows.numbers(present[name]) if name in present else absent for name in stocks])
    names = [*kernel.known, *kernel.inputs, *(constant.name for constant in kernel.unknown)]
    initial = {name: parse(x, f"data.initial.{name}", names) for name, x in entries.initial.items()}
    measured = values[:, rows.first].T
    preset = np.isnan(measured) & np.isin(stocks, list(initial))
    starts = _starts(kernel, rows, values, inputs, preset, entries)
    values[:, rows.first] = np.nan
    observations = _observations(rows, stocks, values, entries)
    model = StocksModel(kernel, Runs(observations, inputs, rows.time[rows.first], starts, preset, initial))
    for closure in kernel.closures:
        if closure.name not in model.rollout.lookups:
            for argument, x, ends in zip(
                closure.arguments, model.knots[closure.name], closure.domain, strict=True
            ):
                cause = f"{argument} is outside closure.{closure.name}.domain, {list(ends)}"
                rows.refuse(_outside(x, ends)[rows.run], cause)
    if kernel.total:
        totals = starts.value[~np.isnan(measured).any(axis=1)].sum(axis=1)
        if (np.abs(totals - np.clip(totals, *kernel.total)) > 0.1 * np.abs(totals).max(initial=0)).any():
            model.notes = ("Some runs start outside kernel.total, so the proofs do not cover them.",)
    return model


def read_measurements(closures: tuple[Closure, ...], document: Document, data: Any) -> Model:
    """Tables with a column for each closure and for each of its arguments."""
    if not closures:
        raise InputError("nothing to fit: a study needs a [kernel], or a [closure.NAME] that was measured")
    entries = validate(_Measurements, _data_of(document)).data
    names = tuple(closure.name for closure in closures)
    check_keys("columns", entries.columns, [*names, *(x for closure in closures for x in closure.arguments)])
    tables = read_tables(entries, document, data)
    measured = [_measured(closure, tables, entries.columns) for closure in closures]
    series = np.repeat(np.arange(len(closures)), [part.shape[1] for part in measured])
    time, value = (np.concatenate([part[row] for part in measured]) for row in (0, -1))
    label = " or ".join(dict.fromkeys(closure.arguments[0] for closure in closures))
    observations = Observations(
        names,
        ("data",),
        series,
        0 * series,
        time,
        value,
        None,
        _noise(entries, names),
        label,
        proportional=True,
    )
    points = {name: tuple(part[:-1]) for name, part in zip(names, measured, strict=True)}
    closures = tuple(
        x if "domain" in document.entries["closure"][x.name] else _on_likely_domain(x, points[x.name])
        for x in closures
    )
    return DirectModel(closures, points, observations)


def _on_likely_domain(closure: Closure, points: tuple[np.ndarray, ...]) -> Closure:
    """An argument that is never negative starts at 0, as most families need."""
    lows = [min([x.min(), *(point[i] for point in closure.through)]) for i, x in enumerate(points)]
    return replace(closure, domain=tuple((0.0 if low >= 0 else -np.inf, np.inf) for low in lows))


def _measured(closure: Closure, tables: list[DataTable], columns: Mapping[str, str]) -> np.ndarray:
    """Rows of arguments and then values, in order of the first argument."""
    column, parts = columns.get(closure.name, closure.name), []
    for table in [table for table in tables if column in table] or tables:
        value = table.numbers(column, gaps=True)
        arguments = [table.numbers(columns.get(name, name), gaps=True) for name in closure.arguments]
        for name, x, ends in zip(closure.arguments, arguments, closure.domain, strict=True):
            if (bad := _outside(x, ends) & ~np.isnan(value)).any():
                cause = f"{name} is empty or outside closure.{closure.name}.domain, {list(ends)}"
                raise InputError(f"{table.where(bad.argmax())}: {cause}")
        parts.append(np.array([*arguments, value])[:, ~np.isnan(value)])
    points = np.concatenate(parts, axis=1)
    if points.shape[1] < 2:
        raise InputError(f"{tables[0].name}: column {column!r} needs at least two values")
    return points[:, np.argsort(points[0], kind="stable")]


def _data_of(document: Document) -> Document:
    return Document({"data": document.entries.get("data", {})}, document.folder, document.name)


def read_tables(entries: MeasurementsTable, document: Document, data: Any) -> list[DataTable]:
    sources = entries.file if data is None else data
    tables = []
    for source in sources if isinstance(sources, list) and sources else [sources]:
        if isinstance(source, str | PathLike):
            tables.append(read_table(document.folder / source if data is None else source))
        elif isinstance(source, pd.DataFrame):
            tables.append(read_table(source))
        else:
            raise InputError(
                "data.file: name the data's file here or with --data (in Python, or give a DataFrame)"
            )
    return tables


def check_keys(key: str, given: Collection[str], valid: Collection[str], kind: str = "name") -> None:
    for name in given:
        if name not in valid:
            raise InputError(f"data.{key}: {unknown_name(kind, name, list(valid)[:30])}")


def _noise(entries: MeasurementsTable, series: Collection[str]) -> dict[str, float]:
    if not isinstance(entries.noise, dict):
        return dict.fromkeys(series, entries.noise)
    check_keys("noise", entries.noise, series, "observed series")
    return entries.noise


def _outside(values: np.ndarray, ends: Range) -> np.ndarray:
    slack = 1e-12 * np.abs(values)
    return ~((values + slack >= ends[0]) & (values - slack <= ends[1]))


def _sorted_rows(table: DataTable, entries: RunsTable) -> _Rows:
    time, column = table.numbers(entries.time), entries.run or "run"
    if entries.run is None and column not in table:
        if (back := np.diff(time) < 0).any():
            cause = "time goes backwards; if a new run starts here, name the column of runs in data.run"
            raise InputError(f"{table.where(int(back.argmax()) + 1)}: {cause}")
        run, names = np.zeros(len(time), dtype=int), ["1"]
    else:
        run, names = pd.factorize(table.labels(column))
    order = np.lexsort((time, run))
    first = np.flatnonzero(np.diff(run[order], prepend=-1))
    return _Rows(table, order, run[order], time[order], first, tuple(names))


def _input(rows: _Rows, name: str, ends: Range, entries: RunsTable) -> np.ndarray:
    """An input's value in each run. It may stand on any or all of the run's rows."""
    if name in entries.inputs:
        values = np.full(len(rows.run), entries.inputs[name])
    else:
        values = rows.numbers(entries.columns.get(name, name))
    by_run = pd.Series(values).groupby(rows.run).first().to_numpy()
    rows.refuse(np.isnan(by_run)[rows.run], f"this run has no value of the input {name}")
    changed = np.abs(values - by_run[rows.run]) > 1e-9 * np.abs(values)
    rows.refuse(changed, f"the input {name} changes within a run, where it must be fixed")
    rows.refuse(_outside(by_run, ends)[rows.run], f"{name} is outside kernel.inputs.{name}, {list(ends)}")
    return np.clip(by_run, *ends)


def _observed_stocks(
    table: DataTable, stocks: list[str], inputs: list[str], entries: RunsTable
) -> dict[str, str]:
    """The column of each stock that has one. A likely misspelling must not pass for an unobserved stock."""
    wanted = {name: entries.columns.get(name, name) for name in [*stocks, *inputs]}
    found = table.present([*wanted.values(), entries.time, entries.run or "run"])
    present = {name: wanted[name] for name in stocks if wanted[name] in found or name in entries.columns}
    spare = [header for header in table.headers if not difflib.get_close_matches(header, found, cutoff=0.99)]
    for name in stocks:
        unmentioned = name not in present and name not in entries.initial
        near = difflib.get_close_matches(name, spare, cutoff=0.7) if unmentioned else []
        if near or not present:
            raise InputError(
                f"{table.name}: {unknown_name('column', name, near or table.headers)}; "
                f"name it in data.columns, or if {name} was not observed, give its start in data.initial"
            )
    return present


def _observations(rows: _Rows, stocks: list[str], values: np.ndarray, entries: RunsTable) -> Observations:
    seen = ~np.isnan(values)
    names = tuple(name for name, kept in zip(stocks, seen.any(axis=1), strict=True) if kept)
    series, row = np.nonzero(seen[seen.any(axis=1)])
    held = [str(name) for name in entries.hold_out]
    check_keys("hold_out", held, rows.names, "run")
    weight = 1.0 - np.isin(rows.names, held)[rows.run[row]]
    if not (weight * (rows.time[row] > rows.time[rows.first][rows.run[row]])).any():
        raise InputError(f"{rows.table.name}: no stock is observed after the start of any fitted run")
    noise, time = _noise(entries, names), rows.time[row]
    return Observations(
        names,
        rows.names,
        series,
        rows.run[row],
        time,
        values[seen],
        weight,
        noise,
        entries.time,
        proportional=True,
    )


def _starts(
    kernel: StocksKernel,
    rows: _Rows,
    values: np.ndarray,
    inputs: Mapping[str, np.ndarray],
    preset: np.ndarray,
    entries: RunsTable,
) -> Starts:
    measured = values[:, rows.first].T
    given = {**kernel.known, **inputs}

    def limits(formulas: list[Formula | None], absent: float) -> np.ndarray:
        ends = [
            x.evaluate(given, array_algebra(np)) if x and x.names <= given.keys() else absent
            for x in formulas
        ]
        return np.array([np.broadcast_to(end, len(measured)) for end in ends]).T

    lower = limits([stock.lower for stock in kernel.stocks], -np.inf)
    upper = limits([stock.upper for stock in kernel.stocks], np.inf)
    earliest = pd.DataFrame(values.T).groupby(rows.run).first()
    guess = earliest.fillna(earliest.mean()).fillna(0.1 * earliest.abs().max().max()).to_numpy()
    missing = np.isnan(measured)
    return Starts(
        names=tuple(stock.name for stock in kernel.stocks),
        value=np.where(missing, np.clip(guess, lower, upper), measured),
        unknown=missing & ~preset,
        doubtful=~missing & ((measured != 0) | (entries.starts == "noisy")),
        lower=lower,
        upper=upper,
        noisy={"auto": None, "exact": False, "noisy": True}[entries.starts],
    )

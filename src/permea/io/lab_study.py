"""Studies of laboratory experiments: a set-up, the experiments that vary it, closures and data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from permea.errors import InputError, unknown_name
from permea.io import lab_column, lab_coreflood, lab_richards
from permea.io.documents import Document, Table, validate
from permea.io.lab_data import DataEntries, HoldOutTable, Series, read_series, unused_columns
from permea.io.lab_entries import Entries, read_part
from permea.io.lab_setup import Material, Measured, Setup
from permea.io.study_tables import ClosureTable
from permea.io.tables import DataTable, read_table
from permea.io.units import read_unit
from permea.kernels.lab.experiment import Experiment, Points
from permea.kernels.lab.model import Direct, LabModel
from permea.kernels.lab.timeline import Timeline
from permea.kernels.model import Observations

MAX_OBSERVATIONS = 500_000
_READERS = {"column": lab_column, "coreflood": lab_coreflood, "richards": lab_richards}
_DIRECT_RUN = "measured directly, against the law's argument"


class LabTable(Table):
    kernel: dict[str, Any]
    experiment: Annotated[dict[str, dict[str, Any]], Field(max_length=50)] = Field(default_factory=dict)
    closure: dict[str, ClosureTable] = Field(default_factory=dict)
    data: dict[str, Any] = Field(default_factory=dict)


def read_lab_study(document: Document, data: Any) -> LabModel:
    """The model of a study whose kernel is a column, a core flood or a soil sample."""
    study = validate(LabTable, document)
    reader = _READERS[study.kernel["type"]]
    for name in study.closure.keys() - set(reader.LAWS):
        raise InputError(f"closure: {unknown_name('closure', name, reader.LAWS)}")
    for name in study.closure.keys() & {"theta", "krw", "kro"}:
        key = f"closure.{name}.unit"
        if not np.isclose(read_unit(study.closure[name].unit or "", key).size_as("plain number", key), 1):
            raise InputError(f"{key}: this law is a fraction, without a unit")
    common = {key: entry for key, entry in study.kernel.items() if key != "type"}
    table_of = _table_reader(document)
    setups, series, holding, notes = [], [], [], list[str]()
    for name, own in (study.experiment or {"1": {}}).items():
        entries = Entries(common, {key: x for key, x in own.items() if key != "data"}, name, document.folder)
        entries.allow(reader.KEYS)
        setups.append(reader.read_setup(entries, study.closure))
        key = f"experiment.{name}.data" if "data" in own else "data"
        merged = _data_entries(study, own.get("data", {}), data, key)
        notes += unused_columns(setups[-1], merged, key, table_of)
        series.append(list(read_series(setups[-1], merged, key, table_of)))
        if isinstance(merged.hold_out, HoldOutTable):
            holding.append(any(not each.weight.all() for each in series[-1]))
    if holding and not any(holding):
        raise InputError("data.hold_out: no measurement falls within it")
    material = reader.read_material(setups, study.closure, _measured(series))
    return _model(setups, series, material._replace(notes=(*dict.fromkeys(notes), *material.notes)))


def _data_entries(study: LabTable, own: Any, data: Any, key: str) -> DataEntries:
    """An experiment's own entries of [data] replace the study's."""
    if not isinstance(own, Mapping):
        raise InputError(f"{key}: expected a table, got {own!r:.60}")
    if data is not None and "file" in own:
        raise InputError(f"{key}.file: --data cannot stand for several experiments' own files; use --set")
    given = {} if data is None else {"file": _Given(data)}
    entries = read_part(DataEntries, {**study.data, **given, **own}, key)
    if len(study.experiment) > 1 and not entries.run and not {"file", "series"} & own.keys():
        raise InputError(f"{key}: give each experiment its own data.file, or name their column in data.run")
    return entries


class _Given:
    """Data from the caller, whose path is not relative to the study."""

    def __init__(self, source: Any) -> None:
        self.source = source


def _table_reader(document: Document) -> Callable[[Any], DataTable]:
    """Reads each file once."""
    tables: dict[Any, DataTable] = {}

    def table_of(entry: Any) -> DataTable:
        source = entry.source if isinstance(entry, _Given) else entry
        if isinstance(source, pd.DataFrame):
            return read_table(source)
        if not isinstance(source, str | PathLike):
            raise InputError(
                "data.file: name the data's file here or with --data (in Python, or give a DataFrame)"
            )
        path = source if isinstance(entry, _Given) else document.folder / source
        if path not in tables:
            tables[path] = read_table(path)
        return tables[path]

    return table_of


def _measured(series: Sequence[Sequence[Series]]) -> Measured:
    for run in series:
        if not any(each.probe and each.si_place.any() for each in run):
            raise InputError("data: every experiment needs a measurement after time 0")
    flat = [each for run in series for each in run]
    if sum(each.value.size for each in flat) > MAX_OBSERVATIONS:
        raise InputError(f"data: at most {MAX_OBSERVATIONS:,} values can be fitted; thin or average them")
    timed = [each for each in flat if each.probe]
    if not any(each.weight.any() for each in timed):
        raise InputError("data.hold_out: leaves nothing to fit")
    arguments = np.concatenate([[], *(each.si_place for each in flat if not each.probe)])
    return Measured(max(each.si_place.max(initial=0) for each in timed), timed[0].place_unit, arguments)


def _model(setups: Sequence[Setup], series: Sequence[Sequence[Series]], material: Material) -> LabModel:
    timed = [[each for each in run if each.probe] for run in series]
    experiments = [_experiment(setup, run) for setup, run in zip(setups, timed, strict=True)]
    direct, direct_series = [], list[Series]()
    for setup, run in zip(setups, series, strict=True):
        for each in run:
            if not each.probe and not any(_same(each, other) for other in direct_series):
                law, argument = each.quantity.reading, each.si_place / setups[0].argument_unit.size
                if argument.min() < material.knots[0] - 1e-9 or argument.max() > material.knots[-1] * (
                    1 + 1e-9
                ):
                    raise InputError(f"data.series.{each.name}.of: lies outside the domain of {law}")
                direct.append(Direct(law, argument, setup.entries.unknown[law].factor / each.size))
                direct_series.append(each)
    runs = dict(zip((setup.entries.name for setup in setups), timed, strict=True))
    observations = _observations(runs | ({_DIRECT_RUN: direct_series} if direct else {}))
    constants = {constant.name: constant for setup in setups for constant in setup.entries.constants}
    closures, knots, notes, given = material
    return LabModel(
        experiments, direct, observations, closures, list(constants.values()), knots, notes, given
    )


def _same(one: Series, other: Series) -> bool:
    """Experiments that share [data] must not count its direct measurements more than once."""
    return one.name == other.name and np.array_equal(one.value, other.value)


def _experiment(setup: Setup, series: Sequence[Series]) -> Experiment:
    probes = tuple(dict.fromkeys(each.probe for each in series if each.probe))
    counts = [each.value.size for each in series]
    points = Points(
        np.repeat([probes.index(each.probe) for each in series], counts),
        np.concatenate([each.si_place for each in series]),
        np.repeat([each.quantity.factor / each.size for each in series], counts),
        np.concatenate([each.quantity.offset(each.si_place) / each.size for each in series]),
    )
    timeline = Timeline(setup.controls, float(points.time.max()))
    return setup.experiment(
        setup.physics(probes), setup.entries.known, setup.entries.unknown, timeline, points
    )


def _observations(runs: Mapping[str, Sequence[Series]]) -> Observations:
    flat = [each for run in runs.values() for each in run]
    first: dict[str, Series] = {}
    for each in flat:
        if not np.isclose(first.setdefault(each.name, each).unit.size, each.unit.size, atol=0):
            raise InputError(f"data.series.{each.name}: inconsistent units between experiments")
    for name, each in first.items():
        if each.noise is None and sum(other.weight.sum() for other in flat if other.name == name) in (1, 2):
            raise InputError(
                f"data.series.{name}.noise: needed, as so few values cannot show their own noise"
            )
    names, counts = tuple(first), [each.value.size for each in flat]
    units = dict.fromkeys(each.place_unit.text for each in flat if each.probe)
    return Observations(
        names,
        tuple(runs),
        np.repeat([names.index(each.name) for each in flat], counts),
        np.repeat(np.arange(len(runs)), [sum(each.value.size for each in run) for run in runs.values()]),
        np.concatenate([each.place for each in flat]),
        np.concatenate([each.value for each in flat]),
        np.concatenate([each.weight for each in flat]),
        {each.name: each.noise for each in flat if each.noise is not None},
        f"time ({' or '.join(units)})",
    )

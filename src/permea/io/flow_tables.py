"""The tables that add to a problem file: `[nonlinear]` for a k(u), and `[tracer]`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field as Entry

from permea.errors import InputError, unknown_name
from permea.expressions import constant, parse
from permea.io.documents import Document, Table, validate
from permea.io.parameters import with_values_filled_in
from permea.io.problem_file import ADDED_TABLES
from permea.kernels.flow.law import Law
from permea.kernels.flow.tracer import Tracer, well_names
from permea.problem.fields import Field
from permea.problem.problem import Problem

_MAX_SWITCHES = 1000


class _NonlinearTable(Table):
    k: Any


class _TracerTable(Table):
    porosity: Any
    bulk_density: Any = None
    sorbed: Any = None
    initial: Any = 0
    inlet: Any = 1
    entries: Annotated[list[str], Entry(min_length=1)] | str | None = Entry(None, alias="from")
    until: Any = None


class _Tables(Table):
    nonlinear: _NonlinearTable | None = None
    tracer: _TracerTable | None = None


def read_additions(
    document: Document, problem: Problem, given: Collection[str] = (), unknown: Collection[str] = ()
) -> tuple[Law | None, Tracer | None]:
    """The k(u) and the tracer. In a study their formulas may read the names `given` and `unknown`."""
    filled = with_values_filled_in(document)
    tables = validate(_Tables, filled.without(filled.entries.keys() - set(ADDED_TABLES)))
    names = [*given, *unknown]
    with document.blamed():
        k = _law(tables.nonlinear.k, "nonlinear.k", "u", names) if tables.nonlinear else None
        return k, _tracer(tables.tracer, problem, given, names) if tables.tracer else None


def _law(source: Any, key: str, argument: str, names: Collection[str]) -> Law:
    return Law(argument, Field(key, source if callable(source) else parse(source, key, [argument, *names])))


def _tracer(table: _TracerTable, problem: Problem, given: Collection[str], names: Collection[str]) -> Tracer:
    if table.sorbed is not None and table.bulk_density is None:
        raise InputError("tracer.bulk_density: this entry is required, since the tracer sorbs")
    entries = (table.entries,) if isinstance(table.entries, str) else table.entries and tuple(table.entries)
    valid = [*problem.reported_boundaries, *well_names(problem)]
    for name in entries or ():
        if name not in valid:
            raise InputError(f"tracer.from: {unknown_name('boundary or well', name, valid)}")
    until = None if table.until is None else constant(table.until, "tracer.until")
    if until is not None and until <= 0:
        raise InputError(f"tracer.until: must be positive, got {until:g}")
    return Tracer(
        Field.of(table.porosity, "tracer.porosity", problem.dimension, names),
        Field.of(table.bulk_density or 0, "tracer.bulk_density", problem.dimension, names),
        Field.of(table.initial, "tracer.initial", problem.dimension, given),
        None if table.sorbed is None else _law(table.sorbed, "tracer.sorbed", "C", names),
        _inlet(table.inlet, given),
        entries or None,
        until,
    )


def _inlet(entry: Any, names: Collection[str]) -> tuple[tuple[Field, Field], ...]:
    rows = entry if isinstance(entry, list) else [[0, entry]]
    if not 0 < len(rows) <= _MAX_SWITCHES or not all(isinstance(row, list) and len(row) == 2 for row in rows):
        raise InputError(
            f"tracer.inlet: expected a concentration, or up to {_MAX_SWITCHES} pairs [time, concentration]"
        )

    def number(source: Any) -> Field:
        return Field("tracer.inlet", parse(source, "tracer.inlet", names))

    return tuple((number(time), number(concentration)) for time, concentration in rows)

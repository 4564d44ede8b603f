"""A study of `type = "flow"`: a problem file with unknowns, and what was measured in it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt

from permea.errors import InputError
from permea.io.documents import Document, Table, validate
from permea.io.flow_data import read_flow_data
from permea.io.flow_tables import read_additions
from permea.io.parameters import parameter_ranges
from permea.io.problem_file import ADDED_TABLES, read_template
from permea.io.study_file import check_names
from permea.io.study_tables import ClosureTable, ConstantTable, Finite, Names, Positive
from permea.kernels.flow.field import SmoothField
from permea.kernels.flow.law import names_in
from permea.kernels.flow.staging import flow_model
from permea.kernels.flow.study import CONCENTRATION, FlowStudy
from permea.kernels.model import UNBOUNDED, Closure, Model
from permea.problem.fields import AXES
from permea.problem.problem import Problem

_STUDY_TABLES = ("kernel", "closure", "data")
_POSITIVE = (0.0, math.inf)
_K_FAMILIES = ("constant", "proportional", "linear", "exponential", "corey")
_ISOTHERMS = ("proportional", "langmuir", "freundlich", "hill")


def _per_axis(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _counts(value: Any) -> Any:
    return value.lower().split("x") if isinstance(value, str) else _per_axis(value)


class _FieldTable(Table):
    length: Annotated[list[Positive], BeforeValidator(_per_axis)] | None = None


class _KernelTable(Table):
    type: str
    cells: Annotated[tuple[PositiveInt, ...], BeforeValidator(_counts)] | None = None
    constants: Annotated[dict[str, Finite | ConstantTable], Field(max_length=200)] = Field(
        default_factory=dict
    )
    inputs: Names = Field(default_factory=list)
    field: bool | _FieldTable = False


class _Study(Table):
    kernel: _KernelTable
    closure: dict[str, ClosureTable] = Field(default_factory=dict)
    data: Any = None


def read_flow_study(document: Document, data: Any) -> Model:
    tables = validate(_Study, document.without(document.entries.keys() - set(_STUDY_TABLES)))
    kernel, reserved = tables.kernel, {"the flow's own variables": [*AXES, "u", "C"]}
    check_names(
        {
            **reserved,
            "kernel.constants": kernel.constants,
            "kernel.inputs": kernel.inputs,
            "closure": tables.closure,
        }
    )
    known = {name: x for name, x in kernel.constants.items() if not isinstance(x, ConstantTable)}
    unknown = {name: x.declare(name) for name, x in kernel.constants.items() if isinstance(x, ConstantTable)}
    given = [*known, *kernel.inputs]
    for name in parameter_ranges(document):
        raise InputError(f"parameters.{name}: a study has no ranges here; to fit it, use kernel.constants")
    problem, rates = read_template(document.without([*_STUDY_TABLES, *ADDED_TABLES]), [*given, *unknown])
    k, tracer = read_additions(document, problem, given, unknown)
    observations, sites, inputs = read_flow_data(document, data, problem, kernel.inputs)
    study = FlowStudy(
        problem,
        rates,
        tuple({**known, **run} for run in inputs),
        tuple(unknown.values()),
        observations,
        sites,
        k,
        tracer,
        _closure(tables.closure),
        _field(kernel.field, problem),
    )
    _check_parts(study)
    return flow_model(study, kernel.cells)


def _closure(tables: Mapping[str, ClosureTable]) -> Closure | None:
    if not tables:
        return None
    if len(tables) > 1:
        raise InputError("closure: a flow study learns one law, k(u) or an isotherm")
    ((name, table),) = tables.items()
    if table.of == ["u"]:
        decades = table.range is None and not table.through
        usual = Closure(name, ("u",), (UNBOUNDED,), _POSITIVE, families=_K_FAMILIES, log_value=decades)
        closure = table.declare(name, usual)
    elif table.of == ["C"]:
        closure = table.declare(name, Closure(name, ("C",), (UNBOUNDED,), _POSITIVE, families=_ISOTHERMS))
        shape = tuple(dict.fromkeys(("increasing", *closure.shape[0])))
        if "decreasing" in shape:
            raise InputError(f"closure.{name}.shape: an isotherm cannot decrease")
        through = tuple(dict.fromkeys([(0.0, 0.0), *closure.through]))
        closure = replace(closure, shape=(shape,), through=through)
    else:
        raise InputError(f'closure.{name}.of: expected "u", for a factor k(u) on K, or "C", for an isotherm')
    if closure.range[0] < 0:
        raise InputError(f"closure.{name}.range: this law cannot be negative")
    return closure


def _field(entry: bool | _FieldTable, problem: Problem) -> SmoothField | None:
    if entry is False:
        return None
    bounds, lengths = problem.domain.bounds, None if entry is True else entry.length
    if lengths is not None and len(lengths) not in (1, len(bounds)):
        raise InputError(f"kernel.field.length: expected one length, or one for each of {len(bounds)} axes")
    return SmoothField.over(bounds, None if lengths is None else np.resize(lengths, len(bounds)))


def _check_parts(study: FlowStudy) -> None:
    """Refuse parts that do not go together, and unknowns that nothing reads."""
    closure, tracer = study.closure, study.tracer
    if (study.sites.quantity == CONCENTRATION).any() != (tracer is not None):
        cause = (
            "needs measured concentrations"
            if tracer
            else "this table is required, since concentrations are measured"
        )
        raise InputError(f"tracer: {cause}")
    if tracer and (study.field or study.learns_k):
        raise InputError(
            "tracer: a field or a k(u) is learned from pressures and outflows, in a study of its own"
        )
    if closure and study.learns_k and study.k:
        raise InputError(
            f"nonlinear: k(u) is given here and also to be learned as closure.{closure.name}; keep one"
        )
    if closure and not study.learns_k:
        if tracer is None:
            raise InputError(f"tracer: this table is required, to learn the isotherm {closure.name}")
        if tracer.sorbed:
            raise InputError(
                f"tracer.sorbed: the isotherm is given, and also learned as closure.{closure.name}; keep one"
            )
        if tracer.bulk_density.constant == 0:
            raise InputError("tracer.bulk_density: this entry is required, since the tracer sorbs")
    laws = [law.field for law in (study.k, tracer and tracer.sorbed) if law]
    fields = [tracer.porosity, tracer.bulk_density] if tracer else []
    for name in (
        study.guesses.keys() - study.permeability_names - study.drive_names - names_in(*laws, *fields)
    ):
        raise InputError(f"kernel.constants.{name}: no formula reads this constant")

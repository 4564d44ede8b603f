"""Study files: a kernel, its closures and its data."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from permea.errors import InputError, unknown_name
from permea.expressions import CONSTANTS, FUNCTIONS, Call, Formula, Number, parse, walk
from permea.io.documents import Document, Overrides, Source, Table, read_document, validate
from permea.io.study_callables import as_text
from permea.io.study_tables import ClosureTable, ConstantTable, Ends, Finite, Positive, check_families
from permea.kernels.model import Closure, Model, Range
from permea.kernels.stocks import Stock, StocksKernel, Transfer

LABORATORY_KERNELS = ("column", "coreflood", "richards")
_RESERVED = {*FUNCTIONS, *CONSTANTS, "and", "or", "inf", "nan", "neg", "number"}
_TABLE_COLUMNS = ("value", "low", "high", "network")


class TransferTable(Table):
    source: str | None = Field(None, alias="from")
    to: str | None = None
    rate: Any


class KernelTable(Table):
    type: str = "stocks"
    dt: Positive
    constants: dict[str, Finite | ConstantTable] = Field(default_factory=dict)
    inputs: dict[str, Ends] = Field(default_factory=dict)
    stocks: Annotated[dict[str, tuple[Any, Any]], Field(min_length=1, max_length=200)]
    total: Ends | None = None
    transfer: Annotated[list[TransferTable], Field(min_length=1, max_length=1000)]


class StudyTable(Table):
    kernel: KernelTable | None = None
    closure: Annotated[dict[str, ClosureTable], Field(max_length=12)] = Field(default_factory=dict)
    data: Any = None


def read_study(source: Source, data: Any = None, overrides: Overrides = None) -> tuple[Model, Document]:
    """The model that a study describes. `data`, a path or a DataFrame, replaces the study's own."""
    document = read_document(source, overrides)
    with document.blamed():
        model = _model(document, data)
        if not model.closures and not model.constants:
            raise InputError("nothing to fit: declare a [closure.NAME], or a constant as { guess = ... }")
        for closure in model.closures:
            check_families(closure, [constant.name for constant in model.constants])
    return model, document


def read_kernel(source: Source, overrides: Overrides = None) -> tuple[StocksKernel, Document]:
    """The written-out kernel of a study, without its data."""
    document = read_document(source, overrides)
    with document.blamed():
        if kernel_type(document) != "stocks":
            raise InputError("kernel: only a kernel written out as stocks and transfers can be proved")
        return _kernel(validate(StudyTable, document)), document


def _model(document: Document, data: Any) -> Model:
    kind = kernel_type(document)
    if kind in LABORATORY_KERNELS:
        from permea.io.lab_study import read_lab_study

        return read_lab_study(document, data)
    if kind == "flow":
        from permea.io.flow_study import read_flow_study

        return read_flow_study(document, data)
    from permea.io.study_data import read_measurements, read_runs

    study = validate(StudyTable, document)
    if kind == "direct":
        return read_measurements(_closures(study), document, data)
    return read_runs(_kernel(study), document, data)


def kernel_type(document: Document) -> str:
    kernel = document.entries.get("kernel")
    if kernel is None:
        return "direct"
    kind, kinds = (
        kernel.get("type", "stocks") if isinstance(kernel, dict) else "stocks",
        ("stocks", *LABORATORY_KERNELS, "flow"),
    )
    if kind not in kinds:
        raise InputError(f"kernel.type: {unknown_name('kernel type', str(kind), kinds)}")
    return kind


def _closures(study: StudyTable, ranges: dict[str, Range] | None = None) -> tuple[Closure, ...]:
    closures = tuple(table.declare(name, ranges=ranges) for name, table in study.closure.items())
    check_names({"closure": study.closure})
    for closure in closures:
        check_names({f"closure.{closure.name}.of": closure.arguments})
        if taken := set(closure.arguments) & set(_TABLE_COLUMNS):
            raise InputError(
                f"closure.{closure.name}.of: {taken.pop()!r} names a column of the result; rename it"
            )
    return closures


def _kernel(study: StudyTable) -> StocksKernel:
    table = study.kernel
    assert table is not None
    groups = {f"kernel.{key}": getattr(table, key) for key in ("constants", "inputs", "stocks")}
    check_names({**groups, "closure": study.closure})
    fixed = [*table.constants, *table.inputs]
    stocks = tuple(_stock(name, ends, fixed) for name, ends in table.stocks.items())
    ranges = {x.name: (_number(x.lower, -math.inf), _number(x.upper, math.inf)) for x in stocks}
    closures = _closures(study, ranges | table.inputs)
    arities = {closure.name: len(closure.arguments) for closure in closures}
    kernel = StocksKernel(
        dt=table.dt,
        stocks=stocks,
        transfers=tuple(
            _transfer(transfer, f"kernel.transfer.{index}", list(table.stocks), fixed, arities)
            for index, transfer in enumerate(table.transfer)
        ),
        inputs=dict(table.inputs),
        known={name: x for name, x in table.constants.items() if not isinstance(x, ConstantTable)},
        unknown=tuple(x.declare(name) for name, x in table.constants.items() if isinstance(x, ConstantTable)),
        closures=closures,
        total=table.total,
    )
    nodes = [node for transfer in kernel.transfers for node in walk(transfer.rate.tree)]
    for name in arities.keys() - {node.operator for node in nodes if isinstance(node, Call)}:
        raise InputError(f"closure.{name}: no transfer's rate calls it")
    return kernel


def check_names(groups: dict[str, Iterable[str]]) -> None:
    owners: dict[str, str] = {}
    for key, names in groups.items():
        for name in names:
            if not name.isidentifier() or name in _RESERVED:
                raise InputError(
                    f"{key}: {name!r} cannot be a name: use letters, digits and _, and no built-in's name"
                )
            if owners.setdefault(name, key) != key:
                raise InputError(f"{key}: {name!r} is already a name in {owners[name]}")


def _stock(name: str, ends: tuple[Any, Any], names: list[str]) -> Stock:
    def limit(end: Any, absent: float) -> Formula | None:
        return None if end in (absent, str(absent)) else parse(end, f"kernel.stocks.{name}", names)

    if all(isinstance(end, int | float) for end in ends) and ends[0] > ends[1]:
        raise InputError(f"kernel.stocks.{name}: expected [low, high] with low <= high, got {list(ends)}")
    return Stock(name, limit(ends[0], -math.inf), limit(ends[1], math.inf))


def _number(limit: Formula | None, absent: float) -> float:
    return limit.tree.value if limit and isinstance(limit.tree, Number) else absent


def _transfer(
    table: TransferTable, key: str, stocks: list[str], fixed: list[str], arities: dict[str, int]
) -> Transfer:
    for entry, name in (("from", table.source), ("to", table.to)):
        if name is not None and name not in stocks:
            raise InputError(f"{key}.{entry}: {unknown_name('stock', name, stocks)}")
    if table.source == table.to:
        raise InputError(f"{key}: needs `from`, `to` or both, and they must differ")
    rate = as_text(table.rate, f"{key}.rate", arities)
    return Transfer(table.source, table.to, parse(rate, f"{key}.rate", [*stocks, *fixed], arities))

"""Who is in a sweep: the rows of a table, a set of files, or resamples of a study's data."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from permea.errors import InputError, unknown_name
from permea.io.documents import Document, Overrides, read_document
from permea.io.parameters import parameter_ranges, unread_parameters
from permea.io.tables import DataTable, read_table

MAX_MEMBERS = 100_000
NAME = "member"
Files = str | PathLike[str] | Sequence[str | PathLike[str]]

_NUMBER_LIKE = re.compile(r"[-+\d\s.,'()eE]*")


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)  # its columns in the sweep's table
    overrides: Overrides = None
    data: Path | None = None  # in place of a study's own
    resample: int | None = None  # numbers a bootstrap sample

    def document(self, shared: Document) -> Document:
        """Its own input, which must be one problem and not a family."""
        own = read_document(shared, self.overrides)
        for name in parameter_ranges(own):
            raise InputError(
                f"{own.name}: parameters.{name} has a range; give its values in a column {name!r} of "
                f"--table, or one value with --set parameters.{name}=VALUE"
            )
        return own


def is_study(document: Document) -> bool:
    return "kernel" in document.entries or "closure" in document.entries


def members_of(document: Document, table: Any, files: Files | None, bootstrap: int | None) -> list[Member]:
    if sum(way is not None for way in (table, files, bootstrap)) != 1:
        raise InputError("give exactly one of --table, --files and --bootstrap")
    if table is not None:
        members = _rows(document, _table(table))
    elif files is not None:
        members = _files(document, _paths(files))
    else:
        assert bootstrap is not None
        if not is_study(document):
            raise InputError(f"--bootstrap resamples a study's data, but {document.name} is a problem file")
        _check_count(bootstrap, "--bootstrap")
        members = [Member(str(number), resample=number) for number in range(1, bootstrap + 1)]
    return members


def _table(source: Any) -> DataTable:
    if isinstance(source, Mapping):
        try:
            source = pd.DataFrame(source)
        except ValueError as error:
            raise InputError(f"--table: {error}") from None
    if not isinstance(source, str | PathLike | pd.DataFrame):
        raise InputError(f"--table: expected a file, a DataFrame or a mapping of columns, got {source!r:.60}")
    return read_table(source)


def _rows(document: Document, table: DataTable) -> list[Member]:
    _check_count(len(table), table.name)
    shortcuts = _shortcuts(document)
    keys = {name: shortcuts[name] for name in table.present(shortcuts)}
    keys |= {header: header for header in table.headers if "." in header and " " not in header}
    known = [*keys, NAME]
    for header in filter(None, table.headers):
        if not read_table(pd.DataFrame({header: [0]})).present(known):
            raise InputError(
                f"{table.name}: {unknown_name('column', header, [*shortcuts, NAME])}; a column may also be "
                "any dotted key of the input, such as boundary.0.pressure"
            )
    if not keys:
        raise InputError(f"{table.name}: no column sets anything")
    columns = {name: _values(table, name) for name in keys}
    names = table.labels(NAME) if NAME in table else [str(row + 1) for row in range(len(table))]
    if (repeated := pd.Series(names).duplicated()).any():
        row = int(repeated.argmax())
        raise InputError(f"{table.where(row)}: the member {names[row]!r} is named twice")
    rows = [{name: values[row] for name, values in columns.items()} for row in range(len(table))]
    overrides = [[f"{keys[column]}={value}" for column, value in row.items()] for row in rows]
    idle = {f"parameters.{name}" for name in unread_parameters(document)} & set(keys.values())
    if idle and not any(
        isinstance(value, str) for value in rows[0].values()
    ):  # a column's formulas may read it
        raise InputError(f"{document.name}: {min(idle)}: no formula reads this parameter")
    return list(map(Member, names, rows, overrides))


def _shortcuts(document: Document) -> dict[str, str]:
    """The dotted key of each name that the input declares."""
    shortcuts: dict[str, str] = {}
    for key in ("parameters", "kernel.constants"):
        table: Any = document.entries
        for part in key.split("."):
            table = table.get(part) if isinstance(table, dict) else None
        shortcuts |= {name: f"{key}.{name}" for name in (table if isinstance(table, dict) else ())}
    return shortcuts


def _values(table: DataTable, name: str) -> list[Any]:
    """A column of numbers, or else of what `--set` takes: formulas, names of files, lists."""
    try:
        numbers = table.numbers(name).tolist()
    except InputError:
        labels = list(table.labels(name))
        if all(map(_NUMBER_LIKE.fullmatch, labels)):
            raise  # such as 2.000 among decimal commas, which is not to be guessed at
        return labels
    return [int(number) if number.is_integer() and abs(number) < 1e15 else number for number in numbers]


def _paths(files: Files) -> list[Path]:
    paths: list[Path] = []
    for given in map(Path, [files] if isinstance(files, str | PathLike) else files):
        matches = given.iterdir() if given.is_dir() else [given] if given.exists() else glob.glob(str(given))  # noqa: PTH207
        found = sorted(path for path in map(Path, matches) if path.is_file() and path.name[0] != ".")
        if not found:
            raise InputError(f"--files {given}: no files found")
        paths += found
    _check_count(len(paths), "--files")
    return list(dict.fromkeys(paths))


def _files(document: Document, paths: list[Path]) -> list[Member]:
    alike = len({path.name for path in paths}) < len(paths)
    named = {str(path) if alike else path.name: path.absolute() for path in paths}
    if is_study(document):
        return [Member(name, data=path) for name, path in named.items()]
    key = _file_key(document)
    return [Member(name, overrides={key: path}) for name, path in named.items()]


def _file_key(document: Document) -> str:
    for table, key in (("permeability", "cells"), ("domain", "grid"), ("domain", "mesh")):
        if isinstance(document.entries.get(table), dict) and key in document.entries[table]:
            return f"{table}.{key}"
    raise InputError(
        f"{document.name}: --files replaces permeability.cells, domain.grid or domain.mesh, "
        "but the input has none of them"
    )


def _check_count(count: int, source: str) -> None:
    if not 1 <= count <= MAX_MEMBERS:
        raise InputError(f"{source}: a sweep has from 1 to {MAX_MEMBERS:,} members, not {count:,}")

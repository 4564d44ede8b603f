"""The one reader of users' tables: delimited text, workbooks, PFLOTRAN output and DataFrames."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from permea.errors import InputError, unknown_name
from permea.io.pflotran import as_plain_text, read_observed_regions
from permea.io.tables_cells import GAPS, read_number
from permea.io.tables_layout import OPENING_LINES, SPACES, Layout, find_layout, split, without_notes

MAX_BYTES = 2**30
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_HEADER = re.compile(
    r"(?P<head>.+?)\s*(\[(?P<square>[^\]]*)\]|\((?P<round>.*)\)|(, | / )(?P<bare>.+))(?P<tail>.*)"
)


@dataclass(frozen=True, eq=False)
class DataTable:
    """Columns are found by name, whatever their letter case, spaces, underscores or unit."""

    name: str
    headers: tuple[str, ...]
    lines: np.ndarray  # where each row stands in the source, from 1
    _frame: pd.DataFrame
    _text: Callable[[int], pd.Series]  # a column as it was written
    _mark: str = "."
    _row_word: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name)[1])

    def present(self, names: Iterable[str]) -> list[str]:
        """Those names that have a column. Given `c` and `C`, a column `C` counts for `C` alone."""
        found = {name: self._matches(name) for name in names}
        return [
            name
            for name, (looseness, columns) in found.items()
            if columns
            and not any(other == columns and closer < looseness for closer, other in found.values())
        ]

    def where(self, row: int) -> str:
        """The start of a message about one row."""
        return f"{self.name}, {self._row_word} {self.lines[row]}"

    def unit(self, name: str) -> str | None:
        parts = _HEADER.fullmatch(self.headers[self._column(name)])
        return ((parts["square"] or parts["round"] or parts["bare"] or "").strip() or None) if parts else None

    def numbers(self, name: str, *, gaps: bool = False) -> np.ndarray:
        """A column of finite numbers. With `gaps`, an empty cell is NaN; without, it is refused."""
        column = self._column(name)
        cells = self._frame.iloc[:, column]
        if cells.dtype.kind in "iuf" and self._mark == ".":
            values = cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
        else:
            values = self._spelled_numbers(column)
        self._refuse(np.isinf(values), column, "is not a finite number")
        if not gaps:
            self._refuse(np.isnan(values), column, "is empty")
        return values

    def labels(self, name: str) -> np.ndarray:
        """A column as text, such as the names of runs. An empty cell is refused."""
        column = self._column(name)
        codes, distinct = pd.factorize(self._text(column))
        labels = np.array([label.strip() for label in distinct], dtype=object)[codes]
        self._refuse(labels == "", column, "is empty")
        return labels

    def _spelled_numbers(self, column: int) -> np.ndarray:
        codes, distinct = pd.factorize(self._text(column))
        values = np.empty(len(distinct))
        for code, cell in enumerate(distinct.tolist()):
            try:
                values[code] = read_number(cell, self._mark)
            except ValueError as cause:
                self._refuse(codes == code, column, f"holds {cell[:40]!r}, which {cause}")
        return values[codes]

    def _refuse(self, bad: np.ndarray, column: int, cause: str) -> None:
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: column {self.headers[column]!r} {cause}")

    def _matches(self, name: str) -> tuple[int, list[int]]:
        """The columns that match at the strictest level at which any does, after that level."""
        spellings = [_spellings(header) for header in self.headers]
        for level, wanted in enumerate([name] * 3 + [_folded(name)] * 3):
            if columns := [column for column, forms in enumerate(spellings) if forms[level] == wanted]:
                return level, columns
        return 0, []

    def _column(self, name: str) -> int:
        columns = self._matches(name)[1]
        if not columns:
            raise InputError(f"{self.name}: {unknown_name('column', name, [h for h in self.headers if h])}")
        if len(columns) > 1:
            listed = ", ".join(repr(self.headers[column]) for column in columns[:8])
            raise InputError(f"{self.name}: {name!r} could be any of the columns {listed}")
        return columns[0]


def _spellings(header: str) -> list[str]:
    """The header, the header without its unit, and what stands before the unit; then those three folded."""
    parts = _HEADER.fullmatch(header)
    forms = [header, parts["head"] + parts["tail"], parts["head"]] if parts else [header] * 3
    return forms + [_folded(form) for form in forms]


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).casefold()


def read_table(source: str | PathLike[str] | pd.DataFrame) -> DataTable:
    """Read a table with a header. `book.xlsx#name` picks a sheet."""
    if isinstance(source, pd.DataFrame):
        return _from_frame("the DataFrame", source)
    path = Path(source)
    book, _, sheet = path.name.rpartition("#")
    try:
        if Path(book).suffix.lower() in _WORKBOOKS:
            return _from_workbook(path.with_name(book), sheet)
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a table may hold at most {MAX_BYTES >> 20} MiB")
        if path.suffix.lower() in _WORKBOOKS:
            return _from_workbook(path, None)
        if path.suffix.lower() == ".h5":
            return _from_frame(str(path), read_observed_regions(path))
        return _from_text(str(path), as_plain_text(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8; save it as 'CSV UTF-8'") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{path}: {str(error).strip().rpartition('C error: ')[2]}") from None


def _from_frame(name: str, frame: pd.DataFrame) -> DataTable:
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    filled = frame.notna().any(axis=1).to_numpy()
    if not filled.any():
        raise InputError(f"{name} has no rows of data")
    rows = frame[filled]

    def text(column: int) -> pd.Series:
        cells = rows.iloc[:, column]
        return cells.astype(str).where(cells.notna(), "")

    headers = tuple(str(header).strip() for header in frame.columns)
    return DataTable(name, headers, np.flatnonzero(filled) + 1, rows, text, _row_word="row")


def _from_workbook(path: Path, sheet: str | None) -> DataTable:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            cells = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path}: cannot be read as a workbook: {error}") from None
    sheets = {name: "\n".join("\t".join(map(_as_text, row)) for row in rows) for name, rows in cells.items()}
    if sheet is None:
        tables = [name for name, text in sheets.items() if find_layout(_opening(text))] or list(sheets)[:1]
        if len(tables) != 1:
            raise InputError(
                f"{path}: the sheets {tables} all hold tables; pick one as '{path.name}#{tables[0]}'"
            )
        sheet = tables[0]
    if sheet not in sheets:
        raise InputError(f"{path}: {unknown_name('sheet', sheet, list(sheets))}")
    return _from_text(f"{path}#{sheet}", sheets[sheet])


def _as_text(cell: object) -> str:
    return (
        repr(cell).removesuffix(".0")
        if isinstance(cell, float)
        else " ".join(str(cell).replace('"', "").split())
    )


def _opening(text: str) -> list[str]:
    return text.split("\n", OPENING_LINES)[:OPENING_LINES]


def _from_text(name: str, text: str) -> DataTable:
    if "\0" in text:
        raise InputError(
            f"{name}: holds NUL bytes, so it is damaged or not UTF-8 text; save it as 'CSV UTF-8'"
        )
    layout = find_layout(_opening(text))
    if layout is None:
        raise InputError(f"{name}: found no row of column names with numbers below it")
    body = text.split("\n", layout.skipped)[-1]
    body = without_notes(body, layout)
    _refuse_misaligned_rows(name, body, layout)
    _refuse_swallowed_rows(name, body, layout)
    columns = range(len(layout.headers))
    parse = partial(  # a row for every line, so that a row's index gives its line
        pd.read_csv,
        sep=r"\s+" if layout.separator == SPACES else layout.separator,
        index_col=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        low_memory=False,
    )
    content = f"{layout.separator.join(map(str, columns))}\n{body}".encode()
    frame = parse(io.BytesIO(content), usecols=columns, na_values=sorted(GAPS))
    filled = frame.notna().any(axis=1).to_numpy()

    def column_text(column: int) -> pd.Series:
        return parse(io.BytesIO(content), usecols=[column], dtype=object).iloc[filled, 0].fillna("")

    lines = np.flatnonzero(filled) + layout.skipped + 1
    return DataTable(name, layout.headers, lines, frame[filled], column_text, layout.mark)


def _refuse_misaligned_rows(name: str, body: str, layout: Layout) -> None:
    """A cell too many shifts the others into the wrong columns; between spaces, so does one too few."""
    width, spaced = len(layout.headers), layout.separator == SPACES
    lines = body.split("\n")
    rows = (
        map(str.split, lines)
        if spaced
        else csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    )
    for index, cells in enumerate(rows):
        if len(cells) != width:
            cells = split(lines[index], layout.separator) if spaced else cells
            if any(map(str.strip, cells[width:])) or (spaced and 0 < len(cells) < width):
                hint = "; with decimal commas, separate cells by semicolons" * (layout.separator == ",")
                raise InputError(
                    f"{name}, line {layout.skipped + index + 1}: {len(cells)} cells under {width} names{hint}"
                )


def _refuse_swallowed_rows(name: str, body: str, layout: Layout) -> None:
    """A quoted cell may hold line breaks, but one that holds whole rows was opened by a stray quote."""
    if '"' not in body:
        return
    lines, start = body.split("\n"), 0
    delimiter = " " if layout.separator == SPACES else layout.separator
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for _ in reader:
        if any(_is_a_row(line.split(delimiter), layout) for line in lines[start + 1 : reader.line_num]):
            raise InputError(
                f"{name}, line {layout.skipped + start + 1}: a quotation mark opens a cell that swallows the "
                "rows below it; close or remove it"
            )
        start = reader.line_num


def _is_a_row(cells: list[str], layout: Layout) -> bool:
    """The last line of a quoted cell may be followed by as many cells, but closes its quote in the first."""
    return len(cells) >= len(layout.headers) and '"' not in cells[0]

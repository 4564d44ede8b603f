"""Finds the separator, the header and the first row of data in the opening lines of a table."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

from permea.io.tables_cells import GAPS, decimal_mark, is_number, is_text

OPENING_LINES = 200
SPACES = " "
# A comment, unless it is a label such as "#3" or a spreadsheet's error such as "#N/A" or "#DIV/0!".
_COMMENT = re.compile(r"^#(?!\d|[A-Z/0]+[!?]|N/A).*", re.MULTILINE)

_STATISTIC = re.compile(r"((grand )?totals?|sum|mean|average|avg|std|sd|min|max):?", re.IGNORECASE)
_SEPARATORS = ("\t", ";", ",", "|", SPACES)
_WORD = re.compile(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?')
_SYMBOL = (
    r"([kcmd\u00b5\u03bcunMh]?(m|g|s|l|L|mol|M|Pa|D|P|bar)|d|days?|h|hr|min|sec|yr?|ft|psi|PV|\u00b0?[CK]|%)"
)
_POWER = rf"{_SYMBOL}(\^?-?[1-3]|[\u00b2\u00b3])?"
_UNIT = re.compile(rf"[(\[].*[)\]]|-?|(1|{_POWER})([/*. ]{_POWER})+|{_POWER}")


@dataclass(frozen=True)
class Layout:
    separator: str
    headers: tuple[str, ...]
    skipped: int  # lines above the data
    mark: str


def find_layout(lines: list[str]) -> Layout | None:
    """The reading that puts the most numbers under the most names; None if no names stand above numbers."""
    readings = [reading for separator in _SEPARATORS for reading in _readings(lines, separator)]
    return max(readings, key=lambda reading: reading[0])[1] if readings else None


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return [word.strip("\"'") for word in _WORD.findall(line)]
    return [
        cell.strip().strip("'")
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def without_notes(body: str, layout: Layout) -> str:
    """The rows with comments blanked, and without the lone remarks and the totals that may close a table."""
    body = _COMMENT.sub("", body) if "#" in body else body
    rows = body.rsplit("\n", OPENING_LINES)
    while len(rows) > 1 and len(layout.headers) > 1:
        filled = [cell for cell in split(rows[-1], layout.separator) if cell]
        remark = all(map(is_text, filled)) and (len(filled) <= 1 or layout.separator == SPACES)
        if not remark and not (_STATISTIC.fullmatch(filled[0]) and body.count(filled[0]) == 1):
            break
        rows.pop()
    return "\n".join(rows)


def _readings(lines: list[str], separator: str) -> Iterator[tuple[tuple[int, int], Layout]]:
    """Each row of names that has numbers below it, with a score."""
    rows = [(index, split(line.lstrip("# "), separator)) for index, line in enumerate(lines)]
    rows = [(index, cells) for index, cells in rows if not GAPS.issuperset(cells)]
    data = [(index, cells) for index, cells in rows if not _COMMENT.match(lines[index])]
    mark = decimal_mark((cell for _, cells in data for cell in cells), separator)
    seen: list[list[str]] = []
    for index, names in rows:
        named = sum(is_text(name) and any(map(str.isalpha, name)) for name in names)
        if names in seen or named <= sum(map(is_number, names)):
            continue
        seen.append(names)
        below = [row for row in data if row[0] > index]
        announced = len(below) > 1 and below[0][1] == ["UNITS"] and len(below[1][1]) == len(names)
        if announced or (below and _are_units(below[0][1], names)):
            (index, units), *below = below[announced:]
            seen.append(units)
            names = [_with_unit(name, unit) for name, unit in zip(names, units, strict=True)]
        numbers = sum(map(is_number, below[0][1][: len(names)])) if below else 0
        if numbers:
            yield (min(named, len(below[0][1])), numbers), Layout(separator, tuple(names), index + 1, mark)


def _are_units(cells: list[str], names: list[str]) -> bool:
    aligned = len(cells) == len(names) and all(
        name or not cell for name, cell in zip(names, cells, strict=True)
    )
    filled = sum(map(bool, names)) > 1
    return aligned and filled and any(map(is_text, cells)) and all(map(_UNIT.fullmatch, cells))


def _with_unit(name: str, unit: str) -> str:
    return f"{name} [{unit.strip('()[]')}]" if unit else name

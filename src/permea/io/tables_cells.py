"""What one cell of a user's table means: a number in any usual spelling, a gap, or text."""

import math
import re
from collections.abc import Iterable

GAPS = frozenset(
    {"", "-", "--", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "None"}
)

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eEdD][+-]?\d+)?")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[.,'\u2019\s])\d{3}((?P=group)\d{3})*(?!(?P=group))([.,]\d+)?"
)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a little over one, or over a thousand
_TO_PYTHON = str.maketrans(",dD", ".ee")


def _spelled(cell: str) -> str:
    return cell.strip().replace("\u2212", "-")


def is_number(cell: str) -> bool:
    cell = _spelled(cell)
    return bool(_PLAIN.fullmatch(cell) or _GROUPED.fullmatch(cell))


def is_text(cell: str) -> bool:
    return cell.strip() not in GAPS and not is_number(cell)


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """The mark of the cells that can be read only one way; failing those, the separator's usual one."""
    numbers = [cell for cell in map(_spelled, cells) if _PLAIN.fullmatch(cell)]
    clear = "".join(cell for cell in numbers if not _EITHER.fullmatch(cell))
    if "," in clear or "." in clear:
        return "," if "," in clear else "."
    return "," if separator == ";" and any("," in cell for cell in numbers) else "."


def read_number(cell: str, mark: str) -> float:
    """NaN for a gap. A ValueError completes a sentence that starts with the cell."""
    cell = _spelled(cell)
    if cell in GAPS:
        return math.nan
    if _PLAIN.fullmatch(cell):
        if mark not in cell and _EITHER.fullmatch(cell):
            raise ValueError(
                "could hold a decimal mark or a thousands separator; "
                "write the table with one decimal mark and no thousands separators"
            )
        return float(cell.translate(_TO_PYTHON))
    if grouped := _GROUPED.fullmatch(cell):
        return float(cell.replace(grouped["group"], "").translate(_TO_PYTHON))
    raise ValueError("is not a number")

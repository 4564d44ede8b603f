"""The .typ2 meshes of the FVCA5 benchmark: vertices, then polygons."""

import re
from pathlib import Path

import numpy as np

from permea.errors import InputError
from permea.grids.grid import Ragged
from permea.io.numbers import BadNumbers, parse_numbers

_HEADING = re.compile(r"^[ \t]*([A-Za-z]{2}.*?)[ \t]*$", re.M)


def read_typ2(path: Path) -> tuple[np.ndarray, Ragged]:
    """The nodes, and each cell's nodes."""
    parts = _HEADING.split(path.read_text(encoding="utf-8-sig", errors="replace"))
    sections = dict(zip(map(str.lower, parts[1::2]), parts[2::2], strict=True))
    count, nodes = _section(sections, "vertices")
    if len(nodes) != 2 * count:
        raise InputError(f"has {len(nodes):,} coordinates for {count:,} vertices")
    count, numbers = _section(sections, "cells", "control volumes")
    words, starts = numbers.tolist(), [0]
    while starts[-1] < len(words) and words[starts[-1]] >= 3:
        starts.append(starts[-1] + 1 + int(words[starts[-1]]))
    if starts[-1] != len(words) or len(starts) != count + 1 or (numbers % 1 != 0).any():
        raise InputError(f"expected {count:,} cells, each a count of 3 or more and as many vertex numbers")
    corners = np.delete(numbers, starts[:-1]).clip(0, len(nodes)).astype(np.int64) - 1
    return nodes.reshape(-1, 2), Ragged.from_lengths(np.diff(starts) - 1, corners)


def _section(sections: dict[str, str], *headings: str) -> tuple[int, np.ndarray]:
    """The count that opens a section, and the numbers after it."""
    text = next((sections[heading] for heading in headings if heading in sections), "")
    try:
        numbers = parse_numbers(text, len(text))
    except BadNumbers as error:
        raise InputError(f"under {headings[0]!r}: {error}") from None
    if len(numbers) < 2 or np.isnan(numbers).any():
        raise InputError(f"needs the heading {headings[0]!r}, with a count and numbers under it")
    return int(numbers[0]), numbers[1:]

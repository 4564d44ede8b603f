"""Long lists of numbers in text, with the repeat counts (`3*0.25`) and exponents (`1D-3`) of Fortran."""

import re
from collections.abc import Iterator

import numpy as np

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eEdD][+-]?[0-9]+)?")
_ITEM = re.compile(rf"(?:0*[1-9][0-9]{{0,17}}\*)(?:{NUMBER.pattern})?|{NUMBER.pattern}")
_SPACE = re.compile(r"\s")
_LEGAL = b"0123456789+-.eE* \t\r\n"
_CHUNK = 1 << 20  # characters split at once, which bounds the memory spent on words


class BadNumbers(ValueError):
    """The list is malformed at `position` in its text."""

    def __init__(self, cause: str, position: int) -> None:
        super().__init__(cause)
        self.position = position


def to_float(word: str) -> float:
    return float(word.lower().replace("d", "e"))


def parse_numbers(text: str, limit: int) -> np.ndarray:
    """At most `limit` finite numbers. A count with no value (`3*`) gives that many NaN."""
    parts, total = [np.empty(0)], 0.0
    for start, chunk in _chunks(text):
        counts, values = _plain_items(chunk) or _checked_items(chunk, start)
        total += counts.sum(dtype=float)
        if total > limit:
            raise BadNumbers(f"more than {limit:,} values", start)
        parts.append(np.repeat(values, counts))
    return np.concatenate(parts)


def _chunks(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    while start < len(text):
        space = _SPACE.search(text, start + _CHUNK)
        end = space.end() if space else len(text)
        yield start, text[start:end]
        start = end


def _plain_items(chunk: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Counts and values, quickly; None if the chunk needs a closer look."""
    data = chunk.encode(errors="replace")
    if data.translate(None, _LEGAL):
        return None
    words = data.split()
    counts = np.ones(len(words), dtype=np.int64)
    try:
        for index in [i for i, word in enumerate(words) if b"*" in word] if b"*" in data else ():
            count, words[index] = words[index].split(b"*")
            counts[index] = int(count)
        values = np.fromiter(map(float, words), float, len(words))
    except (ValueError, OverflowError):
        return None
    return (counts, values) if np.isfinite(values).all() and (counts > 0).all() else None


def _checked_items(chunk: str, start: int) -> tuple[np.ndarray, np.ndarray]:
    counts, values = [], []
    for word in re.finditer(r"\S+", chunk):
        count, _, value = word[0].rpartition("*")
        if len(word[0]) > 400 or not _ITEM.fullmatch(word[0]) or np.isinf(to_float(value or "0")):
            raise BadNumbers(f"{word[0][:40]!r} is not a finite number", start + word.start())
        counts.append(int(count or 1))
        values.append(to_float(value or "nan"))
    return np.array(counts, dtype=np.int64), np.array(values)

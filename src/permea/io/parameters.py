"""A problem file's `[parameters]`: names for its formulas, each with one value or with a range."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from permea.errors import InputError
from permea.expressions import CONSTANTS, FUNCTIONS, constant
from permea.io.documents import Document
from permea.problem.fields import AXES

_RESERVED = {
    *AXES,
    *CONSTANTS,
    *FUNCTIONS,
    "and",
    "or",
    "inf",
    "nan",
    "pressure",
    "flux_x",
    "flux_y",
    "flux_z",
}
_NOT_FORMULAS = {"mesh", "grid", "cells", "group", "on"}
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")


def parameter_ranges(document: Document) -> dict[str, tuple[float, float]]:
    """The parameters that have a range. If there are any, the document is a family of problems."""
    return {name: (low, high) for name, (low, high) in _declared(document).items() if low < high}


def with_values_filled_in(document: Document) -> Document:
    """The document without `[parameters]`, and with each single value written where its name stood."""
    values = {name: f"({low!r})" for name, (low, high) in _declared(document).items() if low == high}
    entries = {key: entry for key, entry in document.entries.items() if key != "parameters"}
    return replace(
        document, entries=_reworded(entries, lambda word: values.get(word, word)) if values else entries
    )


def unread_parameters(document: Document) -> set[str]:
    """Those that no formula mentions."""
    unread = set(_declared(document))

    def note(name: str) -> str:
        unread.discard(name)
        return name

    _reworded(document.without(["parameters"]).entries, note)
    return unread


def _declared(document: Document) -> dict[str, tuple[float, float]]:
    table = document.entries.get("parameters", {})
    with document.blamed():
        if not isinstance(table, Mapping):
            raise InputError(f"parameters: expected a table of name = [low, high], got {table!r:.60}")
        return {name: _range(name, entry) for name, entry in table.items()}


def _range(name: str, entry: Any) -> tuple[float, float]:
    key = f"parameters.{name}"
    if not _WORD.fullmatch(str(name)):
        raise InputError(f"{key}: a name is a letter followed by letters, digits and underscores")
    if name in _RESERVED:
        raise InputError(f"{key}: this name has a meaning of its own; choose another")
    if not isinstance(entry, list | np.ndarray):
        return (constant(entry, key),) * 2
    if len(entry) != 2:
        raise InputError(f"{key}: expected [low, high] or one value, got {len(entry)} values")
    low, high = (constant(end, f"{key}.{i}") for i, end in enumerate(entry))
    if low > high:
        raise InputError(f"{key}: low ({low:g}) must not exceed high ({high:g})")
    return low, high


def _reworded(entry: Any, new_word: Callable[[str], str]) -> Any:
    if isinstance(entry, dict):
        return {
            key: item if key in _NOT_FORMULAS else _reworded(item, new_word) for key, item in entry.items()
        }
    if isinstance(entry, list):
        return [_reworded(item, new_word) for item in entry]
    if isinstance(entry, str):
        return _WORD.sub(lambda word: new_word(word[0]), entry)
    return entry

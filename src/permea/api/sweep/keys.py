"""The key under which a member's outcome is kept. It changes with whatever could change that outcome."""

import hashlib
import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from permea import __version__
from permea.api.sweep.members import Member
from permea.api.sweep.task import Job
from permea.errors import InputError
from permea.io.documents import read_document
from permea.io.eclipse.scanner import scan_deck


def keys_of(job: Job, members: list[Member]) -> list[str]:
    """Files count by their contents, so that one edited since the last run is not taken as done."""
    shared, digest = _fingerprint([__version__, job.seed, job.options, job.points]), cache(_digest)
    keys = []
    for member in members:
        entries = read_document(job.document, member.overrides).entries
        inputs = {"entries": entries, "data": member.data and str(member.data)}
        contents = [digest(*file) for file in _named_files(inputs, job.document.folder)]
        keys.append(_fingerprint([shared, inputs, member.resample, contents]))
    return keys


def _fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_hashed).encode()).hexdigest()[:24]


def _hashed(part: Any) -> str:
    """An array, DataFrame or function, with the code of a function that is pickled by name alone."""
    return hashlib.sha256(cloudpickle.dumps((part, getattr(part, "__code__", None)))).hexdigest()


def _named_files(entry: Any, folder: Path, key: str = "") -> Iterator[tuple[Path, bool]]:
    """Each file that some text in the entries names, and whether it is a deck."""
    if isinstance(entry, dict):
        for name, item in entry.items():
            yield from _named_files(item, folder, name)
    elif isinstance(entry, list):
        for item in entry:
            yield from _named_files(item, folder, key)
    elif isinstance(entry, str):
        paths = folder / entry, folder / entry.rpartition("#")[0]  # a workbook's name may end in #sheet
        # Unlike Path.is_file, this is false for a formula too long to be a file's name.
        yield from ((path, key == "grid") for path in paths if os.path.isfile(path))  # noqa: PTH113


def _digest(path: Path, is_deck: bool) -> str:
    try:
        if is_deck:
            included = dict.fromkeys([path, *(keyword.file for keyword in scan_deck(path))])
            return _fingerprint([_digest(part, False) for part in included])
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, InputError):
        return ""  # the member will fail, and say why

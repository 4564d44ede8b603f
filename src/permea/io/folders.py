"""Result folders: complete or absent, and never written over anything but an earlier result."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from permea.errors import InputError

FORMAT = 1
SUMMARY = "summary.json"


def check_destination(folder: Path) -> None:
    """Refuse, before any work is done, a destination that holds files which are not a result."""
    try:
        if not folder.exists():
            nearest = next(parent for parent in folder.resolve().parents if parent.exists())
            if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
                raise InputError(f"{folder}: cannot create a folder in {nearest}")
        elif not folder.is_dir():
            raise InputError(f"{folder}: this is a file; name a folder for the result")
        elif folder.resolve() in (Path.cwd(), *Path.cwd().parents):
            raise InputError(f"{folder}: the result needs a folder of its own, not the current one")
        elif any(folder.iterdir()) and not _own_files(folder):
            raise InputError(f"{folder}: this folder holds files that are not a result; name a new folder")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to fill; it takes the place of `folder` only once all is written.

    Files that the user put beside an earlier result are kept.
    """
    check_destination(folder)
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
        new, old = stage / "new", stage / "old"
        try:
            new.mkdir()
            yield new
            if folder.exists():
                _copy_users_files(folder, new)
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
            shutil.rmtree(stage)
    except OSError as error:
        raise InputError(f"{folder}: could not write the result: {error.strerror or error}") from None


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """Write the summary last: it lists the files beside it."""
    files = sorted(path.name for path in folder.iterdir())
    text = json.dumps(strict_json({**summary, "files": files}), indent=2, allow_nan=False)
    (folder / SUMMARY).write_text(text + "\n", encoding="utf-8")


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        version, files = summary["format"], summary.pop("files")
        if version > FORMAT:
            raise InputError(
                f"{folder}: saved in format {version} by a newer permea; this one reads up to {FORMAT}"
            )
        missing = [name for name in files if not (folder / name).exists() and name != "report.html"]
    except OSError as error:
        raise InputError(f"{folder}: not a result folder ({SUMMARY}: {error.strerror})") from None
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(f"{folder}: {SUMMARY} is damaged, or not permea's") from None
    if missing:
        raise InputError(f"{folder}: the result is damaged: {missing[0]} is missing")
    return dict(summary)


def strict_json(value: Any) -> Any:
    """`value` in plain JSON types, with null for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: strict_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(entry) for entry in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _own_files(folder: Path) -> set[str]:
    """The names that an earlier result in `folder` wrote; none if it holds no result."""
    try:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        return {SUMMARY, *summary["files"]} if "permea" in summary["versions"] else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _copy_users_files(old: Path, new: Path) -> None:
    own = _own_files(old)
    for path in old.iterdir():
        if path.name in own:
            continue
        if (new / path.name).exists():
            raise InputError(f"{path}: the result would overwrite this file; move it, or name a new folder")
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / path.name, symlinks=True)
        else:
            shutil.copy2(path, new / path.name, follow_symlinks=False)

"""Result folders: complete or absent, and never written over anything but an earlier result."""

import glob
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
LAST_CONVERGED = "last-converged"  # inside a result that fell short: the one that it replaced
_STAGE = ".saving-"


def check_destination(folder: Path) -> None:
    """Refuse, before any work is done, a destination that holds files which are not a result."""
    try:
        _restore_if_interrupted(folder)
        place = Path(os.path.realpath(folder))
        if os.path.lexists(place) and not place.is_dir():
            raise InputError(f"{folder}: this is a file; name a folder for the result")
        if place in (Path.cwd(), *Path.cwd().parents):
            raise InputError(f"{folder}: the result needs a folder of its own, not the current one")
        if os.path.ismount(place):
            raise InputError(f"{folder}: a mount point cannot be replaced; name a new folder inside it")
        if place.exists() and any(place.iterdir()) and not _own_files(place):
            raise InputError(f"{folder}: this folder holds files that are not a result; name a new folder")
        nearest = next(parent for parent in place.parents if parent.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"{folder}: cannot create a folder in {nearest}")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to fill; it takes the place of `folder` only once all is written.

    Files that the user put beside an earlier result are kept, and so is that result if only it converged.
    """
    check_destination(folder)
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=f".{folder.name}{_STAGE}", dir=folder.parent))
        new, old = stage / "new", stage / "old"
        try:
            new.mkdir()
            yield new
            if folder.exists():
                _copy_users_files(folder, new)
                _copy_last_converged(folder, new)
                shutil.copymode(folder, new)
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{folder}: could not write the result: {error.strerror or error}") from None


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """Write the summary last: it lists the files beside it."""
    files = sorted(path.name for path in folder.iterdir())
    text = json.dumps(strict_json({**summary, "files": files}), indent=2, allow_nan=False)
    (folder / SUMMARY).write_text(text + "\n", encoding="utf-8")


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        _restore_if_interrupted(folder)
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        version, files = summary["format"], summary.pop("files")
        if version > FORMAT:
            raise InputError(
                f"{folder}: saved in format {version} by a newer permea; this one reads up to {FORMAT}"
            )
        missing = [name for name in files if not (folder / name).exists() and name != "report.html"]
    except OSError as error:
        raise InputError(f"{folder}: not a result folder ({SUMMARY}: {error.strerror})") from None
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, RecursionError):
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


def _restore_if_interrupted(folder: Path) -> None:
    """A process killed between the two renames of `replacing` leaves the earlier result in its stage."""
    place = Path(os.path.realpath(folder))
    if not os.path.lexists(place):
        for old in place.parent.glob(f".{glob.escape(place.name)}{_STAGE}*/old"):
            if old.with_name("new").exists():
                old.rename(place)
                return


def _own_summary(folder: Path) -> dict[str, Any]:
    """The summary of an earlier result in `folder`; empty if it holds none."""
    try:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        return summary | {"files": set(summary["files"])} if "permea" in summary["versions"] else {}
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return {}


def _own_files(folder: Path) -> set[str]:
    """The names that an earlier result in `folder` wrote; none if it holds no result."""
    if not (summary := _own_summary(folder)):
        return set()
    kept = folder / LAST_CONVERGED
    untouched = kept.is_dir() and {path.name for path in kept.iterdir()} <= _own_files(kept)
    return {SUMMARY, *summary["files"], *[LAST_CONVERGED] * untouched}


def _copy_last_converged(old: Path, new: Path) -> None:
    """If the new result fell short, put the last one that did not inside it."""
    if _own_summary(new).get("converged") is not False:
        return
    own = _own_files(old)
    if _own_summary(old).get("converged"):
        shutil.copytree(
            old, new / LAST_CONVERGED, ignore=lambda at, names: {*names} - own if at == str(old) else ()
        )
    elif LAST_CONVERGED in own:
        shutil.copytree(old / LAST_CONVERGED, new / LAST_CONVERGED)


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

"""Opening a saved result."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

from permea.api.result import Result
from permea.errors import InputError
from permea.io.folders import read_summary

_CLASSES = {
    "solve": ("permea.api.solution", "Solution"),
    "family": ("permea.api.family", "Family"),
    "sweep": ("permea.api.sweep", "Sweep"),
    "fit": ("permea.api.fit", "Fit"),
    "verify": ("permea.api.verify", "Verification"),
}


def load(folder: str | PathLike[str]) -> Result:
    """The result that `solve`, `fit`, `verify` or `sweep` saved in `folder`, with identical values."""
    summary = read_summary(Path(folder))
    try:
        module, name = _CLASSES[summary["kind"]]
        result: Result = getattr(import_module(module), name).read_data(Path(folder), summary)
    except InputError:
        raise
    except (OSError, EOFError, LookupError, TypeError, ValueError, BadZipFile, ZlibError) as error:
        raise InputError(f"{folder}: the result is damaged ({type(error).__name__}: {error})") from error
    return result

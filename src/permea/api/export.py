"""A fit's laws as text for a simulator, a program or a paper."""

from dataclasses import replace
from os import PathLike

from permea.api.load import load
from permea.api.result import Result
from permea.errors import InputError, unknown_name
from permea.io.documents import Overrides, read_document, validate
from permea.io.export.code import write_c, write_fortran, write_python
from permea.io.export.latex import write_latex
from permea.io.export.pflotran import write_pflotran
from permea.io.export.request import Options, Request
from permea.io.export.swof import write_swof

_WRITERS = {
    "pflotran": write_pflotran,
    "swof": write_swof,
    "fortran": write_fortran,
    "c": write_c,
    "python": write_python,
    "latex": write_latex,
}


def export(result: Result | str | PathLike[str], format: str, *, overrides: Overrides = None) -> str:
    """The recommended laws of a fit, or of one saved in a folder. `overrides` sets the export's options."""
    if format.lower() not in _WRITERS:
        raise InputError(unknown_name("format", format, _WRITERS))
    options = validate(Options, replace(read_document({}, overrides), name="export"))
    fit = load(result) if isinstance(result, str | PathLike) else result
    if not getattr(fit, "laws", None):
        raise InputError(f"this {fit.kind} result holds no fitted closure, so there is no law to export")
    return _WRITERS[format.lower()](Request(fit.laws, fit.summary, fit.extras, options))

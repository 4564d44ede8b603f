"""Laws as functions in C, Fortran and Python. Each holds its arguments within the law's domain."""

import keyword
import math
import textwrap
from collections.abc import Collection, Iterator, Mapping

from permea.closures.fitted import FittedLaw
from permea.expressions import FUNCTIONS, Call, Node
from permea.io.export.names import distinct
from permea.io.export.notation import Notation
from permea.io.export.request import Request, commented, description

_C = Notation(
    repr,
    {
        "**": "pow({}, {})",
        "abs": "fabs({})",
        "min": "fmin({}, {})",
        "max": "fmax({}, {})",
        "where": "({} ? {} : {})",
    },
    {"and": "({}) && ({})", "or": "({}) || ({})"},
)
_FORTRAN = Notation(
    lambda x: repr(x).replace("e", "d") if "e" in repr(x) else f"{x!r}d0",
    {"where": "merge({1}, {2}, {0})"},
    {"and": "{} .and. {}", "or": "{} .or. {}"},
)
_PYTHON = Notation(
    repr,
    {"min": "np.minimum({}, {})", "max": "np.maximum({}, {})", "atan2": "np.arctan2({}, {})"},
    {"and": "({}) & ({})", "or": "({}) | ({})"},
    call="np.{name}({arguments})",
)
_C_WORDS = """auto bool break case char const continue default do double else enum extern false float for
    goto if inline int long register restrict return short signed sizeof static struct switch true typedef
    union unsigned void volatile while alignas alignof asm constexpr nullptr typeof main linux unix index
    exit free signgam INFINITY NAN HUGE_VAL M_E M_PI"""
_MATH_H = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp exp2
    expm1 fabs fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb isfinite isinf isnan j0 j1 jn
    ldexp lgamma log log10 log1p log2 logb modf nan pow remainder rint round scalb signbit sin sinh sqrt
    tan tanh tgamma trunc y0 y1 yn"""
_C_RESERVED = {*_C_WORDS.split(), *(name + kind for name in _MATH_H.split() for kind in ("", "f", "l"))}
_MODULE = "permea_laws"

Named = tuple[FittedLaw, str, Mapping[str, str]]  # a law, its function's name and its arguments' names


def write_c(request: Request) -> str:
    lines = [*commented("//", request.heading()), "#include <math.h>"]
    for law, name, arguments in _named(request, _C_RESERVED):
        parameters = ", ".join(f"double {x}" for x in arguments.values())
        lines += ["", *commented("//", [description(law)]), f"double {name}({parameters}) {{"]
        lines += [f"    if ({x} {sign} {end!r}) {x} = {end!r};" for x, sign, end in _limits(law, arguments)]
        body = _branches(law.formula.tree, _C, arguments, ("if ({}) {{", "} else {", "}", "return {};"))
        lines += [*(f"    {line}" for line in body), "}"]
    return "\n".join(lines) + "\n"


def write_fortran(request: Request) -> str:
    lines = [f"module {_MODULE}", "  use, intrinsic :: iso_fortran_env, only: real64", "  implicit none"]
    lines += ["  private :: real64", "contains"]
    for law, name, arguments in _named(request, {*FUNCTIONS, "merge", "real64", _MODULE}, cased=False):
        listed = ", ".join(arguments.values())
        body = [f"real(real64), value :: {listed}", f"real(real64) :: {name}"]
        for x, sign, end in _limits(law, arguments):
            body.append(f"if ({x} {sign} {_FORTRAN.number(end)}) {x} = {_FORTRAN.number(end)}")
        body += _branches(
            law.formula.tree, _FORTRAN, arguments, ("if ({}) then", "else", "end if", f"{name} = {{}}")
        )
        lines += ["", *commented("  !", [description(law)]), f"  elemental function {name}({listed})"]
        lines += [*(f"    {line}" for line in body), f"  end function {name}"]
    lines = [*commented("!", request.heading()), *lines, f"end module {_MODULE}"]
    return "".join(" &\n".join(_wrapped(line)) + "\n" for line in lines)


def write_python(request: Request) -> str:
    lines = [*commented("#", request.heading()), "import numpy as np"]
    for law, name, arguments in _named(request, {*keyword.kwlist, "np"}):
        lines += [
            "",
            "",
            *commented("#", [description(law)]),
            f"def {name}({', '.join(arguments.values())}):",
        ]
        for x, ends in zip(arguments.values(), law.closure.domain, strict=True):
            limits = ", ".join(repr(float(end)).replace("inf", "np.inf") for end in ends)
            lines.append(f"    {x} = np.clip(np.asarray({x}, dtype=np.float64), {limits})")
        lines += [
            '    with np.errstate(all="ignore"):',
            *_wrapped(f"        return np.zeros(np.broadcast({', '.join(arguments.values())}).shape) + ("),
            *_wrapped(f"            {_PYTHON.write(law.formula.tree, arguments)}"),
            "        )",
        ]
    return "\n".join(lines) + "\n"


def _named(request: Request, reserved: Collection[str], cased: bool = True) -> Iterator[Named]:
    functions = distinct(request.laws, reserved, cased=cased)
    for name, law in request.laws.items():
        yield law, functions[name], distinct(law.closure.arguments, {*reserved, functions[name]}, cased=cased)


def _limits(law: FittedLaw, arguments: Mapping[str, str]) -> Iterator[tuple[str, str, float]]:
    for name, ends in zip(arguments.values(), law.closure.domain, strict=True):
        yield from (
            (name, sign, float(end)) for sign, end in zip("<>", ends, strict=True) if math.isfinite(end)
        )


def _branches(node: Node, notation: Notation, names: Mapping[str, str], forms: tuple[str, ...]) -> list[str]:
    """Statements that compute only the branch taken, so that a table is a binary search."""
    opening, otherwise, closing, result = forms
    if not (isinstance(node, Call) and node.operator == "where"):
        return [result.format(notation.write(node, names))]
    first, second = (
        [f"  {line}" for line in _branches(x, notation, names, forms)] for x in node.arguments[1:]
    )
    return [opening.format(notation.write(node.arguments[0], names)), *first, otherwise, *second, closing]


def _wrapped(line: str) -> list[str]:
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.wrap(
        line, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    ) or [""]

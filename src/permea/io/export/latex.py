"""Laws as LaTeX, to six figures. The text needs only the amsmath package."""

import math

import numpy as np

from permea.closures.fitted import FittedLaw
from permea.io.export.names import ascii_name
from permea.io.export.notation import Notation
from permea.io.export.request import Request, commented, description

_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi
    chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""


def _number(value: float) -> str:
    if math.isinf(value):
        return r"\infty" if value > 0 else r"-\infty"
    digits, _, exponent = f"{value:.6g}".partition("e")
    return rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits


_NOTATION = Notation(
    lambda x: rf"\left({_number(x)}\right)" if "times" in _number(x) and x > 0 else _number(x),
    {
        "sqrt": r"\sqrt{{{}}}",
        "abs": r"\left|{}\right|",
        "log": r"\ln\left({}\right)",
        "where": r"\begin{{cases}} {1} & {0} \\ {2} & \text{{otherwise}} \end{{cases}}",
    },
    {
        "*": r"{} \cdot {}",
        "/": r"\frac{{{}}}{{{}}}",
        "**": "{{{}}}^{{{}}}",
        "<=": r"{} \le {}",
        ">=": r"{} \ge {}",
        "and": r"{} \land {}",
        "or": r"{} \lor {}",
    },
    call=r"\operatorname{{{name}}}\left({arguments}\right)",
    brackets=r"\left({}\right)",
    enclosed=(("/", 0), ("/", 1), ("**", 1)),
)


def write_latex(request: Request) -> str:
    lines = commented("%", request.heading())
    for law in request.laws.values():
        lines += ["", *commented("%", [description(law)]), r"\begin{equation}"]
        lines += [*(_table(law) if law.family == "table" else _formula(law)), r"\end{equation}"]
    return "\n".join(lines) + "\n"


def _symbol(name: str) -> str:
    def word(text: str) -> str:
        return f"\\{text}" if text in _GREEK.split() else text if len(text) == 1 else rf"\mathrm{{{text}}}"

    base, *indices = map(word, filter(None, ascii_name(name).split("_")))
    return f"{base}_{{{','.join(indices)}}}" if indices else base


def _head(law: FittedLaw) -> str:
    return f"{_symbol(law.closure.name)}({', '.join(map(_symbol, law.closure.arguments))})"


def _formula(law: FittedLaw) -> list[str]:
    names = {name: _symbol(name) for name in law.closure.arguments}
    domain = [
        rf"{_number(low)} \le {name} \le {_number(high)}".replace(r"\le \infty", r"< \infty").replace(
            r"\infty \le", r"\infty <"
        )
        for name, (low, high) in zip(names.values(), law.closure.domain, strict=True)
    ]
    return [
        f"  {_head(law)} = {_NOTATION.write(law.formula.tree, names)},",
        r"  \qquad " + r",\; ".join(domain),
    ]


def _table(law: FittedLaw) -> list[str]:
    """The free-form law's values, a row for each of the first argument's and a column for the second's."""
    spans = [
        ends if np.isfinite(ends).all() else seen
        for ends, seen in zip(law.closure.domain, law.data_range, strict=True)
    ]
    rows, first = np.linspace(*spans[0], 21), _symbol(law.closure.arguments[0])
    if len(spans) == 1:
        header, values = [_head(law)], law(rows[:, None])
    else:
        columns = np.linspace(*spans[1], 5)
        header = [f"{_symbol(law.closure.name)}({first}, {_number(y)})" for y in columns]
        values = law(rows[:, None], columns)
    return [
        rf"  \begin{{array}}{{r|{'r' * len(header)}}}",
        rf"    {' & '.join([first, *header])} \\ \hline",
        *(rf"    {' & '.join(map(_number, row))} \\" for row in np.column_stack([rows, values])),
        r"  \end{array}",
    ]

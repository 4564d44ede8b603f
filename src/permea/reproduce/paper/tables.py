"""The paper's tables with our runs beside its figures, and which of its findings those runs bear out."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from permea.pinn.recipes.presets import RECIPES
from permea.report.page import Rows
from permea.reproduce.paper.cases import CASES, Case
from permea.reproduce.paper.runs import CONVERGED, Run

Runs = Mapping[str, Run]
"""Those of one case, by method."""

_CAPTION = (
    "Each pair is the published figure / ours. The error is the relative L2 distance to the converged "
    "solution. The published seconds are a GPU's; ours are wall time."
)


def numbers(case: Case, runs: Runs) -> dict[str, dict[str, Any]]:
    """By method, our figures and the published ones, unrounded."""
    return {
        method: {
            "min": run.pressure.min(),
            "max": run.pressure.max(),
            "from_tpfa": run.distance_to(runs["tpfa"]) if "tpfa" in runs and method != "tpfa" else None,
            "error": None if method == CONVERGED else run.distance_to(runs[CONVERGED]),
            "seconds": run.clocks[0],
            "cpu_seconds": run.clocks[1],
            "note": run.note,
            "published": case.published[method]._asdict() if method in case.published else {},
        }
        for method, run in runs.items()
    }


def table(case: Case, runs: Runs) -> Rows:
    paired = {"min": ".1e", "max": "#.5g", "from_tpfa": ".1e", "seconds": ".0f"}
    if "tpfa" not in runs:
        del paired["from_tpfa"]
    rows = [
        [
            method,
            *(
                f"{_shown(ours['published'].get(key), form)} / {_shown(ours[key], form)}"
                for key, form in paired.items()
            ),
            _shown(ours["error"], ".1e"),
            ours["note"],
        ]
        for method, ours in numbers(case, runs).items()
    ]
    header = ["method", *(key.replace("from_tpfa", "L2 from TPFA") for key in paired), "error", "our run"]
    return Rows(f"Table {case.table}, case {case.name}: {case.title}", header, rows, _CAPTION)


def _shown(number: float | None, form: str) -> str:
    return "-" if number is None else format(number, form)


class _Finding(NamedTuple):
    claim: str
    methods: tuple[str, ...]
    holds: Callable[..., bool]  # given the converged run, then the runs of `methods`
    cases: tuple[str, ...] = tuple(CASES)


_FINDINGS = (
    _Finding("The plain network goes negative", ("pinn-mse",), lambda _, mse: mse.pressure.min() < 0),
    _Finding(
        "The penalty lessens the undershoot",
        ("pinn-mse", "pinn-mono"),
        lambda _, mse, mono: mse.pressure.min() < min(mono.pressure.min(), 0),
    ),
    _Finding("The penalty does not remove it", ("pinn-mono",), lambda _, mono: mono.pressure.min() < 0),
    _Finding(
        "The penalty costs no accuracy (error at most 1.1 times)",
        ("pinn-mse", "pinn-mono"),
        lambda truth, mse, mono: mono.distance_to(truth) <= 1.1 * mse.distance_to(truth),
    ),
    *(
        _Finding(
            f"{method} has over ten times the plain network's error",
            ("pinn-mse", method),
            lambda truth, mse, positive: positive.distance_to(truth) > 10 * mse.distance_to(truth),
        )
        for method in ("pinn-relu", "pinn-softplus", "pinn-square")
    ),
    _Finding(
        "Under strong anisotropy the network is nearer to MFD than to NTPFA",
        ("pinn-mono", "mfd", "ntpfa"),
        lambda _, mono, mfd, ntpfa: mono.distance_to(mfd) < mono.distance_to(ntpfa),
        ("1b", "2b"),
    ),
    _Finding(
        "NTPFA smears the peak",
        ("mfd", "ntpfa"),
        lambda _, mfd, ntpfa: ntpfa.pressure.max() < mfd.pressure.max(),
        ("1b", "2b"),
    ),
    _Finding(
        "Joined networks overshoot the peak",
        ("pinn-mono",),
        lambda truth, mono: mono.pressure.max() > truth.pressure.max(),
        ("3a", "3b"),
    ),
)


def findings(every: Mapping[str, Runs], full_length: bool) -> Rows:
    """A shortened recipe says nothing about the published one, so it is not judged."""
    rows = []
    for claim, methods, holds, cases in _FINDINGS:
        verdicts = {
            name: holds(runs[CONVERGED], *(runs[method] for method in methods))
            for name, runs in every.items()
            if name in cases
            and all(m in runs and runs[m].sound and (full_length or m not in RECIPES) for m in methods)
        }
        names = [[name for name, held in verdicts.items() if held == wanted] for wanted in (True, False)]
        if verdicts:
            rows.append([claim, *(", ".join(group) or "-" for group in names)])
    caption = "From one seed: where two errors are close, another seed can reverse them."
    return Rows("The paper's findings", ["finding", "held in", "failed in"], rows, caption)


def markdown(rows: Rows) -> str:
    """With its columns lined up, so that it reads as plain text too."""
    widths = [max(map(len, column)) for column in zip(rows.header, *rows.rows, strict=True)]
    lines = (rows.header, ["-" * width for width in widths], *rows.rows)
    return "\n".join([rows.title, "", *(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)])

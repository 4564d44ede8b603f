"""Run every row of the paper's tables, and write them with its figures."""

from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

from permea.api.result import summarise
from permea.errors import InputError, NotConverged, unknown_name
from permea.io import folders
from permea.io.documents import read_document
from permea.io.npz import write_arrays
from permea.pinn.recipes.presets import RECIPES
from permea.progress import Progress, silent
from permea.report.page import Block, Picture, render
from permea.reproduce.paper import figures, tables
from permea.reproduce.paper.cases import CASES, Case
from permea.reproduce.paper.runs import CONVERGED, Run, run

SHORT = 0.01  # of each recipe's steps
METHODS = ("tpfa", "ntpfa", "mfd", *RECIPES, "fv", "pinn")


def reproduce(
    out: str | PathLike[str],
    *,
    short: bool = False,
    cases: Sequence[str] = tuple(CASES),
    methods: Sequence[str] = METHODS,
    seed: int = 0,
    progress: Progress = silent,
) -> str:
    """Write the tables and figures to `out`, and return the tables as text.

    Runs are kept in the folder `<out>.runs`, from which a later call goes on.
    """
    out = Path(out)
    _check_names("case", cases, CASES)
    _check_names("method", methods, METHODS)
    folders.check_destination(out)
    kept = Path(f"{out.absolute()}.runs")
    plan = [
        (case, method) for case in CASES.values() if case.name in cases for method in _rows(case, methods)
    ]
    if not any(method in methods for _, method in plan):
        raise InputError(f"methods: the paper does not run {', '.join(methods)} on {', '.join(cases)}")
    every: dict[str, dict[str, Run]] = {}
    for number, (case, method) in enumerate(plan):
        part = _part_of(progress, f"case {case.name}, {method}", number, len(plan))
        part("starting", 0.0)
        every.setdefault(case.name, {})[method] = run(case, method, kept, SHORT if short else 1.0, seed, part)
    progress("writing the report", 1.0)

    runs = {f"{name}-{method}": one for name in every for method, one in every[name].items()}
    unsound = [f"{name}: {one.note}" for name, one in runs.items() if not one.sound]
    lines = [
        f"SHORTENED: the recipes took {SHORT:.0%} of their steps, so their rows do not test the paper's."
        if short
        else "No recipe was shortened.",
        *unsound,
    ]
    if reused := sum(one.reused for one in runs.values()):
        lines.append(f"{reused} of {len(runs)} runs were read from {kept}; delete it to run them afresh.")
    compared = [tables.table(CASES[name], of_case) for name, of_case in every.items()]
    findings = tables.findings(every, full_length=not short)
    judged = [findings] if findings.rows else []
    text = "\n\n".join(["\n".join(lines), compared[0].caption, *map(tables.markdown, compared + judged)])

    pictures = {"setting": Picture("The setting", figures.setting())}
    blocks: list[Block] = [*judged, pictures["setting"]]
    for rows, (name, of_case) in zip(compared, every.items(), strict=True):
        pictures[name] = Picture(f"Case {name}", figures.comparison(of_case))
        blocks += [rows, pictures[name]]
    document = read_document({name: CASES[name].entries for name in every})
    numbers = {name: tables.numbers(CASES[name], of_case) for name, of_case in every.items()}
    summary = summarise("reproduction", document, seed, converged=not unsound, short=short, tables=numbers)
    with folders.replacing(out) as stage:
        for name, picture in pictures.items():
            picture.figure.savefig(stage / f"{name}.png")
            picture.figure.set_layout_engine("none")  # the page draws it again, as it is now laid out
        write_arrays(stage / "pressures.npz", {name: one.pressure for name, one in runs.items()})
        (stage / "tables.md").write_text(text + "\n", encoding="utf-8")
        page = render({**summary, "input_name": "Zhang and Al Kobaisi (2022)"}, lines, blocks)
        (stage / "report.html").write_text(page, encoding="utf-8")
        folders.write_summary(stage, summary)
    text += f"\n\nReport: {out / 'report.html'}"
    if unsound:
        raise NotConverged("; ".join(unsound), text)
    return text


def _rows(case: Case, methods: Collection[str]) -> list[str]:
    """The paper's own rows, then ours. TPFA always runs where the paper measures against it."""
    return [CONVERGED, *(m for m in (*case.published, "fv", "pinn") if m in methods or m == "tpfa")]


def _check_names(kind: str, names: Sequence[str], valid: Collection[str]) -> None:
    if isinstance(names, str) or not names:
        raise InputError(f"{kind}s: expected a list with some of {', '.join(valid)}")
    for name in names:
        if name not in valid:
            raise InputError(f"{kind}s: {unknown_name(kind, name, valid)}")


def _part_of(progress: Progress, title: str, number: int, count: int) -> Progress:
    return lambda stage, fraction: progress(f"{title}: {stage}", (number + fraction) / count)

"""A fit in a few plain lines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from permea.closures.fitted import FittedLaw
from permea.closures.printing import written

_NAMED = 6  # alike candidates that are listed


def describe(summary: Mapping[str, Any], laws: Mapping[str, FittedLaw]) -> list[str]:
    verdict = "Converged, but to a poor fit" if summary["poor_fit"] else "Converged"
    if not summary["converged"]:
        verdict = f"Not to be trusted ({'; '.join(summary['shortfalls'])})"
    misfit = f"loss {_short(summary['loss'])}, RMSE {_short(summary['rmse'])}"
    lines = [f"{verdict}: {misfit} over {summary['observations']:,} observations."]
    for name, law in laws.items():
        lines += _law_lines(law, summary["closures"][name])
    for name, x in summary["constants"].items():
        lines.append(f"{name} = {_with_error(x['value'], x['std'])} {x['unit']}".rstrip())
    lines += _held_out(summary["series"])
    lines += _invariant_lines(summary)
    if summary["starts"] == "noisy":
        lines.append("The starting states were fitted too, as measurements with noise.")
    lines += summary["notes"]
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    if advice := summary["next_experiment"]:
        settings = ", ".join(f"{name} = {x:.3g}" for name, x in advice["settings"].items())
        if advice["narrowing"] is None:
            lines.append(f"Next experiment: one that reaches {settings}, where the band is widest.")
        else:
            lines.append(
                f"Next experiment: a run with {settings} would narrow the band by {advice['narrowing']:.0%}."
            )
    return lines


def _law_lines(law: FittedLaw, entry: Mapping[str, Any]) -> Iterator[str]:
    closure = law.closure
    head = f"{closure.name}({', '.join(closure.arguments)})"
    if law.family == "table":
        why = "no admissible formula fits as well as the free-form law, so " * (closure.pinned != "table")
        yield f"{head}: {why}use the table in closure_{closure.name}.csv"
    else:
        yield f"{head} = {written(law.formula, digits=5)}"
        errors = entry["parameter_std"]
        values = [f"{key} = {_with_error(x, errors[key])}" for key, x in law.parameters.items()]
        yield f"  {law.family}: {', '.join(values)}" if values else f"  {law.family}"
    spans = ", ".join(
        f"{x} from {low:.4g} to {high:.4g}"
        for x, (low, high) in zip(closure.arguments, law.data_range, strict=True)
    )
    yield f"  the data reach {spans}; beyond, trust the band and not the formula"
    if alike := ["a free-form expression" if x == "expression" else x for x in entry["indistinguishable"]]:
        yield f"  the data cannot tell it from: {', '.join(alike[:_NAMED])}{', ...' * (len(alike) > _NAMED)}"


def _held_out(series: Mapping[str, Any]) -> Iterator[str]:
    for name, x in series.items():
        if x["held_out_rmse"] is not None:
            free_form = _short(x["network_held_out_rmse"])
            yield f"Held-out RMSE of {name}: {x['held_out_rmse']:.3g} (free-form: {free_form})."


def _invariant_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    invariants, checks = summary["invariants"], summary["checks"]
    if invariants:
        proved = sum(x["status"] == "proved" for x in invariants)
        yield f"Invariants proved for the fitted laws: {proved} of {len(invariants)}."
    for x in invariants:
        yield from (f"  {x['name']} is {x['status']}; try: {advice}" for advice in x["suggestions"])
    if checks:
        worst = [
            x["name"] + (f" (off by {_short(x['violation'])})" if x["violation"] != 0 else "")
            for x in checks[:8]
        ]
        yield f"Checked on every run: {', '.join(worst)}{', ...' * (len(checks) > 8)}."


def _with_error(value: float, std: float | None) -> str:
    return f"{value:.6g}" + (" (not identified)" if std is None else f" +- {std:.2g}" if std else "")


def _short(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.3g}"

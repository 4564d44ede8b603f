"""Proving a study's kernel, for every admissible closure."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from permea.api.result import Result, summarise
from permea.errors import InputError, NotConverged
from permea.io.documents import Overrides, Source
from permea.report.page import Block, Notes, Rows


@dataclass(frozen=True, eq=False)
class Verification(Result):
    """`invariants` lists each verdict, and `max_dt` is the largest step at which all are proved."""

    summary: Mapping[str, Any]

    def describe(self) -> list[str]:
        lines = [self._verdict()]
        for invariant in self.invariants:
            lines.append(f"  {invariant['status']:<8} {invariant['name']}")
            lines += [f"           {line}" for line in _explanation(invariant)]
        return [*lines, self._largest_step()]

    def report(self) -> list[Block]:
        rows = [(invariant["name"], invariant["status"]) for invariant in self.invariants]
        scope = (
            "Over the reals, for every declared start, input, constant and closure, and any number of steps."
        )
        failures = [
            Notes(i["name"], list(_explanation(i))) for i in self.invariants if i["status"] != "proved"
        ]
        return [Rows("Invariants", ("invariant", "status"), rows, scope), *failures]

    def write_data(self, folder: Path) -> None:
        """The summary holds everything."""

    @classmethod
    def read_data(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        return cls({**summary, "invariants": list(summary["invariants"]), "max_dt": summary["max_dt"]})

    def _verdict(self) -> str:
        statuses = [invariant["status"] for invariant in self.invariants]
        if self.converged:
            return f"Proved: all {len(statuses)} invariants hold for any number of steps of dt = {self.dt:g}."
        counts = [f"{statuses.count(word)} {word}" for word in ("refuted", "unknown") if word in statuses]
        return f"Not proved at dt = {self.dt:g}: {' and '.join(counts)}, of {len(statuses)} invariants."

    def _largest_step(self) -> str:
        if self.max_dt is None:
            return "max_dt: no limit"
        if self.max_dt_timed_out:
            return f"max_dt: at least {self.max_dt:g} (the search for it ran out of time)"
        return (
            f"max_dt: {self.max_dt:g}"
            if self.max_dt
            else "max_dt: 0 (no step size was found at which all are proved)"
        )


def verify(study: Source, *, overrides: Overrides = None, time_limit: float = 60.0) -> Verification:
    """Prove conservation, each stock's range and each closure's domain, or refute them.

    What is undecided within `time_limit` seconds is unknown. Unless all is proved, raises NotConverged.
    """
    from permea.io.study_file import read_kernel
    from permea.kernels.proofs.advice import advised
    from permea.kernels.proofs.claims import Setting
    from permea.kernels.proofs.prover import Prover

    if not time_limit > 0:
        raise InputError(f"time_limit: expected a positive number of seconds, got {time_limit}")
    start = time.monotonic()
    kernel, document = read_kernel(study, overrides)
    setting = Setting(kernel)
    with document.blamed():
        invariants = Prover(setting, 0.4 * time_limit).invariants()
    failed = [invariant for invariant in invariants if invariant.status != "proved"]
    prover = Prover(setting, 0.4 * time_limit)
    max_dt, timed_out = prover.max_dt(holds_now=not failed), prover.session.seconds_left <= 0
    verdicts = [invariant.as_json() for invariant in advised(invariants, setting, max_dt, 0.2 * time_limit)]
    findings = {"converged": not failed, "invariants": verdicts, "dt": kernel.dt, "max_dt": max_dt}
    findings["max_dt_timed_out"] = timed_out
    result = Verification(summarise("verify", document, None, **findings, seconds=time.monotonic() - start))
    if failed:
        raise NotConverged("; ".join(f"{invariant.name}: {invariant.status}" for invariant in failed), result)
    return result


def _explanation(invariant: Mapping[str, Any]) -> Iterator[str]:
    if run := invariant["counterexample"]:
        yield f"start: {_listed({**run['stocks'], **run['inputs'], **run['constants']})}"
        for name, points in run["closures"].items():
            shown = [
                f"{name}({', '.join(f'{x:.6g}' for x in point[:-1])}) = {point[-1]:.6g}" for point in points
            ]
            yield f"with {', '.join(shown)}"
        when = "after" if run["before_transfer"] is None else f"before transfer {run['before_transfer']} of"
        yield f"{when} step {run['steps']}: {_listed(run['reached'])}"
    for suggestion in invariant["suggestions"]:
        yield f"try: {suggestion}"


def _listed(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in values.items())

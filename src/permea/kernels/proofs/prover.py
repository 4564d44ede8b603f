"""Proves or refutes a kernel's invariants in bounded time, cheapest argument first."""

import math
import time
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from permea.kernels.proofs.claims import Claim, Setting
from permea.kernels.proofs.induction import Induction, conserves
from permea.kernels.proofs.invariant import Invariant
from permea.kernels.proofs.lemmas import run_lemmas, start_lemmas
from permea.kernels.proofs.runs import Runs
from permea.kernels.proofs.search import aimed_runs, extreme_closures, random_runs, require_possible
from permea.kernels.proofs.theory import Session

_ENVELOPE_CELLS = (1, 16)
_SHORT_RUN, _LONG_RUN = 200, 20_000
_DT_DIGITS = 6
_DT_FACTORS = (2, 4, 16, 1e3, 1e6, 1e9)

Counterexamples = dict[str, dict[str, Any]]


class Prover:
    """Whatever is undecided after `seconds` is unknown."""

    def __init__(self, setting: Setting, seconds: float) -> None:
        self.setting = setting
        self.session = Session(setting, time.monotonic() + seconds)
        require_possible(self.session)

    def invariants(self) -> tuple[Invariant, ...]:
        dt = self.setting.kernel.dt
        conservation = Invariant("conservation", "proved" if conserves(self.session) else "unknown")
        induction = Induction(self.session, dt)
        found: Counterexamples = {}

        def undecided() -> list[Claim]:
            return [claim for claim in self._unproved(induction) if claim.name not in found]

        for stage, _ in enumerate(self._attempts(induction)):
            if stage == 0:
                found |= self._aim(dt, undecided(), 1)
                found |= self._simulate(dt, undecided(), _SHORT_RUN)
            if not undecided():
                break
        if not found:  # one counterexample settles the verdict, and these searches are slow
            found |= self._aim(dt, undecided(), 2)
        if not found:
            found |= self._simulate(dt, undecided(), _LONG_RUN)
        unproved = {claim.name for claim in self._unproved(induction)}
        return conservation, *(
            Invariant(
                name,
                "refuted" if name in found else "unknown" if name in unproved else "proved",
                found.get(name),
            )
            for name in dict.fromkeys(claim.name for claim in self.setting.claims)
        )

    def holds(self, dt: float | None, name: str | None = None) -> bool:
        """Whether one invariant, or else all, is proved at this step size, or else at every one."""
        induction = Induction(self.session, dt)
        for stage, _ in enumerate(self._attempts(induction)):
            if not (unproved := [c for c in self._unproved(induction) if name in (None, c.name)]):
                return True
            if stage == 0 and dt is not None and self._refutes(dt, unproved):
                break
        return False

    def _refutes(self, dt: float, claims: list[Claim]) -> bool:
        return bool(self._simulate(dt, claims, 5) or any(self._aim(dt, [claim], 1) for claim in claims))

    def max_dt(self, holds_now: bool) -> float | None:
        """The largest step at which everything is proved, by bisection: None for no limit, 0 if none is."""
        dt = self.setting.kernel.dt
        good, bad = (dt, math.inf) if holds_now else (0.0, dt)
        for factor in _DT_FACTORS:
            trial = _short(good * factor if holds_now else bad / factor)
            good, bad = (trial, bad) if self.holds(trial) else (good, trial)
            if good > 0 and bad < math.inf:
                break
            if holds_now and factor == _DT_FACTORS[1] and self.holds(None):
                return None
        while 0 < good < (trial := _short(math.sqrt(good * bad))) < bad and self.session.seconds_left > 0:
            good, bad = (trial, bad) if self.holds(trial) else (good, trial)
        return good

    def _attempts(self, induction: Induction) -> Iterator[None]:
        """Strengthen the proof, pausing after each stage."""
        lemmas = list(self.setting.start[len(self.setting.ranges) :])
        induction.by_transfer(lemmas, 0)
        yield
        lemmas += self._start_lemmas
        levels = (0,) if self.setting.is_polynomial else _ENVELOPE_CELLS
        for from_runs in (False, True):
            if from_runs and induction.dt is not None:
                lemmas += run_lemmas(self.session, self._random_runs(induction.dt), _SHORT_RUN)
            for cells in levels:
                for attempt in (induction.by_transfer, induction.by_step):
                    if self.session.seconds_left > 0:
                        attempt(lemmas, cells)
                        yield

    def _unproved(self, induction: Induction) -> list[Claim]:
        proved = induction.proved
        return [claim for claim in self.setting.claims if claim not in proved]

    def _aim(self, dt: float, claims: list[Claim], steps: int) -> Counterexamples:
        found: Counterexamples = {}
        for claim in claims:
            if claim.name not in found and self.session.seconds_left > 0:
                replays = (
                    runs.counterexamples([claim], steps)
                    for runs in aimed_runs(self.session, dt, claim, steps)
                )
                found |= next(filter(None, replays), {})
        return found

    def _simulate(self, dt: float, claims: list[Claim], steps: int) -> Counterexamples:
        found: Counterexamples = {}
        for runs in self._random_runs(dt) if claims else ():
            remaining = [claim for claim in claims if claim.name not in found]
            found |= runs.counterexamples(remaining, steps, self.session.deadline)
        return found

    def _random_runs(self, dt: float) -> list[Runs]:
        return random_runs(self.session, dt, self._extreme_closures)

    @cached_property
    def _extreme_closures(self) -> list[Any]:
        return extreme_closures(self.session)

    @cached_property
    def _start_lemmas(self) -> list[Claim]:
        return start_lemmas(self.session)


def _short(dt: float) -> float:
    return float(f"{dt:.{_DT_DIGITS}g}")

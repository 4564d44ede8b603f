"""Proves or refutes a kernel's invariants in bounded time, cheapest argument first."""

import math
import time
from collections.abc import Callable, Iterator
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
_TRIAL_RUN, _SHORT_RUN, _LONG_RUN = 3, 200, 20_000
_AIMED = 8  # claims at which the solver aims runs
_DT_DIGITS = 6
_DT_ENOUGH, _PATIENCE = 5e-3, 3.0  # how close max_dt need be, after how many seconds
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
                found |= self._aim(dt, undecided()[:_AIMED], 1)
                found |= self._simulate(dt, undecided(), _SHORT_RUN)
            if not undecided():
                break
        if not found:  # one counterexample settles the verdict, and these searches are slow
            found |= self._aim(dt, undecided()[:_AIMED], 2)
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
        claims = [claim for claim in self.setting.claims if name in (None, claim.name)]
        if dt is not None and self._simulate(dt, claims, _TRIAL_RUN):
            return False
        for stage, _ in enumerate(self._attempts(induction)):
            if not (unproved := [claim for claim in self._unproved(induction) if claim in claims]):
                return True
            if stage == 0 and dt is not None and any(self._breaks(dt, c) for c in unproved[:_AIMED]):
                break
        return False

    def _breaks(self, dt: float, claim: Claim) -> bool:
        """Whether one step can break a claim. An exact objection counts even if round-off hides it."""
        if self.setting.is_polynomial:
            return any(aimed_runs(self.session, dt, claim, 1, margins=()))
        return bool(self._aim(dt, [claim], 1))

    def max_dt(self, holds_now: bool) -> float | None:
        """The largest step at which everything is proved: None for no limit, 0 if none is found."""
        dt, claims = self.setting.kernel.dt, list(self.setting.claims)
        # Runs are cheaper than proofs, and the largest step that none refutes can usually be proved.
        likely, refuted = self._boundary(
            lambda trial: not self._simulate(trial, claims, _TRIAL_RUN), holds_now
        )
        if holds_now and refuted == math.inf and self.holds(None):
            return None
        if likely in (0, dt) or (refuted < math.inf and self.holds(likely)):
            return likely
        return self._boundary(self.holds, holds_now)[0]

    def _boundary(self, passes: Callable[[float], bool], passes_now: bool) -> tuple[float, float]:
        """A step that passes and the next that does not: strides from the kernel's, then bisection."""
        dt = self.setting.kernel.dt
        good, bad = (dt, math.inf) if passes_now else (0.0, dt)
        strides, patience = iter(_DT_FACTORS), time.monotonic() + _PATIENCE
        while self.session.seconds_left > 0:
            if bad <= (1 + _DT_ENOUGH) * good and time.monotonic() > patience:
                break
            if good > 0 and bad < math.inf:
                trial = _short(math.sqrt(good * bad))
            else:
                stride = next(strides, 1)
                trial = _short(good * stride if passes_now else bad / stride) if stride > 1 else good
            if not good < trial < bad:
                break
            good, bad = (trial, bad) if passes(trial) else (good, trial)
        return good, bad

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

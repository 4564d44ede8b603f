"""Guesses at bounds that hold at every start and might help a proof. Each is used only once it is proved."""

import math

import numpy as np
import z3

from permea.kernels.proofs.claims import Claim, Setting, sum_within
from permea.kernels.proofs.envelopes import rounded_up
from permea.kernels.proofs.runs import Runs
from permea.kernels.proofs.theory import Session, Theory

_MARGINS = (0, 1e-3, 0.1, 1, 9)


def start_lemmas(session: Session) -> list[Claim]:
    """That each stock, alone or with all that feeds it, stays within what it can start with."""
    setting = session.setting
    most = setting.kernel.total[1] if setting.kernel.total else math.inf
    guesses = []
    for group in _groups(setting):
        low, high = (sum(setting.boxes[name][side] for name in group) for side in (0, 1))
        others = sum(setting.boxes[name][0] for name in setting.stocks if name not in group)
        guesses += sum_within(group, (low, min(high, most - others)))
    return _true_at_start(session, guesses)


def run_lemmas(session: Session, samples: list[Runs], steps: int) -> list[Claim]:
    """That those sums stay a little or well below the most that some runs reach, as inflows need."""
    groups = _groups(session.setting)
    members = np.array([np.isin(session.setting.stocks, group) for group in groups], dtype=float)
    peaks = np.full(len(groups), -np.inf)
    with np.errstate(all="ignore"):
        for runs in samples:
            for _, _, state in runs.states(steps):
                sums = members @ np.array([state[name] for name in session.setting.stocks])
                peaks = np.fmax(peaks, sums.max(axis=1, initial=-np.inf))
    return _true_at_start(
        session,
        [
            claim
            for group, peak in zip(groups, peaks, strict=True)
            if abs(peak) < 1e100
            for margin in _MARGINS
            for claim in sum_within(group, (-math.inf, rounded_up(peak + margin * abs(peak), 5)))
        ],
    )


def _groups(setting: Setting) -> list[tuple[str, ...]]:
    groups = [setting.stocks]
    for stock in setting.stocks:
        feeding = {stock}
        for _ in setting.stocks:
            feeding |= {t.source for t in setting.kernel.transfers if t.target in feeding and t.source}
        groups += [(stock,), tuple(name for name in setting.stocks if name in feeding)]
    return list(dict.fromkeys(groups))


def _true_at_start(session: Session, guesses: list[Claim]) -> list[Claim]:
    theory = Theory(session)
    state, declared = theory.state(), session.setting.start
    theory.facts += [theory.term(claim.test, state) for claim in declared]
    new = [guess for guess in guesses if all(guess.test != claim.test for claim in declared)]
    return [guess for guess in new if theory.solve(z3.Not(theory.term(guess.test, state)))[0] == z3.unsat]

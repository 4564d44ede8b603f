"""Candidates for counterexamples: runs that the solver aims at a claim, and runs of extreme closures."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import z3

from permea.errors import InputError
from permea.expressions import Call
from permea.kernels.model import Closure
from permea.kernels.proofs.admissible import Witness, is_curved, within
from permea.kernels.proofs.claims import Claim
from permea.kernels.proofs.enclosures import spread
from permea.kernels.proofs.induction import execute
from permea.kernels.proofs.runs import Runs, random_starts
from permea.kernels.proofs.theory import Session, State, Theory, value_of

_RANDOM_RUNS = 300
_FAR = 1e12  # stands for the end of an endless domain


def require_possible(session: Session) -> None:
    """Refuse declarations that nothing meets, since everything would be proved of them."""
    theory = Theory(session)
    _any_start(theory)
    if theory.solve()[0] == z3.unsat:
        raise InputError(
            "kernel.stocks: no start lies within every stock's range and sums to within kernel.total"
        )
    for closure in _free_closures(session):
        theory = Theory(session)
        _pin_corners(theory, closure)
        if theory.solve()[0] == z3.unsat:
            raise InputError(
                f"closure.{closure.name}: no law has this range, shape, through and max_slope at once"
            )


def aimed_runs(
    session: Session, dt: float, claim: Claim, steps: int, margins: Sequence[float] = (1e-3, 1e-7)
) -> Iterator[Runs]:
    """Runs that the solver expects to break `claim` in their last step: by a clear margin if it can."""
    setting, theory = session.setting, Theory(session, cells=1)
    start, step = _any_start(theory), list(range(len(setting.kernel.transfers)))
    last = execute(theory, start, theory.number(dt), step * (steps - 1) + step[: claim.transfer])[-1]
    goals = [z3.Not(theory.term(claim.test, last))]
    if isinstance(claim.test, Call) and claim.test.operator in (">=", "<="):
        value, limit = (theory.term(side, last) for side in claim.test.arguments)
        shortfall = limit - value if claim.test.operator == ">=" else value - limit
        goals[:0] = [shortfall > theory.number(margin) for margin in margins]
    for closure in _free_closures(session):
        _make_extensible(theory, closure)
    for goal in goals:
        if (model := theory.solve(goal, seconds=1)[1]) is not None:
            values = {name: np.array([value_of(model, term)]) for name, term in start.items()}
            witnesses = {
                closure.name: _witness(theory, closure, model) for closure in _free_closures(session)
            }
            yield Runs(setting, dt, values, witnesses)


def extreme_closures(session: Session) -> list[Mapping[str, Witness]]:
    """A few choices of all closures, each closure as high or as low as it can be."""
    choices = []
    for closure in _free_closures(session):
        theory = Theory(session)
        _pin_corners(theory, closure)
        _make_extensible(theory, closure)
        values = [point[-1] for point in theory.points_of(closure)]
        reach = 1e3 * max(1, *(abs(x) for x in np.nan_to_num(closure.range, posinf=0, neginf=0)))
        extremes = []
        for sign in (1, -1):
            optimiser = z3.Optimize(ctx=session.context)
            optimiser.set(timeout=1000)
            optimiser.add(
                *theory.facts,
                *(test for v in values if not z3.is_rational_value(v) for test in within(v, (-reach, reach))),
            )
            optimiser.maximize(sign * sum(values))
            if optimiser.check() == z3.sat:
                extremes.append((closure.name, _witness(theory, closure, optimiser.model())))
        choices.append(extremes)
    if len(choices) > 3:  # too many to combine
        return [dict(choice) for choice in zip(*choices, strict=False)]
    return [dict(choice) for choice in product(*choices)]


def random_runs(session: Session, dt: float, closures: list[Mapping[str, Witness]]) -> list[Runs]:
    start = random_starts(session.setting, np.random.default_rng(0), _RANDOM_RUNS)
    return [Runs(session.setting, dt, start, witnesses) for witnesses in closures]


def _free_closures(session: Session) -> list[Closure]:
    return [
        closure for closure in session.setting.kernel.closures if closure.name not in session.setting.laws
    ]


def _any_start(theory: Theory) -> State:
    state = theory.state()
    theory.facts += [theory.term(claim.test, state) for claim in theory.setting.start]
    return state


def _pin_corners(theory: Theory, closure: Closure) -> None:
    """Give the closure values at its domain's corners and, if it has one argument, near and between them."""
    axes = [list(spread(*ends, 2 if np.isfinite(ends).all() else 5, reach=1e3)) for ends in closure.domain]
    if len(axes) == 1:
        low, high = axes[0][0], axes[0][-1]
        axes[0] += [low + share * (high - low) for share in (1e-3, 0.5)]
    for corner in product(*axes):
        theory.apply(closure.name, [theory.number(x) for x in corner])


def _make_extensible(theory: Theory, closure: Closure) -> None:
    """Add what makes the `Witness` through the closure's points admissible on the whole domain."""
    if is_curved(closure) or not theory.points_of(closure):
        for corner in product(*np.nan_to_num(closure.domain, neginf=-_FAR, posinf=_FAR)):
            theory.apply(closure.name, [theory.number(x) for x in corner])
    if is_curved(closure) and len(closure.arguments) > 1:
        first, *others = theory.points_of(closure)
        theory.facts += [point[-1] == first[-1] for point in others]


def _witness(theory: Theory, closure: Closure, model: z3.ModelRef) -> Witness:
    points = [[value_of(model, term) for term in point] for point in theory.points_of(closure)]
    return Witness(closure, np.unique(points, axis=0))

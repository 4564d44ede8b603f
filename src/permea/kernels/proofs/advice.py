"""What to change or declare so that an invariant can be proved."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from permea.errors import InputError
from permea.expressions import Call, Name, Number, walk
from permea.kernels.model import Closure
from permea.kernels.proofs.claims import DEFINED, Claim, Setting
from permea.kernels.proofs.invariant import Invariant
from permea.kernels.proofs.prover import Prover


def advised(
    invariants: Sequence[Invariant], setting: Setting, max_dt: float | None, seconds: float
) -> tuple[Invariant, ...]:
    """The invariants, with suggestions for those not proved. Trying suggestions out may take `seconds`."""
    deadline = time.monotonic() + seconds

    def suggestions(name: str) -> Iterator[str]:
        if max_dt:
            yield f"set kernel.dt to at most {max_dt:g}, where every invariant is proved"
        for claim in [claim for claim in setting.claims if claim.name == name][:1]:
            if claim.name == DEFINED:
                yield "keep divisors, roots and logarithms away from zero, by a range or a where(...)"
            elif claim.transfer is not None:
                yield f"widen closure.{claim.subject}.domain, or narrow the ranges of what it is called on"
            elif not max_dt:
                yield from _stopping(setting, claim, deadline)
        if not max_dt:
            yield from _missing_ranges(setting)

    return tuple(
        invariant
        if invariant.status == "proved"
        else replace(invariant, suggestions=tuple(suggestions(invariant.name)))
        for invariant in invariants
    )


def _missing_ranges(setting: Setting) -> Iterator[str]:
    kernel = setting.kernel
    if not all(math.isfinite(end) for name in setting.stocks for end in setting.boxes[name]):
        yield "declare kernel.total = [low, high], the range of the stocks' starting sum"
    ranges = {f"kernel.inputs.{name}": ends for name, ends in kernel.inputs.items()}
    ranges |= {f"kernel.constants.{constant.name}.range": constant.range for constant in kernel.unknown}
    ranges |= {f"closure.{c.name}.range": c.range for c in kernel.closures if c.name not in setting.laws}
    for key, ends in ranges.items():
        if not all(map(math.isfinite, ends)):
            yield f"give {key} two finite ends"


def _stopping(setting: Setting, claim: Claim, deadline: float) -> Iterator[str]:
    """How to stop the transfers that push a stock past its limit."""
    assert isinstance(claim.test, Call)
    stock, limit, lower = claim.subject, claim.test.arguments[1], claim.test.operator == ">="
    pushing = {
        i: t for i, t in enumerate(setting.kernel.transfers) if stock == (t.source if lower else t.target)
    }
    called = {
        node.operator
        for transfer in pushing.values()
        for node in walk(transfer.rate.tree)
        if isinstance(node, Call) and node.arguments == (Name(stock),)
    }
    free = [c for c in setting.kernel.closures if c.name in called and c.name not in setting.laws]
    if free and isinstance(limit, Number):
        point = (limit.value, 0.0)
        pinned = [replace(c, through=tuple(dict.fromkeys([*c.through, point]))) for c in free]
        slope = _steepest(setting, claim, pinned, deadline)
        for closure in free:
            bound = f"max_slope = {slope:g} or less, which proves it" if slope else "a max_slope"
            yield f"in [closure.{closure.name}] declare through = [[{point[0]:g}, 0]] and {bound}"
    elif (fitted := sorted(called & setting.laws.keys())) and isinstance(limit, Number):
        for name in fitted:
            point_and_slope = f"through = [[{limit.value:g}, 0]] and a max_slope"
            yield f"in [closure.{name}] declare {point_and_slope} that `permea verify` proves, and fit again"
    elif pushing:
        rates = ", ".join(f"kernel.transfer.{index}.rate" for index in pushing)
        yield f"make {rates} fall to zero, with a bounded slope, as {stock} reaches its limit"
    else:
        yield f"keep the rates of the transfers of {stock}, and the closures in them, from being negative"


def _steepest(setting: Setting, claim: Claim, closures: list[Closure], deadline: float) -> float | None:
    """The largest of 1, 2, 5, 10... as the closures' max_slope with which the claim is proved."""

    def slope(rung: int) -> float:
        return float(f"{(1, 2, 5)[rung % 3]}e{rung // 3}")

    def proves(rung: int) -> bool:
        declared = {**setting.closures, **{c.name: replace(c, max_slope=slope(rung)) for c in closures}}
        kernel = replace(setting.kernel, closures=tuple(declared.values()))
        try:
            return Prover(Setting(kernel), deadline - time.monotonic()).holds(kernel.dt, claim.name)
        except InputError:  # no law is that flat
            return False

    good, bad = -40, 40
    while bad - good > 1 and time.monotonic() < deadline:
        rung = (good + bad) // 2
        good, bad = (rung, bad) if proves(rung) else (good, rung)
    return slope(good) if good > -40 else None

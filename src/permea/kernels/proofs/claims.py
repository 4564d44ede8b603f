"""What is to be proved about a kernel, as conditions in the formula language."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

from permea.expressions import Algebra, Call, Formula, Name, Node, Number, walk
from permea.intervals import ALGEBRA
from permea.kernels.model import UNBOUNDED, Closure, Range
from permea.kernels.proofs.defined import OPPOSITE, needs, operations, span, unless
from permea.kernels.proofs.derivatives import ZERO, call
from permea.kernels.proofs.laws import Law
from permea.kernels.stocks import StocksKernel

DEFINED = "rates are defined"
_PLAIN = {"neg", "+", "-", "*", "abs", "min", "max", "where", *OPPOSITE}


@dataclass(frozen=True, eq=False)
class Claim:
    """A condition that holds between steps or, given `transfer`, just before that transfer."""

    name: str  # of the invariant that it is part of
    test: Node
    transfer: int | None = None
    subject: str = ""  # the stock or closure that it is about

    @cached_property
    def names(self) -> frozenset[str]:
        return Formula("", self.test).names

    @cached_property
    def is_plain(self) -> bool:
        return all(node.operator in _PLAIN for node in walk(self.test) if isinstance(node, Call))


@dataclass(frozen=True, eq=False)
class Setting:
    """A kernel and what it is proved over: every admissible closure, except those that have a law."""

    kernel: StocksKernel
    laws: Mapping[str, Law] = field(default_factory=dict)
    doubtful: frozenset[str] = frozenset()  # laws that may be undefined, of which nothing is assumed

    @cached_property
    def stocks(self) -> tuple[str, ...]:
        return tuple(stock.name for stock in self.kernel.stocks)

    @cached_property
    def closures(self) -> Mapping[str, Closure]:
        return {closure.name: closure for closure in self.kernel.closures}

    @cached_property
    def fixed(self) -> Mapping[str, Range]:
        """The range of each input and constant."""
        kernel = self.kernel
        known = {name: (value, value) for name, value in kernel.known.items()}
        return {**kernel.inputs, **known, **{constant.name: constant.range for constant in kernel.unknown}}

    @cached_property
    def intervals(self) -> Algebra:
        return {
            **ALGEBRA,
            **{name: lambda *_, ends=closure.range: ends for name, closure in self.closures.items()},
        }

    @cached_property
    def boxes(self) -> Mapping[str, Range]:
        """A range for every name at the start of a run."""
        lows = [self._span(s.lower)[0] for s in self.kernel.stocks]
        highs = [self._span(s.upper)[1] for s in self.kernel.stocks]
        least, most = self.kernel.total or UNBOUNDED
        boxes = dict(self.fixed)
        for i, name in enumerate(self.stocks):
            others_low, others_high = (sum(ends[:i] + ends[i + 1 :]) for ends in (lows, highs))
            boxes[name] = max(lows[i], least - others_high), min(highs[i], most - others_low)
        return boxes

    def _span(self, limit: Formula | None) -> Range:
        return span(limit.tree, self.fixed, self.intervals) if limit else UNBOUNDED

    @cached_property
    def ranges(self) -> tuple[Claim, ...]:
        claims = []
        for stock in self.kernel.stocks:
            for sign, limit in ((">=", stock.lower), ("<=", stock.upper)):
                if limit is not None:
                    text = f"{limit.tree.value:g}" if isinstance(limit.tree, Number) else limit.text
                    note = " (non-negativity)" if (sign, limit.tree) == (">=", ZERO) else ""
                    test = call(sign, Name(stock.name), limit.tree)
                    claims.append(Claim(f"{stock.name} {sign} {text}{note}", test, subject=stock.name))
        return tuple(claims)

    @cached_property
    def start(self) -> tuple[Claim, ...]:
        """What makes a state a possible start."""
        return (*self.ranges, *sum_within(self.stocks, self.kernel.total or UNBOUNDED))

    @cached_property
    def claims(self) -> tuple[Claim, ...]:
        """Each stock's range, each closure's domain, and that no rate is undefined."""
        claims = list(self.ranges)
        for index, transfer in enumerate(self.kernel.transfers):
            for excuses, node in operations(transfer.rate.tree):
                is_closure = node.operator in self.closures
                name = f"the arguments of {node.operator} stay in its domain" if is_closure else DEFINED
                for test in self._needs(node):
                    claims.append(
                        Claim(name, unless(excuses, test), index, node.operator if is_closure else "")
                    )
        return tuple(claims)

    def _needs(self, node: Call) -> Iterator[Node]:
        if node.operator in self.closures:
            for argument, ends in zip(node.arguments, self.closures[node.operator].domain, strict=True):
                yield from _within(argument, ends)
        yield from needs(node, {**dict.fromkeys(self.stocks, UNBOUNDED), **self.fixed}, self.intervals)

    @cached_property
    def is_polynomial(self) -> bool:
        """Whether the solver sees the kernel exactly, so that finer envelopes would add nothing."""
        exact = {*_PLAIN, "/", "sqrt", *self.closures}
        trees = [transfer.rate.tree for transfer in self.kernel.transfers] + [c.test for c in self.ranges]
        calls = [node for tree in trees for node in walk(tree) if isinstance(node, Call)]
        return not self.laws and all(node.operator in exact for node in calls)


def sum_within(stocks: Sequence[str], ends: Range) -> list[Claim]:
    """Unnamed claims that a sum of stocks lies in a range."""
    terms: list[Node] = [Name(stock) for stock in stocks]
    return [Claim("", test) for test in _within(reduce(lambda a, b: call("+", a, b), terms), ends)]


def _within(tree: Node, ends: Range) -> list[Node]:
    return [
        call(sign, tree, Number(end))
        for sign, end in zip((">=", "<="), ends, strict=True)
        if math.isfinite(end)
    ]

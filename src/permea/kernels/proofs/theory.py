"""A kernel's formulas as z3 terms over the reals.

An operation that is not polynomial becomes a new variable together with facts that are true of it. What is
proved with them holds; what the solver finds against them counts only once it replays.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import z3

from permea.expressions import FUNCTIONS, OPERATORS, Call, Formula, Name, Node, Number, fold
from permea.kernels.model import Closure, Range
from permea.kernels.proofs.admissible import Point, conditions, exact, is_curved, within
from permea.kernels.proofs.claims import Claim, Setting
from permea.kernels.proofs.envelopes import Patch, envelope
from permea.kernels.proofs.laws import Law

State = Mapping[str, z3.ArithRef]
Hinted = tuple[Any, Any]  # a term, and the interval that an envelope around its uses should cover

_EXACT: Mapping[str, Callable[..., Any]] = {
    **{name: function for name, function in OPERATORS.items() if name not in ("/", "**")},
    "and": z3.And,
    "or": z3.Or,
    "where": z3.If,
    "abs": lambda x: z3.If(x < 0, -x, x),
    "min": lambda x, y: z3.If(x < y, x, y),
    "max": lambda x, y: z3.If(x > y, x, y),
}
_MAX_POWER = 12


@dataclass(frozen=True, eq=False)
class Session:
    """What the queries of one proof share: a z3 context of their own, what they built, and a deadline."""

    setting: Setting
    deadline: float  # by time.monotonic
    context: z3.Context = field(default_factory=z3.Context)
    envelopes: dict[Any, list[Patch]] = field(default_factory=dict)
    conditions: dict[Any, Any] = field(default_factory=dict)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Theory:
    """Terms, and the facts gathered while building them. `cells` is the size of envelopes; 0 for none."""

    def __init__(self, session: Session, cells: int = 0) -> None:
        self.session, self.setting, self.cells = session, session.setting, cells
        self.facts: list[z3.BoolRef] = []
        self.points: dict[str, list[Point]] = {}  # at which each closure has been given a value
        self._applied: dict[tuple[Any, ...], tuple[z3.ArithRef, Sequence[z3.ArithRef]]] = {}
        self._algebra = {
            name: partial(self._operate, name) for name in (*OPERATORS, *FUNCTIONS, *self.setting.closures)
        } | {"number": lambda x: (self.number(x), self.setting.intervals["number"](x))}
        self.fixed = {name: self.variable(ends, name) for name, ends in self.setting.fixed.items()}

    def number(self, value: float) -> z3.ArithRef:
        return z3.RealVal(exact(value), self.session.context)

    def variable(self, ends: Range = (-math.inf, math.inf), name: str | None = None) -> z3.ArithRef:
        if ends[0] == ends[1]:
            return self.number(ends[0])
        context = self.session.context
        variable = z3.Real(name, context) if name else z3.FreshReal(ctx=context)
        self.facts += within(variable, ends)
        return variable

    def state(self) -> State:
        """Any state; the same one at each call."""
        return {**self.fixed, **{name: self.variable(name=name) for name in self.setting.stocks}}

    def condition(self, claim: Claim, state: State) -> z3.BoolRef:
        """A claim's term. One that brings no facts with it is built once for all the queries."""
        if not claim.is_plain:
            return self.term(claim.test, state)
        terms = [state[name] for name in claim.names]
        key = (claim, *(term.get_id() for term in terms))
        if key not in self.session.conditions:  # an id lasts only as long as its term
            self.session.conditions[key] = self.term(claim.test, state), terms
        return self.session.conditions[key][0]

    def term(self, tree: Node, state: State) -> Any:
        with np.errstate(all="ignore"):
            hinted = {name: (state[name], self.setting.boxes[name]) for name in state}
            return fold(tree, hinted, self._algebra)[0]

    def solve(self, *goals: z3.BoolRef, seconds: float = 2.0) -> tuple[Any, z3.ModelRef | None]:
        """z3.sat with a model, z3.unsat or z3.unknown. Either engine may succeed where the other stalls."""
        for engine, share in (("qfnra-nlsat", 0.1), ("smt", 0.4), ("qfnra-nlsat", 0.5)):
            milliseconds = int(1000 * min(share * seconds, self.session.seconds_left))
            if milliseconds <= 0:
                break
            solver = z3.Then("simplify", "solve-eqs", engine, ctx=self.session.context).solver()
            solver.set(timeout=milliseconds)
            for fact in (*self.facts, *goals):  # `add` spends longer on checking types than z3 on solving
                z3.Z3_solver_assert(fact.ctx_ref(), solver.solver, fact.as_ast())
            if (answer := solver.check()) != z3.unknown:
                return answer, solver.model() if answer == z3.sat else None
        return z3.unknown, None

    def _operate(self, name: str, *arguments: Hinted) -> Hinted:
        terms, hints = zip(*arguments, strict=True)
        hint = self.setting.intervals[name](*hints)
        if name in _EXACT:
            return _EXACT[name](*terms), hint
        terms = tuple(map(z3.simplify, terms))
        last = terms[-1].as_fraction() if z3.is_rational_value(terms[-1]) else None
        if name == "/" and last:
            return terms[0] / terms[1], hint
        if name == "**" and last is not None and last.denominator == 1 and abs(last) <= _MAX_POWER:
            power = math.prod([terms[0]] * abs(int(last)), start=self.number(1))
            return (power if last >= 0 else self.apply("/", (self.number(1), power))), hint
        return self.apply(name, terms, hints), hint

    def apply(self, name: str, terms: Sequence[z3.ArithRef], hints: Sequence[Range] = ()) -> z3.ArithRef:
        """The variable that stands for a closure or a function at `terms`."""
        key = (name, *(term.get_id() for term in terms))
        if key not in self._applied:
            value = self.variable()
            self._applied[key] = value, terms  # an id lasts only as long as its term
            if name in self.setting.closures:
                self._constrain_closure(self.setting.closures[name], terms, value)
            else:
                self.facts += _axioms(name, value, terms[0], terms[-1])
                if self.cells and name not in ("/", "sqrt"):
                    self._wrap_function(name, terms, hints, value)
        return self._applied[key][0]

    def points_of(self, closure: Closure) -> list[Point]:
        if closure.name not in self.points:
            self.points[closure.name] = []
            for point in closure.through:
                self._add_point(closure, [self.number(x) for x in point])
            if is_curved(closure) and len(closure.arguments) == 1:  # its chords to the ends bound it
                for end in sorted(set(closure.domain[0]) - {point[0] for point in closure.through}):
                    if math.isfinite(end):
                        self._add_point(closure, [self.number(end), self.variable()])
        return self.points[closure.name]

    def _add_point(self, closure: Closure, point: Point) -> None:
        self.facts += conditions(closure, self.points_of(closure), point)
        self.points[closure.name].append(point)

    def _constrain_closure(self, closure: Closure, terms: Sequence[z3.ArithRef], value: z3.ArithRef) -> None:
        inside = []  # beyond its domain a closure keeps the value at the end
        for term, (low, high) in zip(terms, closure.domain, strict=True):
            for side, end in (("max", low), ("min", high)):
                term = _EXACT[side](term, self.number(end)) if math.isfinite(end) else term
            inside.append(z3.simplify(term))
        self._add_point(closure, [*inside, value])
        law = self.setting.laws.get(closure.name)
        if self.cells and law and closure.name not in self.setting.doubtful:
            self._wrap(closure.name, law, inside, value)
            if (
                self.cells == 1 and len(law.pieces) == 1
            ):  # finer envelopes are for when the formula defeats the solver
                arguments = dict(
                    zip(closure.arguments, zip(inside, closure.domain, strict=True), strict=True)
                )
                self.facts.append(value == fold(law.formula.tree, arguments, self._algebra)[0])

    def _wrap_function(
        self, name: str, terms: Sequence[Any], hints: Sequence[Range], value: z3.ArithRef
    ) -> None:
        boxes = [_finite(*hint) for hint in hints]
        free = [axis for axis, term in enumerate(terms) if not z3.is_rational_value(term)] or [0]
        tree = Call(
            name,
            tuple(Name(str(i)) if i in free else Number(float(t.as_fraction())) for i, t in enumerate(terms)),
        )
        closure = Closure(name, tuple(map(str, free)), tuple(boxes[axis] for axis in free))
        self._wrap((tree, closure), Law(closure, Formula(name, tree)), [terms[axis] for axis in free], value)

    def _wrap(self, key: Any, law: Law, terms: Sequence[z3.ArithRef], value: z3.ArithRef) -> None:
        envelopes = self.session.envelopes
        if (key, self.cells) not in envelopes:
            envelopes[key, self.cells] = envelope(law, self.cells)
        for patch in envelopes[key, self.cells]:
            inside = [
                test for term, ends in zip(terms, patch.box, strict=True) for test in within(term, ends)
            ]
            bounds = [*within(value, patch.value), *self._ramps(patch, terms, value)]
            if bounds:
                self.facts.append(z3.Implies(z3.And(*inside, self.session.context), z3.And(bounds)))

    def _ramps(self, patch: Patch, terms: Sequence[z3.ArithRef], value: z3.ArithRef) -> Iterator[z3.BoolRef]:
        for term, ends, ramp in zip(terms, patch.box, patch.ramps, strict=True):
            for end, (least, most), slopes in zip(
                ends, ramp.faces, (ramp.slope, ramp.slope[::-1]), strict=True
            ):
                for slope, limits in zip(slopes, ((least, math.inf), (-math.inf, most)), strict=True):
                    if math.isfinite(slope) and math.isfinite(end):
                        yield from within(value - self.number(slope) * (term - self.number(end)), limits)


def value_of(model: z3.ModelRef, term: z3.ArithRef) -> float:
    value = model.eval(term, model_completion=True)
    fraction = (value.approx(40) if z3.is_algebraic_value(value) else value).as_fraction()
    return float(max(min(fraction, 1e300), -1e300))


def _finite(low: float, high: float) -> Range:
    """A box to draw an envelope on. An envelope says nothing outside its box, so any is sound."""
    low, high = float(low), float(high)
    if not math.isfinite(low):
        low = min(high, 0.0) - 10 if math.isfinite(high) else -10.0
    if not math.isfinite(high):
        high = max(low, 0.0) + 10
    margin = 1e-12 * max(abs(low), abs(high)) or 1e-12
    return low - margin * (low != 0), high + margin


def _axioms(name: str, y: z3.ArithRef, x: z3.ArithRef, last: z3.ArithRef) -> list[z3.BoolRef]:
    """Facts about y = name(x) or y = name(x, last), wherever that is defined."""
    implies, size = z3.Implies, _EXACT["abs"]
    match name:
        case "/":
            return [implies(last != 0, y * last == x)]
        case "sqrt":
            return [implies(x >= 0, z3.And(y >= 0, y * y == x))]
        case "exp":
            return [y > 0, y >= 1 + x, y * (1 - x) <= 1]
        case "log":
            return [implies(x > 0, z3.And(y <= x - 1, y * x >= x - 1))]
        case "tanh":
            return [size(y) < 1, size(y) <= size(x), (y > 0) == (x > 0), (y < 0) == (x < 0)]
        case "sin":
            return [size(y) <= 1, size(y) <= size(x)]
        case "cos":
            return [size(y) <= 1, 2 * y >= 2 - x * x]
        case "**":
            facts = [
                implies(x > 0, y > 0),
                implies(z3.And(x == 0, last > 0), y == 0),
                implies(last == 0, y == 1),
            ]
            for k, power in enumerate((1, x, x * x)):  # x^p - x^k has the sign of (x - 1)(p - k)
                facts.append(implies(z3.And(x > 0, (x - 1) * (last - k) >= 0), y >= power))
                facts.append(implies(z3.And(x > 0, (x - 1) * (last - k) <= 0), y <= power))
            return facts
    return []

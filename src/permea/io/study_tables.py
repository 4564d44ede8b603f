"""The tables that every kind of study shares: closures, and constants to fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat

from permea.closures.families import FAMILY_NAMES
from permea.errors import InputError, unknown_name
from permea.expressions import constant, parse
from permea.io.documents import Table
from permea.io.study_callables import as_text
from permea.kernels.model import UNBOUNDED, Closure, Constant, Family, Range, Shape


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {value}")
    if isinstance(value, str) and value.strip().lstrip("+-") != "inf":
        return constant(value, "value")
    return value


def _ordered(ends: Range) -> Range:
    if not ends[0] <= ends[1] or ends[0] == math.inf or ends[1] == -math.inf:
        raise ValueError(f"expected [low, high] with low <= high, got {list(ends)}")
    return ends


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _nested(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and not isinstance(value[0], list) else value


Finite = Annotated[FiniteFloat, BeforeValidator(_number)]
Positive = Annotated[Finite, Field(gt=0)]
End = Annotated[float, BeforeValidator(_number)]
Ends = Annotated[tuple[End, End], AfterValidator(_ordered)]
Names = Annotated[list[str], BeforeValidator(_listed)]


class ConstantTable(Table):
    guess: Finite
    range: Ends = UNBOUNDED

    def declare(self, name: str) -> Constant:
        if not self.range[0] <= self.guess <= self.range[1] or self.range[0] == self.range[1]:
            raise InputError(
                f"{name}: the guess {self.guess:g} must lie in a range with room, not {list(self.range)}"
            )
        return Constant(name, self.guess, self.range)


class FormulaTable(Table):
    """A user's own family."""

    formula: str | Callable[..., Any]
    parameters: dict[str, Finite | ConstantTable] = Field(default_factory=dict)
    shared: Names = Field(default_factory=list)

    def declare(self, name: str, key: str) -> Family:
        for shared in self.shared:
            if shared not in self.parameters:
                raise InputError(f"{key}.shared: {unknown_name('parameter', shared, self.parameters)}")
        parameters = tuple(
            entry.declare(parameter) if isinstance(entry, ConstantTable) else Constant(parameter, entry)
            for parameter, entry in self.parameters.items()
        )
        return Family(name, as_text(self.formula, f"{key}.formula"), parameters, tuple(self.shared))


class ClosureTable(Table):
    of: Annotated[Names, Field(min_length=1, max_length=2)] | None = None
    domain: Annotated[list[Ends], BeforeValidator(_nested)] | None = None
    range: Ends | None = None
    shape: Any = None
    through: Annotated[list[list[Finite]], BeforeValidator(_nested)] | None = None
    max_slope: Positive | None = None
    families: Names | None = None
    formulas: dict[str, FormulaTable] = Field(default_factory=dict)
    family: str | None = None
    guess: dict[str, Finite] = Field(default_factory=dict)
    search: bool | None = None
    log_argument: bool | None = None
    log_value: bool | None = None
    unit: str | None = None

    def declare(
        self, name: str, defaults: Closure | None = None, ranges: Mapping[str, Range] | None = None
    ) -> Closure:
        """The closure that this table describes, with what it leaves out taken from `defaults`.

        Without those, the domain of an argument is its entry in `ranges`.
        """
        key = f"closure.{name}"
        if defaults is None:
            if self.of is None:
                raise InputError(f"{key}.of: this entry is required")
            defaults = Closure(name, tuple(self.of), tuple((ranges or {}).get(x, UNBOUNDED) for x in self.of))
        elif self.of is not None and tuple(self.of) != defaults.arguments:
            raise InputError(f"{key}.of: this kernel's {name} is a law of {', '.join(defaults.arguments)}")
        plain = {"range", "max_slope", "search", "log_argument", "log_value", "unit"}
        closure = replace(defaults, **self.model_dump(include=plain, exclude_none=True))
        if self.domain is not None:
            closure = replace(closure, domain=tuple(self.domain))
        if self.through is not None:
            closure = replace(closure, through=tuple(map(tuple, self.through)))
        if self.shape is not None:
            closure = replace(closure, shape=_shapes(self.shape, closure.arguments, f"{key}.shape"))
        _check_geometry(closure, key)
        return self._with_families(closure, key)

    def _with_families(self, closure: Closure, key: str) -> Closure:
        current = FAMILY_NAMES if closure.families is None else closure.families
        own = {name: table.declare(name, f"{key}.formulas.{name}") for name, table in self.formulas.items()}
        offered = [family for family in (closure.start, *current) if isinstance(family, Family)]
        known: dict[str, str | Family] = {name: name for name in FAMILY_NAMES}
        known |= {family.name: family for family in offered} | own
        pinned = self.family or closure.pinned
        for entry, names in (("families", self.families or []), ("family", [pinned] if pinned else [])):
            for name in names:
                if name not in known and (entry, name) != ("family", "table"):
                    raise InputError(f"{key}.{entry}: {unknown_name('family', name, known)}")
        if self.guess:
            guessed = known.get(pinned or "")
            guessed = guessed if isinstance(guessed, Family) else closure.start
            if guessed is None:
                raise InputError(f"{key}.guess: built-in families need no guess; give yours under `formulas`")
            known[guessed.name] = _with_guesses(guessed, self.guess, f"{key}.guess")
        listed = [
            f if isinstance(f, str) else f.name for f in (current if self.families is None else self.families)
        ]
        families = tuple(
            known[name] for name in dict.fromkeys([*own, *listed, pinned or ""]) if name in known
        )
        start = known.get(pinned or "")
        start = start if isinstance(start, Family) else closure.start and known[closure.start.name]
        assert not isinstance(start, str)
        return replace(closure, families=families, pinned=pinned, start=start)


def check_families(closure: Closure, constants: list[str]) -> None:
    """Refuse a formula that does not parse, or has a parameter that it does not use."""
    for family in closure.families or ():
        if isinstance(family, Family):
            key, names = f"closure.{closure.name}.formulas.{family.name}", [p.name for p in family.parameters]
            used = parse(family.formula, key, [*closure.arguments, *names, *constants, "Se"]).names
            if idle := [name for name in names if name not in used or name in closure.arguments]:
                raise InputError(f"{key}: the parameter {idle[0]!r} is unused, or is the name of an argument")
            if "Se" in used - {*names, *closure.arguments} and not all(map(math.isfinite, closure.domain[0])):
                raise InputError(f"{key}: Se needs a finite domain")


def _with_guesses(family: Family, guesses: Mapping[str, float], key: str) -> Family:
    parameters = {parameter.name: parameter for parameter in family.parameters}
    for name, guess in guesses.items():
        if name not in parameters:
            raise InputError(f"{key}: {unknown_name('parameter', name, parameters)}")
        checked = ConstantTable(guess=guess, range=parameters[name].range).declare(f"{key}.{name}")
        parameters[name] = replace(parameters[name], guess=checked.guess)
    return replace(family, parameters=tuple(parameters.values()))


def _shapes(entry: Any, arguments: tuple[str, ...], key: str) -> tuple[tuple[Shape, ...], ...]:
    """A word or a list holds along every argument; a table or a list of lists gives each its own."""
    opposites = ({"increasing", "decreasing"}, {"convex", "concave"})
    if isinstance(entry, Mapping):
        for name in entry.keys() - set(arguments):
            raise InputError(f"{key}: {unknown_name('argument', name, arguments)}")
        entry = [_listed(entry.get(name, [])) for name in arguments]
    words = _listed(entry)
    each = any(isinstance(word, list) for word in words) or set(map(str, words)) in opposites
    lists = list(map(_listed, words)) if each and len(words) == len(arguments) else [words] * len(arguments)
    for shapes in lists:
        for word in shapes:
            if word not in get_args(Shape):
                raise InputError(f"{key}: {unknown_name('shape', str(word), get_args(Shape))}")
        for pair in opposites:
            if pair <= set(shapes):
                raise InputError(f"{key}: a law cannot be both {' and '.join(sorted(pair))}")
    return tuple(map(tuple, lists))


def _check_geometry(closure: Closure, key: str) -> None:
    count = len(closure.arguments)
    if len(set(closure.arguments)) < count:
        raise InputError(f"{key}.of: the two arguments need different names")
    if len(closure.domain) != count:
        raise InputError(f"{key}.domain: expected one [low, high] for each of {', '.join(closure.arguments)}")
    for entry, (low, high) in [*(("domain", ends) for ends in closure.domain), ("range", closure.range)]:
        if low == high:
            raise InputError(f"{key}.{entry}: expected [low, high] with low < high, got {[low, high]}")
    for point in closure.through:
        if len(point) != count + 1:
            raise InputError(
                f"{key}.through: a point is [{', '.join(closure.arguments)}, value], not {list(point)}"
            )
        if not all(
            low <= x <= high for x, (low, high) in zip(point, (*closure.domain, closure.range), strict=True)
        ):
            raise InputError(f"{key}.through: {list(point)} is outside the declared domain or range")

"""The entries of a laboratory set-up: amounts with units, constants to fit, schedules and known laws."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from permea.errors import InputError, unknown_name
from permea.expressions import array_algebra, parse
from permea.io.documents import Document, Table, validate
from permea.io.study_tables import Finite
from permea.io.tables import DataTable, read_table
from permea.io.units import Unit, read_amount, read_unit, to_si
from permea.kernels.lab.experiment import Unknown
from permea.kernels.lab.timeline import Schedule
from permea.kernels.model import UNBOUNDED, Constant, Range

POSITIVE: Range = (math.ulp(0), math.inf)
NOT_NEGATIVE: Range = (0.0, math.inf)
FRACTION: Range = (0.0, 1.0)
SHARE: Range = (POSITIVE[0], 1.0)
MAX_SCHEDULE = 5000

T = TypeVar("T", bound=Table)
Clock = Callable[[np.ndarray, Unit, str], np.ndarray]  # times in a unit, and their key, to seconds
Size = Callable[[Unit, str], float]  # a unit, and its key, to the unit's size in the kernel's


class GuessTable(Table):
    guess: Any
    range: tuple[Any, Any] | None = None


class CurveTable(Table):
    """Pairs of numbers, written out or in two columns of a file."""

    points: list[tuple[Finite, Finite]] | None = Field(None, min_length=1)
    file: Any = None
    columns: tuple[str, str] | None = None
    unit: str | None = None


class ScheduleTable(CurveTable):
    time_unit: str | None = None
    linear: bool = False


class LawTable(CurveTable):
    formula: str | None = None


class _Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_unit: Unit
    y_unit: Unit


def read_part(schema: type[T], entry: Any, key: str) -> T:
    """One table of a document, checked against its schema."""
    return validate(schema, Document(entry, Path(), key))


def of_kind(kind: str) -> Size:
    return lambda unit, key: unit.size_as(kind, key)


def in_seconds(times: np.ndarray, unit: Unit, key: str) -> np.ndarray:
    return times * unit.size_as("time", key)


def column_unit(table: DataTable, column: str, stated: str | None, key: str) -> Unit:
    """The unit of a column, from the study or from a header such as `dp [bar]` or `dp_bar`."""
    written = table.unit(column)
    suffix = column.rpartition("_")[2] if "_" in column and not written else ""
    try:
        own = read_unit(written or suffix, key)
    except InputError:
        own = read_unit("", key)  # a remark, a name, or a unit that we do not know
    if stated is None:
        return own
    unit = read_unit(stated, key)
    comparable = bool(written and own.text) or (bool(own.text) and own.powers == unit.powers)
    if comparable and (own.powers != unit.powers or not math.isclose(own.size, unit.size)):
        raise InputError(
            f"{key}: inconsistent units: {stated!r} here, but {own.text!r} in the header of {table.name}"
        )
    return unit


@dataclass(eq=False)
class Entries:
    """One experiment's entries: those of [kernel], overridden by its own. Reading them fills the rest."""

    common: Mapping[str, Any]
    own: Mapping[str, Any]
    name: str
    folder: Path
    known: dict[str, Any] = field(default_factory=dict)
    unknown: dict[str, Unknown] = field(default_factory=dict)
    constants: list[Constant] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return name in self.own or name in self.common

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise InputError(f"{self.key(name)}: this entry is required")
        return self.own[name] if name in self.own else self.common[name]

    def key(self, name: str) -> str:
        return f"experiment.{self.name}.{name}" if name in self.own else f"kernel.{name}"

    def allow(self, names: Collection[str]) -> None:
        for name in [*self.common, *self.own]:
            if name not in names:
                raise InputError(
                    f"{self.key(name).removesuffix('.' + name)}: {unknown_name('key', name, names)}"
                )

    def refuse(self, names: Collection[str], cause: str) -> None:
        for name in names:
            if name in self:
                raise InputError(f"{self.key(name)}: {cause}")

    def one_of(self, *names: str, default: str | None = None) -> str:
        """Which of these alternatives is given. An experiment's own choice replaces the kernel's."""
        given = [name for name in names if name in self.own] or [name for name in names if name in self]
        if len(given) > 1 or not (given or default):
            raise InputError(
                f"{self.key(given[-1]) if given else 'kernel'}: give exactly one of {', '.join(names)}"
            )
        return given[0] if given else str(default)

    def choice(self, name: str, choices: tuple[Any, ...]) -> Any:
        """One of a few words; by default the first."""
        if name in self and self[name] not in choices:
            raise InputError(f"{self.key(name)}: {unknown_name('choice', str(self[name]), choices)}")
        return self[name] if name in self else choices[0]

    def number(
        self, name: str, size: str | Size, ends: Range = POSITIVE, default: float | None = None
    ) -> float:
        """A known amount, in SI units. `size` is its kind, or converts its unit."""
        if default is not None and name not in self:
            return default
        if isinstance(self[name], Mapping):
            raise InputError(
                f"{self.key(name)}: this must be a known amount; it cannot be fitted or tabulated"
            )
        return self._amount(name, of_kind(size) if isinstance(size, str) else size, ends)[0]

    def area(self) -> float:
        if self.one_of("diameter", "area") == "area":
            return self.number("area", "area")
        return math.pi / 4 * self.number("diameter", "length") ** 2

    def take(
        self,
        name: str,
        kind: str,
        ends: Range = POSITIVE,
        default: float | None = None,
        search: Range | None = None,
        start: Range = UNBOUNDED,
    ) -> float:
        """Pass an amount to the physics, known or to be fitted within `search`; returns it or its guess.

        Beyond `start` the data hardly feel the amount, so a fit that began there could not find its way.
        """
        if name not in self or not isinstance(self[name], Mapping):
            self.known[name] = self.number(name, kind, ends, default)
            return self.known[name]
        constant, size = self.guess(name, kind, ends, search)
        guess = np.clip(np.clip(constant.guess, *np.divide(start, size)), *constant.range)
        constant = replace(constant, guess=float(guess))
        self.constants.append(constant)
        self.unknown[name] = Unknown(constant.name, size)
        return constant.guess * size

    def guess(self, name: str, kind: str, ends: Range, search: Range | None = None) -> tuple[Constant, float]:
        """A constant to fit, in the unit of its guess, and the size of that unit."""
        key = self.key(name)
        table = read_part(GuessTable, self[name], key)
        number, unit = read_amount(table.guess, f"{key}.guess")
        size = unit.size_as(kind, f"{key}.guess")
        _within(number * size, ends, f"{key}.guess", table.guess)
        low, high = ((0.0 if end == POSITIVE[0] else end) / size for end in search or ends)
        if table.range:
            own = [
                x * size if isinstance(x, int | float) else to_si(x, kind, f"{key}.range")
                for x in table.range
            ]
            low, high = max(low, own[0] / size), min(high, own[1] / size)
            if not (own[0] <= number * size <= own[1] and low < high):
                raise InputError(f"{key}: the guess must lie in a range with room, not {list(table.range)}")
        label = f"{name}_{self.name}" if name in self.own else name
        return Constant(label, float(np.clip(number, low, high)), (low, high), unit.text), size

    def schedule(
        self, name: str, size: Size, clock: Clock = in_seconds, ends: Range = UNBOUNDED
    ) -> tuple[Schedule, Unit]:
        """An amount that is fixed, or tabulated against time, and the unit that it was written in."""
        key = self.key(name)
        if not isinstance(self[name], Mapping):
            value, unit = self._amount(name, size, ends)
            return Schedule.constant(value), unit
        table = read_part(ScheduleTable, self[name], key)
        curve = self._curve(table, key, table.time_unit)
        if curve.x.size > MAX_SCHEDULE:
            raise InputError(f"{key}: a schedule may have at most {MAX_SCHEDULE:,} points")
        if curve.x[0] != 0:
            raise InputError(f"{key}: a schedule starts at time 0, not {curve.x[0]:g}")
        values = curve.y * size(curve.y_unit, f"{key}.unit")
        for row in (values.argmin(), values.argmax()):
            _within(values[row], ends, key, curve.y[row])
        return Schedule(clock(curve.x, curve.x_unit, f"{key}.time_unit"), values, table.linear), curve.y_unit

    def law(self, name: str, kind: str, arguments: Mapping[str, np.ndarray], direction: int) -> np.ndarray:
        """A known law at the first of `arguments`, in SI units. It must rise (1) or fall (-1)."""
        key, (argument, knots) = self.key(name), next(iter(arguments.items()))
        table = read_part(LawTable, self[name], key)
        if table.formula is None:
            x, y, _, unit = self._curve(table, key, "", any_order=True)
            slack = 1e-3 * np.ptp(knots)
            if x[0] > knots[0] + slack or x[-1] < knots[-1] - slack:
                raise InputError(f"{key}: the table must cover {argument} from {knots[0]:g} to {knots[-1]:g}")
            values = np.interp(knots, x, y)
        else:
            if table.points or table.file is not None:
                raise InputError(f"{key}: give exactly one of formula, points, file")
            with np.errstate(all="ignore"):
                values = (
                    parse(table.formula, key, arguments).evaluate(arguments, array_algebra(np)) + 0 * knots
                )
            unit = read_unit(table.unit or "", f"{key}.unit")
        if not np.isfinite(values).all():
            raise InputError(f"{key}: not finite at {argument} = {knots[~np.isfinite(values)][0]:g}")
        if (wrong := direction * np.diff(values) < -1e-9 * np.ptp(values)).any():
            verb = "fall" if direction > 0 else "rise"
            raise InputError(
                f"{key}: must not {verb} with {argument}, but does at {knots[wrong.argmax()]:.4g}"
            )
        return values * unit.size_as(kind, f"{key}.unit")

    def _amount(self, name: str, size: Size, ends: Range) -> tuple[float, Unit]:
        number, unit = read_amount(self[name], key := self.key(name))
        return _within(number * size(unit, key), ends, key, self[name]), unit

    def _curve(self, table: CurveTable, key: str, x_unit: str | None, any_order: bool = False) -> _Curve:
        if (table.points is None) == (table.file is None):
            raise InputError(f"{key}: give exactly one of points, file")
        if table.points:
            x, y = np.array(table.points).T
            units = [read_unit(text or "", key) for text in (x_unit, table.unit)]
        else:
            rows = read_table(self.folder / table.file if isinstance(table.file, str) else table.file)
            columns = table.columns or rows.headers
            if len(columns) != 2:
                raise InputError(f"{key}.columns: name the two columns to read, of {', '.join(rows.headers)}")
            x, y = map(rows.numbers, columns)
            stated = (None if any_order else x_unit, table.unit)
            units = [column_unit(rows, *pair, key) for pair in zip(columns, stated, strict=True)]
        if any_order and x[0] > x[-1]:
            x, y = x[::-1], y[::-1]
        if (back := np.diff(x) <= 0).any():
            at = back.argmax()
            raise InputError(
                f"{key}: {'points' if any_order else 'times'} out of order: {x[at + 1]:g} follows {x[at]:g}"
            )
        return _Curve(x, y, *units)


def _within(value: float, ends: Range, key: str, written: object) -> float:
    low, high = ends
    if not low <= value <= high:
        least = "above 0" if low == POSITIVE[0] else f"at least {low:g}"
        raise InputError(f"{key}: must be {least if value < low else f'at most {high:g}'}, got {written}")
    return value

"""The measurements of a laboratory experiment: which rows and columns, in which units, taken where."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from permea.errors import InputError, unknown_name
from permea.io.documents import Table
from permea.io.lab_entries import column_unit
from permea.io.lab_setup import Quantity, Setup
from permea.io.study_tables import Finite, Positive
from permea.io.tables import DataTable
from permea.io.units import Unit, read_amount, to_si
from permea.kernels.lab.physics import Probe
from permea.kernels.lab.timeline import Timeline

MAX_POSITIONS = 64
_CLOCK = 1e-5  # the relative accuracy of a stated time
_MISSPELT = 0.8  # how alike a header and a quantity must be for one to be taken as a slip for the other
_IMPLAUSIBLE = 0.1  # the share of a series that may lie beyond what the set-up allows, as outliers


class ColumnTable(Table):
    column: str
    unit: str | None = None
    scale: Finite = 1.0


Column = Annotated[ColumnTable, BeforeValidator(lambda x: {"column": x} if isinstance(x, str) else x)]


class SeriesTable(Table):
    quantity: str | None = None
    column: str | None = None
    unit: str | None = None
    scale: Finite = 1.0
    at: ColumnTable | str | float | None = None
    of: Column | None = None
    where: dict[str, float | str] = Field(default_factory=dict)
    noise: Positive | None = None
    file: Any = None
    time: Column | None = None


class HoldOutTable(Table):
    start: Any = Field(None, alias="from")
    to: Any = None
    every: int = Field(1, ge=1)


class DataEntries(Table):
    file: Any = None
    time: Column = ColumnTable(column="time")
    run: str | None = None
    series: dict[str, SeriesTable] = Field(default_factory=dict)
    hold_out: bool | HoldOutTable = False
    per_decade: int | None = Field(None, ge=1)


class Series(NamedTuple):
    """Measured values. With a `probe` they are taken at times; without, they are of a law at arguments."""

    name: str
    quantity: Quantity
    probe: Probe | None
    place: np.ndarray  # the times or arguments, as written
    place_unit: Unit
    si_place: np.ndarray
    value: np.ndarray
    unit: Unit
    size: float  # of the unit, in SI units
    weight: np.ndarray
    noise: float | None


def read_series(
    setup: Setup, data: DataEntries, key: str, table_of: Callable[[Any], DataTable]
) -> Iterator[Series]:
    """Every series of one experiment. With none declared, the columns that are named after quantities."""
    declared = data.series
    if not declared:
        table = table_of(data.file)
        declared = {name: SeriesTable() for name in table.present(setup.quantities)}
        if not declared:
            raise InputError(
                f"{table.name}: no column is named after a quantity ({', '.join(setup.quantities)}); "
                f"say what its columns hold in [{key}.series.NAME]"
            )
    for name, entry in declared.items():
        table = table_of(data.file if entry.file is None else entry.file)
        yield from _Reader(setup, data, entry, table, key, name).read()


def unused_columns(
    setup: Setup, data: DataEntries, key: str, table_of: Callable[[Any], DataTable]
) -> Iterator[str]:
    """A note on columns that the user may believe to be fitted. A misspelt quantity is refused."""
    if data.series and all(entry.file is not None for entry in data.series.values()):
        return
    table = table_of(data.file)
    used = [entry.column or name for name, entry in data.series.items()] or table.present(setup.quantities)
    absent = [name for name in setup.quantities if name not in used]
    used += [data.time.column, *filter(None, [data.run])]
    for entry in data.series.values():
        used += [
            *entry.where,
            *(x.column for x in (entry.at, entry.of, entry.time) if isinstance(x, ColumnTable)),
        ]
    alone = {header: replace(table, headers=(header,)) for header in table.headers if header}
    spare = [header for header, column in alone.items() if not column.present(used)]
    if data.series:
        spare = [header for header in spare if alone[header].present(absent)]
    else:
        for header in spare:
            stem = re.split(r"[\[(,/]", header)[0].strip().lower().replace(" ", "_")
            for near in difflib.get_close_matches(stem, absent, n=1, cutoff=_MISSPELT):
                raise InputError(
                    f"{table.name}: unknown column {header!r}; did you mean {near!r}? "
                    f"Rename it, or list the columns to fit as [{key}.series.NAME]"
                )
    if spare:
        cause = f"not listed in [{key}.series]" if data.series else "not named after a quantity"
        listed = ", ".join(map(repr, spare[:12])) + ", ..." * (len(spare) > 12)
        yield f"Unused columns of {table.name} ({cause}): {listed}."


class _Reader:
    def __init__(
        self, setup: Setup, data: DataEntries, entry: SeriesTable, table: DataTable, key: str, name: str
    ) -> None:
        self.setup, self.data, self.entry, self.table, self.name = setup, data, entry, table, name
        self.data_key, self.key = key, f"{key}.series.{name}"
        laws = {law: Quantity(law, size) for law, size in setup.laws.items()}
        offered, kind = {**setup.quantities, **laws}, entry.quantity or name
        if kind not in offered:
            raise InputError(f"{self.key}: {unknown_name('quantity', kind, offered)}")
        self.quantity, self.direct = offered[kind], kind in laws
        if self.direct != (entry.of is not None):
            raise InputError(
                f"{self.key}.of: names the column of a law's argument, which only {', '.join(laws)} need"
            )

    def read(self) -> Iterator[Series]:
        entry = self.entry
        values, unit = self._column(
            ColumnTable(column=entry.column or self.name, unit=entry.unit, scale=entry.scale)
        )
        size = self.quantity.size(unit, f"{self.key}.unit")
        self._check_understood(unit)
        kept = ~np.isnan(values) & self._selected()
        if not kept.any():
            raise InputError(f"{self.key}: no row of {self.table.name} holds a value of it")
        self._check_plausible(values * size, kept, values)
        place, place_unit = self._column(entry.of or entry.time or self.data.time)
        self._refuse(kept & np.isnan(place), "the time or argument is empty")
        for label, probe, rows in self._groups(kept):
            if probe is None:
                si_place = place[rows] * self.setup.argument(place_unit, f"{self.key}.of.unit")
                self._refuse(
                    kept & (place < 0), "a law's argument cannot be negative; for heads, add scale = -1"
                )
                weight = np.ones(rows.size)
            else:
                self._refuse(kept & (place < 0), "the time is negative")
                back = np.isin(np.arange(len(place)), rows[1:][np.diff(place[rows]) < 0])
                self._refuse(back, "times out of order: this one is earlier than the one before it")
                si_place = self.setup.clock(place[rows], place_unit, f"{self.data_key}.time.unit")
                clear = ~self._at_jumps(si_place)
                clear[clear] = self._thinned(si_place[clear])
                rows, si_place = rows[clear], si_place[clear]
                weight = 1.0 - self._held_out(si_place)
            parts = place[rows], place_unit, si_place, values[rows], unit, size, weight
            yield Series(label, self.quantity, probe, *parts, entry.noise)

    def _column(self, entry: ColumnTable) -> tuple[np.ndarray, Unit]:
        values = self.table.numbers(entry.column, gaps=True)
        return entry.scale * values, column_unit(self.table, entry.column, entry.unit, self.key)

    def _selected(self) -> np.ndarray:
        conditions: Mapping[str, float | str] = self.entry.where
        if self.data.run and self.entry.file is None:
            conditions = {**conditions, self.data.run: self.setup.entries.name}
        selected = np.ones(len(self.table), dtype=bool)
        for column, wanted in conditions.items():
            cells = (
                self.table.labels(column)
                if isinstance(wanted, str)
                else self.table.numbers(column, gaps=True)
            )
            selected &= cells == wanted
        return selected

    def _groups(self, kept: np.ndarray) -> Iterator[tuple[str, Probe | None, np.ndarray]]:
        """The rows that were measured at each position."""
        at, key, reading = self.entry.at, f"{self.key}.at", self.quantity.reading
        if self.quantity.local != (at is not None):
            cause = 'say how far from the inlet or top it was measured, as at = "3 cm"'
            raise InputError(f"{key}: {cause if self.quantity.local else 'this quantity has no position'}")
        if at is None:
            yield self.name, None if self.direct else Probe(reading, 1.0), np.flatnonzero(kept)
        elif not isinstance(at, ColumnTable):
            yield self.name, self._probe(to_si(at, "length", key)), np.flatnonzero(kept)
        else:
            places, unit = self._column(at)
            self._refuse(kept & np.isnan(places), "the position is empty")
            if (distinct := np.unique(places[kept])).size > MAX_POSITIONS:
                raise InputError(f"{key}: a series may have at most {MAX_POSITIONS} positions")
            for place in distinct:
                probe = self._probe(place * unit.size_as("length", f"{key}.unit"))
                yield f"{self.name} at {place:g} {unit.text}", probe, np.flatnonzero(kept & (places == place))

    def _probe(self, distance: float) -> Probe:
        share = distance / self.setup.entries.known["length"]
        if not 0 <= share <= 1 + 1e-9:
            raise InputError(f"{self.key}.at: lies outside the sample, at {share:.3g} times its length")
        return Probe(self.quantity.reading, float(share))

    def _at_jumps(self, seconds: np.ndarray) -> np.ndarray:
        """Readings so near a jump of the quantity that the clock cannot say on which side they fall."""
        jumps = np.array([0.0, *self.quantity.jumps])
        nearest = jumps[np.rint(np.interp(seconds, jumps, np.arange(jumps.size))).astype(int)]
        return np.isin(nearest, self.quantity.jumps) & np.isclose(seconds, nearest, rtol=_CLOCK, atol=0)

    def _thinned(self, seconds: np.ndarray) -> np.ndarray:
        """The first reading in each equal step of the logarithm of the time since the last large change."""
        if self.data.per_decade is None:
            return np.ones(seconds.size, dtype=bool)
        starts = Timeline(self.setup.controls, np.inf).stages[:-1]
        stage = np.searchsorted(starts, seconds, side="right") - 1
        step = np.floor(self.data.per_decade * np.log10(seconds - starts[stage] + 1e-300))
        return (np.diff(stage, prepend=-1) != 0) | (np.diff(step, prepend=-np.inf) != 0)

    def _held_out(self, seconds: np.ndarray) -> np.ndarray:
        rule = self.data.hold_out
        if isinstance(rule, bool):
            return np.full(seconds.size, rule)
        held = np.arange(1, seconds.size + 1) % rule.every == 0
        for name, end, compare in (("from", rule.start, np.greater_equal), ("to", rule.to, np.less_equal)):
            if end is not None:
                key = f"{self.data_key}.hold_out.{name}"
                number, unit = read_amount(end, key)
                held &= compare(seconds, self.setup.clock(np.array([number]), unit, key))
        return held

    def _check_understood(self, unit: Unit) -> None:
        """A bare concentration is in the inlet's unit, but one headed `[C/C0]` or `[meq/L]` is not bare."""
        written = self.table.unit(self.entry.column or self.name)
        if written and not unit.text and self.entry.unit is None and self.quantity.implied_unit:
            raise InputError(
                f"{self.table.name}: unknown unit {written!r} in the header of {self.name}; state the unit "
                f"in {self.key}.unit, or for C/C0 use the quantity relative_effluent or relative_resident"
            )

    def _check_plausible(self, si_values: np.ndarray, kept: np.ndarray, values: np.ndarray) -> None:
        low, high = self.quantity.plausible
        beyond = kept & ((si_values < low) | (si_values > high))
        if self.quantity.positive and -si_values[kept].min() > 10 * max(si_values[kept].max(), 0):
            beyond |= kept & (si_values < 0)
        if beyond.sum() > _IMPLAUSIBLE * kept.sum():
            value = values[beyond.argmax()]
            self._refuse(
                beyond, f"{self.name} = {value:g} cannot come from this set-up; check its unit and sign"
            )

    def _refuse(self, bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise InputError(f"{self.table.where(int(bad.argmax()))}: {cause}")

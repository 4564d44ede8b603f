"""What a deck's keywords leave behind when they are carried out in order: arrays, faults and options."""

import fnmatch
import math
import re
from dataclasses import dataclass, field, replace

import numpy as np

from permea.errors import InputError
from permea.grids.limits import check_cell_count
from permea.io.eclipse import vocabulary
from permea.io.eclipse.scanner import Keyword, Record
from permea.io.numbers import NUMBER, BadNumbers, parse_numbers, to_float

Box = tuple[slice, ...]

_ARITHMETIC = {"ADD": np.add, "MULTIPLY": np.multiply, "MINVALUE": np.maximum, "MAXVALUE": np.minimum}
_FAULT_FACE = re.compile(r"([XYZIJK])(?:\+|(-))?")


def item(record: Record, index: int, default: str = "") -> str:
    return (record[index] if index < len(record) else None) or default


def number(keyword: Keyword, record: Record, index: int, default: float | None = None) -> float:
    text = item(record, index)
    if not text and default is not None:
        return default
    if not NUMBER.fullmatch(text) or math.isinf(to_float(text)):
        raise keyword.error(f"item {index + 1} must be a number, not {text[:40] or 'left out'}")
    return to_float(text)


def whole_number(keyword: Keyword, record: Record, index: int, default: int | None = None) -> int:
    value = number(keyword, record, index, default)
    if value != int(value):
        raise keyword.error(f"item {index + 1} must be a whole number, not {value:g}")
    return int(value)


@dataclass
class Contents:
    """Cell arrays are indexed [i, j, k], and hold NaN where no value was given."""

    shape: tuple[int, ...] = ()
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    options: dict[str, Keyword] = field(default_factory=dict)  # the last of each flag or single record
    notes: list[str] = field(default_factory=list)
    multipliers: dict[str, np.ndarray] = field(default_factory=dict)  # of all sections, faults included
    between_regions: list[Keyword] = field(default_factory=list)  # each MULTREGT
    has_corners: bool = False  # COORD and ZCORN give the geometry, not DX, DY, DZ and TOPS
    _wanted: frozenset[str] = frozenset()
    _box: Box | None = None
    _faults: dict[str, list[tuple[str, Box]]] = field(default_factory=dict)
    _fault_factors: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, keywords: list[Keyword]) -> "Contents":
        read = {_array_name(k, record, 0) for k in keywords if k.name == "COPY" for record in k.records}
        if any(keyword.name == "MULTREGT" for keyword in keywords):
            read.update(vocabulary.REGION_ARRAYS.values())
        contents = cls(_wanted=vocabulary.USED_ARRAYS | vocabulary.GEOMETRY_ARRAYS | read)
        for keyword in keywords:
            contents._apply(keyword)
        contents._close_section()
        return contents

    def values(self, name: str) -> np.ndarray:
        """A cell array, or its default everywhere; read-only."""
        return np.broadcast_to(self.arrays.get(name, vocabulary.DEFAULTS.get(name, np.nan)), self.shape)

    def require(self, name: str, holds: np.ndarray, fault: str) -> None:
        """Refuse the first cell in which an array breaks a rule."""
        if not holds.all():
            cell = tuple(int(index) + 1 for index in np.unravel_index(holds.argmin(), holds.shape))
            raise InputError(f"{name}: cell {cell} {fault}")

    def _apply(self, keyword: Keyword) -> None:
        name = keyword.name
        if name in ("DIMENS", "SPECGRID"):
            self._set_shape(keyword)
        elif name == "EDIT":
            self._close_section()
        elif name == "ENDBOX":
            self._box = None
        elif name == "PINCHOUT":
            self.options["PINCH"] = replace(keyword, records=[[]])
        elif name == "MULTREGT":
            self.between_regions.append(keyword)
        elif name in vocabulary.PASSIVE_ARRAYS and name not in self._wanted:
            pass
        elif name not in self._wanted | vocabulary.OPERATIONS | {"BOX", "FAULTS", "MULTFLT"}:
            self.options[name] = keyword
        elif not self.shape:
            raise keyword.error("the grid's size is not known yet; DIMENS or SPECGRID must come first")
        elif name in vocabulary.GEOMETRY_ARRAYS:
            self._read_geometry(keyword)
        elif name in vocabulary.CELL_ARRAYS:
            self._read_cells(keyword)
        elif name == "BOX":
            self._box = self._read_box(keyword, keyword.records[0], 0)
        elif name == "FAULTS":
            self._add_faults(keyword)
        elif name == "MULTFLT":
            self._set_fault_factors(keyword)
        else:
            self._operate(keyword)

    def _set_shape(self, keyword: Keyword) -> None:
        record = keyword.records[0]
        shape = tuple(whole_number(keyword, record, index) for index in range(3))
        check_cell_count(shape, f"{keyword.file}, line {keyword.line}: {keyword.name}")
        if self.shape not in ((), shape):
            raise keyword.error(f"the grid is {shape} here but {self.shape} earlier")
        if number(keyword, record, 3, 1) != 1 or item(record, 4, "F").upper() != "F":
            raise keyword.error("radial grids and grids of several reservoirs are not supported")
        self.shape = shape

    def _read_geometry(self, keyword: Keyword) -> None:
        nx, ny, nz = self.shape
        counts = {
            "COORD": 6 * (nx + 1) * (ny + 1),
            "ZCORN": 8 * nx * ny * nz,
            "DXV": nx,
            "DYV": ny,
            "DZV": nz,
        }
        values = _numbers(keyword, counts[keyword.name])
        if np.isnan(values).any():
            raise keyword.error("its values cannot be defaulted")
        if keyword.name in ("COORD", "ZCORN"):
            self.arrays[keyword.name], self.has_corners = values, True
        else:
            along = [-1 if axis == keyword.name[1] else 1 for axis in "XYZ"]
            self._writable(keyword.name[:2])[...] = values.reshape(along)

    def _read_cells(self, keyword: Keyword) -> None:
        target = self._writable(keyword.name)[self._box or ...]
        nx, ny, _ = target.shape
        values = _numbers(keyword, target.size, nx * ny if keyword.name in vocabulary.BLOCK_ARRAYS else None)
        values = values.reshape((nx, ny, -1), order="F")
        np.copyto(target[..., : values.shape[2]], values, where=~np.isnan(values))

    def _writable(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            self.arrays[name] = self.values(name).copy()
        return self.arrays[name]

    def _read_box(self, keyword: Keyword, record: Record, start: int) -> Box:
        """Six items; a defaulted one is the grid's own limit."""
        box = []
        for axis, size in enumerate(self.shape):
            first = whole_number(keyword, record, start + 2 * axis, 1)
            last = whole_number(keyword, record, start + 2 * axis + 1, size)
            if not 1 <= first <= last <= size:
                raise keyword.error(f"{'IJK'[axis]} from {first} to {last} is not within 1 to {size}")
            box.append(slice(first - 1, last))
        return tuple(box)

    def _operate(self, keyword: Keyword) -> None:
        box = self._box or (slice(None),) * 3
        for record in keyword.records:
            if len(record) > 8:
                raise keyword.error("a record has more than 8 items; is a '/' missing?")
            if any(record[2:]):  # else the box of the record before
                box = self._read_box(keyword, record, 2)
            source = _array_name(keyword, record, 0)
            target = _array_name(keyword, record, 1) if keyword.name == "COPY" else source
            if target not in self._wanted:
                continue
            if keyword.name == "EQUALS":
                self._writable(target)[box] = number(keyword, record, 1)
                continue
            values = self.values(source)[box]
            if np.isnan(values).all():
                raise keyword.error(f"{source} has no values yet")
            if keyword.name != "COPY":
                values = _ARITHMETIC[keyword.name](values, number(keyword, record, 1))
            self._writable(target)[box] = values

    def _add_faults(self, keyword: Keyword) -> None:
        for record in keyword.records:
            face = _FAULT_FACE.fullmatch(item(record, 7).upper())
            if face is None or len(record) > 8:
                raise keyword.error("a record is a name, six indices and a face (X, Y, Z, X-, Y- or Z-)")
            multiplier = "MULT" + face[1].translate(str.maketrans("IJK", "XYZ")) + (face[2] or "")
            self._faults.setdefault(item(record, 0), []).append(
                (multiplier, self._read_box(keyword, record, 1))
            )

    def _set_fault_factors(self, keyword: Keyword) -> None:
        for record in keyword.records:
            pattern = item(record, 0)
            names = [pattern] if pattern in self._faults else fnmatch.filter(self._faults, pattern)
            if not names or len(record) > 3:
                raise keyword.error(f"expected a fault from FAULTS and its factor, found {pattern[:40]!r}")
            self._fault_factors |= dict.fromkeys(names, number(keyword, record, 1, 1.0))

    def _close_section(self) -> None:
        """Within a section a later multiplier replaces an earlier one; those of GRID and EDIT multiply."""
        for fault, factor in self._fault_factors.items():
            for name, box in self._faults[fault]:
                self._writable(name)[box] *= factor
        for name in self.arrays.keys() & vocabulary.MULTIPLIERS:
            self.multipliers[name] = self.multipliers.get(name, 1.0) * self.arrays.pop(name)
        self._box, self._fault_factors = None, {}


def _array_name(keyword: Keyword, record: Record, index: int) -> str:
    name = item(record, index).upper()
    name = vocabulary.ALIASES.get(name, name)
    if name not in vocabulary.CELL_ARRAYS:
        raise keyword.error(vocabulary.unsupported(name[:40] or "a record without an array"))
    return name


def _numbers(keyword: Keyword, count: int, or_count: int | None = None) -> np.ndarray:
    text = keyword.numbers
    if "," in text:  # between digits in a list without points, it may be a decimal comma
        text = text.replace(",", " ") if "." in text else re.sub(r",(?![0-9])", " ", text)
    try:
        values = parse_numbers(text, count)
    except BadNumbers as error:
        raise keyword.error(f"{error}; expected {count:,} numbers and then '/'", error.position) from error
    if len(values) not in (count, or_count):
        raise keyword.error(f"has {len(values):,} values but needs {count:,}")
    return values

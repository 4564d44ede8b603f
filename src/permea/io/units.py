"""Units of measurement, as laboratories write them: `cm2/d`, `cm^3/h`, `mD`, `g/cm³`, `cm d-1`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from permea.errors import InputError, unknown_name

WATER_WEIGHT = 9806.65  # Pa for each metre of head
_BASES = ("m", "s", "kg", "mol", "PV")
_DEFINITIONS = {
    **dict.fromkeys(("sec", "second", "seconds"), "1 s"),
    **dict.fromkeys(("min", "minute", "minutes"), "60 s"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), "3600 s"),
    **dict.fromkeys(("d", "day", "days"), "86400 s"),
    **dict.fromkeys(("yr", "year", "years"), "365.25 d"),
    **{"km": "1e3 m", "dm": "0.1 m", "cm": "1e-2 m", "mm": "1e-3 m", "um": "1e-6 m"},
    **{"in": "0.0254 m", "inch": "1 in", "ft": "0.3048 m"},
    **{"L": "1e-3 m3", "l": "1 L", "mL": "1 cm3", "ml": "1 cm3", "cc": "1 cm3", "uL": "1 mm3", "ul": "1 mm3"},
    **{"Mg": "1e3 kg", "g": "1e-3 kg", "mg": "1e-6 kg", "ug": "1e-9 kg", "ng": "1e-12 kg"},
    **{"mmol": "1e-3 mol", "umol": "1e-6 mol", "M": "1 mol/L", "mM": "1e-3 M", "uM": "1e-6 M"},
    **{"Pa": "1 kg/m/s2", "mPa": "1e-3 Pa", "hPa": "100 Pa", "kPa": "1e3 Pa", "MPa": "1e6 Pa"},
    **{"bar": "1e5 Pa", "mbar": "100 Pa", "atm": "101325 Pa", "psi": "6894.757293168 Pa"},
    **{"cmH2O": f"{WATER_WEIGHT / 100} Pa", "cP": "1e-3 Pa s", "cp": "1 cP"},
    **{"darcy": "9.869232667e-13 m2", "D": "1 darcy", "mD": "1e-3 darcy", "md": "1 mD"},
    **{"%": "0.01", "1": "1", "-": "1", "none": "1", "fraction": "1", "pv": "1 PV"},
}
KINDS = {  # each with a usual unit, for messages
    **{"plain number": "", "length": "cm", "time": "h", "area": "cm2", "volume": "cm3", "velocity": "cm/h"},
    **{"flow rate": "cm3/h", "dispersion": "cm2/h", "rate constant": "1/h", "density": "g/cm3"},
    **{"pressure": "bar", "viscosity": "cP", "permeability": "mD", "number of pore volumes": "PV"},
}
_SPELLING = str.maketrans("\u00b5\u03bc\u00b9\u00b2\u00b3\u207b\u2212\u00b7*.", "uu123--   ", "^")
_FACTOR = re.compile(r"(/?)\s*(cmH2O|[A-Za-z%]+|1|-$)(-?\d)?\s*")
_AMOUNT = re.compile(r"\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(/.*|[^\d.,].*|(?<=\s)1/.*|)")


@dataclass(frozen=True)
class Unit:
    text: str
    size: float  # in SI units
    powers: tuple[int, ...]

    def measures(self, kind: str) -> bool:
        return self.powers == read_unit(KINDS[kind], kind).powers

    def size_as(self, kind: str, key: str) -> float:
        """The size in SI units, if the unit is of this kind. A head is a length, or the pressure of water."""
        if kind == "head":
            return self.size / WATER_WEIGHT if self.measures("pressure") else self.size_as("length", key)
        if self.measures(kind):
            return self.size
        if not self.text:
            raise InputError(f"{key}: a {kind} needs its unit, such as {KINDS[kind]}")
        usual = f", such as {KINDS[kind]}" if KINDS[kind] else ""
        raise InputError(f"{key}: inconsistent units: expected a {kind}{usual}, got {self.text!r}")


def read_unit(text: str, key: str) -> Unit:
    """A product of symbols with powers, in which each `/` divides by the next symbol."""
    spelled = text.replace("**", "^").translate(_SPELLING).strip()
    if len(spelled) > 40 or _FACTOR.sub("", spelled):
        raise InputError(f"{key}: cannot read the unit {text[:40]!r}; write it like cm, cm2/d or 1/h")
    size, powers = 1.0, [0] * len(_BASES)
    for slash, symbol, digits in _FACTOR.findall(spelled):
        part, power = _symbol(symbol, key), int(digits or 1) * (-1 if slash else 1)
        size *= part.size**power
        powers = [total + power * own for total, own in zip(powers, part.powers, strict=True)]
    return Unit(text.strip(), size, tuple(powers))


def read_amount(entry: object, key: str) -> tuple[float, Unit]:
    """A number, or a text such as `30 cm`."""
    parts = _AMOUNT.fullmatch(str(entry)) if isinstance(entry, str | int | float) else None
    if not parts or not math.isfinite(float(parts[1])):
        raise InputError(
            f'{key}: expected a number, or a number and its unit such as "30 cm", got {entry!r:.60}'
        )
    return float(parts[1]), read_unit(parts[2], key)


def to_si(entry: object, kind: str, key: str) -> float:
    number, unit = read_amount(entry, key)
    return number * unit.size_as(kind, key)


def _symbol(symbol: str, key: str) -> Unit:
    if symbol in _BASES:
        return Unit(symbol, 1.0, tuple(int(base == symbol) for base in _BASES))
    if symbol not in _DEFINITIONS:
        raise InputError(f"{key}: {unknown_name('unit', symbol, [*_BASES, *_DEFINITIONS])}")
    number, unit = read_amount(_DEFINITIONS[symbol], key)
    return Unit(symbol, number * unit.size, unit.powers)

"""The set-up of a solute column, and its isotherm."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from permea.errors import InputError
from permea.io.lab_entries import FRACTION, NOT_NEGATIVE, POSITIVE, SHARE, Entries, in_seconds, of_kind
from permea.io.lab_setup import Material, Measured, Quantity, Setup
from permea.io.study_tables import ClosureTable
from permea.io.units import Unit, read_amount, read_unit
from permea.kernels.lab.column import MAX_PECLET, Column, Exchange, concentration_knots
from permea.kernels.lab.experiment import Unknown
from permea.kernels.lab.timeline import Schedule
from permea.kernels.model import Closure, Constant, Family

LAWS = ("sorbed",)
KEYS = (
    *("length", "velocity", "flux", "rate", "diameter", "area", "water_content", "bulk_density"),
    *("D", "dispersivity", "R", "beta", "omega", "instant_fraction", "sorption_rate"),
    *("decay", "sorbed_decay", "inlet", "pulse", "initial", "outlet"),
)
_FIRST_PECLET = 80  # a fit starts from a front no sharper than this, which the coarsest mesh resolves
_PER_MASS = 1e-3  # sorbed amounts are in the concentration's unit times cm3/g


def read_setup(entries: Entries, closures: Mapping[str, ClosureTable]) -> Setup:
    length = entries.known["length"] = entries.number("length", "length")
    velocity = _read_velocity(entries)
    _read_dispersion(entries, velocity * length)
    _read_sorption(entries, "sorbed" in closures)
    _check_spare(entries)
    exchange = _read_exchange(entries, velocity / length)
    if "decay" in entries or "sorbed_decay" in entries:
        entries.take("decay", "rate constant", NOT_NEGATIVE, 0.0)
    if "sorbed_decay" in entries:
        entries.take("sorbed_decay", "rate constant", NOT_NEGATIVE)

    def clock(times: np.ndarray, unit: Unit, key: str) -> np.ndarray:
        if not unit.measures("number of pore volumes"):
            return in_seconds(times, unit, key)
        if "velocity" not in entries.known and not {"flux", "water_content"} <= entries.known.keys():
            raise InputError(f"{key}: pore volumes need a known velocity; to fit it, give real times")
        return times * unit.size * length / velocity

    inlet, unit = entries.schedule("inlet", lambda unit, key: unit.size, clock, NOT_NEGATIVE)
    if not unit.text and "initial" in entries:  # such as a wash-out with inlet = 0
        unit = read_amount(entries["initial"], entries.key("initial"))[1]
        inlet = replace(inlet, values=inlet.values * unit.size)
    if "pulse" in entries:
        if inlet.times.size > 1:
            entries.refuse(["pulse"], "goes with one inlet concentration, not with a table of them")
        number, pulse_unit = read_amount(entries["pulse"], entries.key("pulse"))
        if number <= 0:
            entries.refuse(["pulse"], f"must be above 0, got {entries['pulse']}")
        inlet = Schedule(
            clock(np.array([0, number]), pulse_unit, entries.key("pulse")), inlet.values * [1, 0]
        )
    size = partial(_concentration_size, unit)
    entries.known["initial"] = entries.number("initial", size, NOT_NEGATIVE, 0.0)
    highest = max(inlet.values.max(), entries.known["initial"])
    if highest == 0:
        raise InputError(f"{entries.key('inlet')}: there is no solute, in the inlet or at the start")
    quantities = {}
    for reading in ("effluent", "resident"):
        quantity = Quantity(reading, size, (-0.25 * highest, 1.5 * highest), local=reading == "resident")
        quantities[reading] = quantity._replace(implied_unit=bool(unit.text))
        quantities[f"relative_{reading}"] = quantity._replace(
            size=of_kind("plain number"), plausible=(-0.25, 1.5), factor=1 / highest
        )
    endless = entries.choice("outlet", ("finite", "semi-infinite")) == "semi-infinite"
    laws = {"sorbed": partial(_sorbed_size, unit)} if "sorbed" in closures else {}
    physics = partial(Column, exchange=exchange, endless=endless)
    return Setup(entries, physics, (inlet,), clock, quantities, laws, size, (0.0, highest), unit)


def read_material(
    setups: Sequence[Setup], tables: Mapping[str, ClosureTable], measured: Measured
) -> Material:
    unit = setups[0].argument_unit
    for setup in setups:
        if setup.argument_unit.powers != unit.powers:
            setup.entries.refuse(["inlet"], "inconsistent units: the experiments' inlets differ in kind")
    highest = max(measured.arguments.max(initial=0), *(setup.reach[1] for setup in setups)) / unit.size
    closures: tuple[Closure, ...] = ()
    size = usual = unit.size * _PER_MASS
    if tables:
        if tables["sorbed"].unit:
            key = "closure.sorbed.unit"
            if not unit.text:
                raise InputError(f"{key}: the inlet needs a unit too, for this one to be converted")
            size = _sorbed_size(unit, read_unit(tables["sorbed"].unit, key), key)
        closures = (tables["sorbed"].declare("sorbed", _isotherm(highest, unit, usual / size)),)
        low, high = closures[0].domain[0]
        if low != 0 or not highest * (1 - 1e-12) <= high < math.inf:
            raise InputError(
                f"closure.sorbed.domain: must run from 0 to a finite value of at least {highest:g}"
            )
    knots = concentration_knots(highest, nonlinear=bool(closures))
    for setup in setups:
        setup.entries.known["knots"] = knots * unit.size
        if closures:
            setup.entries.unknown["sorbed"] = Unknown("sorbed", size, np.arange(knots.size))
    return Material(closures, knots)


def _isotherm(highest: float, unit: Unit, guess: float) -> Closure:
    positive = (0.0, math.inf)
    freundlich = Family(
        "freundlich", "K*C^n", (Constant("K", guess, positive), Constant("n", 0.9, (0.1, 10.0)))
    )
    return Closure(
        "sorbed",
        ("C",),
        ((0.0, highest),),
        positive,
        (("increasing",),),
        ((0.0, 0.0),),
        families=("proportional", freundlich, "langmuir", "hill"),
        start=freundlich,
        unit=f"{unit.text or 'C'} x cm3/g",
    )


def _read_velocity(entries: Entries) -> float:
    """The speed of the water in the pores, or its guess."""
    given = entries.one_of("velocity", "flux", "rate")
    if given == "velocity":
        return entries.take("velocity", "velocity")
    if given == "rate":
        flux = entries.known["flux"] = entries.number("rate", "flow rate") / entries.area()
    else:
        flux = entries.take("flux", "velocity")
    return flux / entries.take("water_content", "plain number", SHARE)


def _read_dispersion(entries: Entries, sweep: float) -> None:
    """`sweep` is the velocity times the length."""
    if "D" not in entries and "dispersivity" not in entries:
        raise InputError("kernel: give D or dispersivity, as an amount or as { guess = ... }")
    length, both = entries.known["length"], "D" in entries and "dispersivity" in entries
    share, gentle = (0.0, 0.0) if both else (1 / MAX_PECLET, 1 / _FIRST_PECLET)
    least = share * sweep if entries.unknown.keys().isdisjoint({"velocity", "flux", "water_content"}) else 0.0
    own = entries.take("D", "dispersion", NOT_NEGATIVE, 0.0, (least, math.inf), (gentle * sweep, sweep))
    spread = entries.take(
        "dispersivity", "length", NOT_NEGATIVE, 0.0, (share * length, math.inf), (gentle * length, length)
    )
    if own / sweep + spread / length < (1 - 1e-9) / MAX_PECLET:
        entries.refuse(
            ["dispersivity", "D"], f"too small: the Peclet number vL/D may be at most {MAX_PECLET}"
        )


def _read_sorption(entries: Entries, learned: bool) -> None:
    if learned:
        entries.refuse(["R"], "give either R or a [closure.sorbed], not both")
        entries.known["bulk_density"] = entries.number("bulk_density", "density")
        if "velocity" in entries.known or "velocity" in entries.unknown:
            entries.take("water_content", "plain number", SHARE)
    else:
        entries.take("R", "plain number", (1.0 if "sorption_rate" in entries else 0.01, math.inf), 1.0)


def _check_spare(entries: Entries) -> None:
    """Entries that this set-up has no use for must still be sound, and cannot be fitted."""
    for name, kind, ends in (
        ("water_content", "plain number", SHARE),
        ("bulk_density", "density", POSITIVE),
        ("diameter", "length", POSITIVE),
        ("area", "area", POSITIVE),
    ):
        if name in entries and name not in entries.unknown:
            if isinstance(entries[name], Mapping):
                entries.refuse([name], "cannot be fitted in this set-up")
            entries.number(name, kind, ends)


def _read_exchange(entries: Entries, flushing: float) -> Exchange:
    """`flushing` is the pore volumes that pass in a second."""
    if "beta" in entries or "omega" in entries:
        entries.refuse(
            ["instant_fraction", "sorption_rate"], "kinetic sites cannot be combined with beta and omega"
        )
        entries.take("beta", "plain number", SHARE, search=(1e-3, 1.0), start=(0.3, 0.8))
        entries.take("omega", "plain number", NOT_NEGATIVE, start=(0.1, 1.0))
        return "two-region"
    if "instant_fraction" in entries or "sorption_rate" in entries:
        entries.take("instant_fraction", "plain number", FRACTION, 0.0, start=(0.2, 0.8))
        entries.take("sorption_rate", "rate constant", start=(0.02 * flushing, 2 * flushing))
        return "kinetic"
    return "none"


def _concentration_size(inlet: Unit, unit: Unit, key: str) -> float:
    """A bare concentration is in the inlet's unit, and a bare inlet is in the data's."""
    if unit.text and unit.powers == inlet.powers:
        return unit.size
    if unit.text and inlet.text:
        raise InputError(
            f"{key}: inconsistent units: the inlet is in {inlet.text!r}, and this in {unit.text!r}"
        )
    return inlet.size


def _sorbed_size(inlet: Unit, unit: Unit, key: str) -> float:
    own = read_unit(f"{inlet.text} cm3/g", key)
    return _concentration_size(own if inlet.text else Unit("", own.size, own.powers), unit, key)

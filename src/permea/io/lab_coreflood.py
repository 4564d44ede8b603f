"""The set-up of a core flood, and its relative permeabilities."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from permea.errors import InputError
from permea.io.lab_entries import (
    FRACTION,
    NOT_NEGATIVE,
    SHARE,
    Entries,
    LawTable,
    in_seconds,
    of_kind,
    read_part,
)
from permea.io.lab_setup import Material, Measured, Quantity, Setup
from permea.io.study_tables import ClosureTable
from permea.io.units import Unit, read_unit
from permea.kernels.lab.coreflood import CoreFlood, saturation_knots
from permea.kernels.lab.experiment import Experiment, Unknown
from permea.kernels.lab.timeline import Schedule
from permea.kernels.lab.waves import ExactFlood
from permea.kernels.model import Closure, Constant, Family, Range

LAWS = ("krw", "kro", "pc")
KEYS = (
    *("length", "diameter", "area", "porosity", "permeability", "water_viscosity", "oil_viscosity"),
    *("initial_saturation", "residual_water", "residual_oil", "rate", "water_fraction", *LAWS),
)
_PLAIN = of_kind("plain number")
_EXPONENT = (0.5, 20.0)
_FIRST_EXPONENT = (1.5, 5.0)


def read_setup(entries: Entries, closures: Mapping[str, ClosureTable]) -> Setup:
    known = entries.known
    known["length"], known["porosity"] = (
        entries.number("length", "length"),
        entries.number("porosity", _PLAIN, SHARE),
    )
    known["initial_saturation"] = entries.number("initial_saturation", _PLAIN, FRACTION)
    entries.take("permeability", "permeability")
    entries.take("water_viscosity", "viscosity")
    entries.take("oil_viscosity", "viscosity")
    area = entries.area()
    depth = known["porosity"] * known["length"]  # of the pore volume, over the area
    velocity = entries.schedule(
        "rate", lambda unit, key: unit.size_as("flow rate", key) / area, ends=NOT_NEGATIVE
    )[0]
    if not velocity.values.any():
        entries.refuse(["rate"], "nothing flows")

    def clock(times: np.ndarray, unit: Unit, key: str) -> np.ndarray:
        if not unit.measures("number of pore volumes"):
            return in_seconds(times, unit, key)
        if not velocity.values.all():
            raise InputError(f"{key}: pore volumes cannot tell the time while the pump stands still")
        return velocity.time_of(times * unit.size * depth)

    def volume(unit: Unit, key: str) -> float:
        return (
            unit.size * depth
            if unit.measures("number of pore volumes")
            else unit.size_as("volume", key) / area
        )

    fraction = Schedule.constant(1.0)
    if "water_fraction" in entries:
        fraction = entries.schedule("water_fraction", _PLAIN, clock, FRACTION)[0]
    only_water = bool((fraction.values == 1).all())
    switches = (0.0, *(() if velocity.linear else velocity.changes()))
    quantities = {
        "oil_produced": Quantity(
            "water_gained",
            volume,
            (-0.1 * depth, 1.05 * depth if only_water else math.inf),
            offset=partial(_oil_injected, velocity, fraction),
        ),
        "water_produced": Quantity("water_produced", volume, (-0.1 * depth, math.inf)),
        "pressure_drop": Quantity("pressure_drop", of_kind("pressure"), jumps=switches, positive=True),
        "mean_saturation": Quantity("mean_saturation", _PLAIN, (-0.2, 1.2)),
        "saturation": Quantity("saturation", _PLAIN, (-0.2, 1.2), local=True),
    }
    entries.refuse(closures.keys(), "this law is given here, so it cannot also be a closure to learn")
    laws = {name: _PLAIN for name in ("krw", "kro") if name not in entries}
    laws |= {"pc": of_kind("pressure")} if "pc" in closures else {}
    capillary = "pc" in entries or "pc" in closures
    physics = partial(CoreFlood, capillary=capillary)
    experiment = Experiment if capillary or np.ptp(fraction.values) else ExactFlood
    return Setup(
        entries,
        physics,
        (velocity, fraction),
        clock,
        quantities,
        laws,
        _PLAIN,
        FRACTION,
        read_unit("", ""),
        experiment,
    )


def read_material(
    setups: Sequence[Setup], tables: Mapping[str, ClosureTable], measured: Measured
) -> Material:
    for setup in setups:
        for name in {"residual_water", "residual_oil"} & setup.entries.own.keys():
            setup.entries.refuse([name], "belongs to the shared closures, so it goes in [kernel]")
    starts = [setup.entries.known["initial_saturation"] for setup in setups]
    water = _residual(setups[0].entries, "residual_water", "Swr", min(starts))
    oil = _residual(setups[0].entries, "residual_oil", "Sor", 1 - max(starts))
    low, high = (0.0 if isinstance(x, Constant) else x for x in (water, oil))
    domain = (low, round(1 - high, 12))
    if sum(x.guess if isinstance(x, Constant) else x for x in (water, oil)) > 0.99:
        raise InputError(
            "kernel: residual_water and residual_oil leave no saturation at which both phases flow"
        )
    knots = saturation_knots(*domain)
    closures = []
    for name in dict.fromkeys(name for setup in setups for name in setup.laws):
        defaults = (
            _pressure(domain, tables[name]) if name == "pc" else _permeability(name, domain, water, oil)
        )
        closures.append(_tempered(tables.get(name, ClosureTable())).declare(name, defaults))
        if not np.allclose(closures[-1].domain[0], domain):
            raise InputError(
                f"closure.{name}.domain: set it by kernel.residual_water and kernel.residual_oil"
            )
    units = {closure.name: closure.unit for closure in closures}
    arguments = {"Sw": knots, "Se": np.linspace(0, 1, knots.size)}
    for setup in setups:
        entries = setup.entries
        entries.known["knots"] = knots
        for name, kind, direction in (
            ("krw", "plain number", 1),
            ("kro", "plain number", -1),
            ("pc", "pressure", -1),
        ):
            if name in setup.laws:
                key = f"closure.{name}.unit"
                size = setup.laws[name](read_unit(units[name], key), key)
                entries.unknown[name] = Unknown(name, size, np.arange(knots.size))
            elif name in entries:
                if isinstance(water, Constant) or isinstance(oil, Constant):
                    _refuse_scaled(entries, name, domain)
                entries.known[name] = entries.law(name, kind, arguments, direction)
                if name != "pc" and not 0 <= entries.known[name].min() <= entries.known[name].max() <= 1:
                    entries.refuse([name], "must lie between 0 and 1")
    first, *others = (setup.entries.known for setup in setups)
    given = {
        x: first[x]
        for x in LAWS
        if x in first and all(np.array_equal(first[x], y.get(x, ())) for y in others)
    }
    return Material(tuple(closures), knots, given=given and {"Sw": knots, **given})


def _refuse_scaled(entries: Entries, name: str, domain: Range) -> None:
    """`Se` has no fixed meaning while a residual saturation is fitted."""
    if re.search(r"\bSe\b", read_part(LawTable, entries[name], entries.key(name)).formula or ""):
        entries.refuse(
            [name],
            "a known law cannot use Se while a residual saturation is fitted, as it would move with the fit; "
            f"write it in Sw, from {domain[0]:g} to {domain[1]:g}, with Se spelt out for the residuals "
            "at which it was measured, such as min(max((Sw - 0.25)/(1 - 0.2 - 0.25), 0), 1)",
        )


def _tempered(table: ClosureTable) -> ClosureTable:
    """Extreme exponents make the flood a piston, whose data feel neither: a fit could not leave them."""
    exponents = {
        key: float(np.clip(x, *_FIRST_EXPONENT)) for key, x in table.guess.items() if key in ("n", "L")
    }
    return table.model_copy(update={"guess": table.guess | exponents})


def _oil_injected(velocity: Schedule, fraction: Schedule, times: np.ndarray) -> np.ndarray:
    nodes = np.unique(np.concatenate([velocity.times, fraction.times, times]))
    inflow = (1 - fraction.before((nodes[1:] + nodes[:-1]) / 2)) * np.diff(velocity.integral(nodes))
    return np.interp(times, nodes, np.append(0, np.cumsum(inflow)))


def _residual(entries: Entries, name: str, symbol: str, most: float) -> float | Constant:
    """A residual saturation, or the formulas' parameter for it. `most` is what the phase starts at."""
    if isinstance(entries[name], Mapping):
        constant, size = entries.guess(name, "plain number", (0.0, most))
        return Constant(symbol, constant.guess * size, (constant.range[0] * size, constant.range[1] * size))
    residual = entries.number(name, _PLAIN, FRACTION)
    if residual > most + 1e-12:
        entries.refuse([name], f"{residual:g} exceeds this phase's saturation at the start, {most:g}")
    return residual


def _permeability(name: str, domain: Range, water: float | Constant, oil: float | Constant) -> Closure:
    """With a residual to fit, the formulas find where flow stops within the domain."""
    residuals = tuple(x for x in (water, oil) if isinstance(x, Constant))
    low, high = (x.name if isinstance(x, Constant) else repr(x) for x in (water, oil))
    scaled = f"min(max((Sw - {low})/(1 - {high} - {low}), 0), 1)" if residuals else "Se"
    own, other = (scaled, f"(1 - {scaled})") if name == "krw" else (f"(1 - {scaled})", scaled)
    end, shared = Constant("k", 0.7, (0.0, 1.0)), tuple(x.name for x in residuals)
    corey = Family("corey", f"k*{own}^n", (end, Constant("n", 2.0, _EXPONENT), *residuals), shared)
    shape = (Constant("L", 2.0, _EXPONENT), Constant("E", 2.0, (1e-3, 1e3)), Constant("T", 1.5, (0.1, 20.0)))
    let = Family("let", f"k*{own}^L/({own}^L + E*{other}^T)", (end, *shape, *residuals), shared)
    rising = name == "krw"
    return Closure(
        name,
        ("Sw",),
        (domain,),
        FRACTION,
        (("increasing" if rising else "decreasing",),),
        ((domain[0] if rising else domain[1], 0.0),),
        families=(corey, let),
        start=corey,
    )


def _pressure(domain: Range, table: ClosureTable) -> Closure:
    scale = Constant("a", 1e4 / read_unit(table.unit or "bar", "closure.pc.unit").size, (0.0, math.inf))
    crossing = Constant("b", 0.0)
    logarithm = Family("logarithmic", "a*(log((1.001 - Se)/(0.001 + Se)) + b)", (scale, crossing))
    power = Family("power", "a*(0.001 + Se)^(-1/lam)", (scale, Constant("lam", 2.0, (0.2, 50.0))))
    closure = Closure("pc", ("Sw",), (domain,), shape=(("decreasing",),), unit="bar")
    return replace(closure, families=(logarithm, power, "linear"), start=logarithm)

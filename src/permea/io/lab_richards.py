"""The set-up of an unsaturated soil sample, and its retention and conductivity."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from permea.errors import InputError
from permea.io.lab_entries import FRACTION, SHARE, Entries, in_seconds, of_kind
from permea.io.lab_setup import Material, Measured, Quantity, Setup
from permea.io.study_tables import ClosureTable
from permea.io.units import Unit, read_amount, read_unit
from permea.kernels.lab.experiment import Unknown
from permea.kernels.lab.richards import Richards, head_knots
from permea.kernels.lab.timeline import Schedule
from permea.kernels.model import UNBOUNDED, Closure, Constant, Family

LAWS = ("theta", "K")
_TOP, _BOTTOM = ("top_head", "top_flux"), ("bottom_head", "bottom_flux", "bottom")
_START = ("initial_head", "hydrostatic", "initial_water_content")
KEYS = (
    "length",
    "diameter",
    "area",
    "orientation",
    *_TOP,
    *_BOTTOM,
    *_START,
    "theta_r",
    "theta_s",
    "Ks",
    "l",
)
_WILTING = 150.0  # m of suction: how far a sample dries when no imposed head stops it
_FINEST_HEAD = 1e-4  # m; knots are evenly spaced within this of saturation
_POSITIVE = (0.0, math.inf)
_HEAD, _PLAIN = of_kind("head"), of_kind("plain number")


def read_setup(entries: Entries, closures: Mapping[str, ClosureTable]) -> Setup:
    length = entries.known["length"] = entries.number("length", "length")
    gravity = float(entries.choice("orientation", ("vertical", "horizontal")) == "vertical")

    def per_area(kinds: tuple[str, str], unit: Unit, key: str) -> float:
        return unit.size / entries.area() if unit.measures(kinds[1]) else unit.size_as(kinds[0], key)

    ends: list[Any] = []
    controls = []
    for names, closed in ((_TOP, "top_flux"), (_BOTTOM, "bottom_flux")):
        name = entries.one_of(*names, default=closed)
        end = (
            entries.choice(name, ("free drainage", "seepage")) if name == "bottom" else name.partition("_")[2]
        )
        size = _HEAD if end == "head" else partial(per_area, ("velocity", "flow rate"))
        imposed = name in entries and name != "bottom"
        controls.append(entries.schedule(name, size)[0] if imposed else Schedule.constant(0.0))
        ends.append(end)
    heads = [x for end, control in zip(ends, controls, strict=True) if end == "head" for x in control.values]
    heads += _read_start(entries, gravity * length)
    drying = (
        "initial_water_content" in entries.known
        or ends[1] == "free drainage"
        or (ends[0] == "flux" and controls[0].values.min() < 0)
        or (ends[1] == "flux" and controls[1].values.max() > 0)
    )
    driest = max(1.25 * (length - min([0, *heads])), _WILTING if drying else 0)
    wettest = 1.25 * (length + max([0, *heads]))
    volume = partial(per_area, ("length", "volume"))
    closed_top = ends[0] == "flux" and not controls[0].values.any()
    only_drains = ends[1] in ("free drainage", "seepage") or (
        closed_top
        and ends[1] == "head"
        and "initial_top" in entries.known
        and controls[1].values.max() <= entries.known["initial_bottom"]
    )
    quantities = {
        "head": Quantity("head", _HEAD, (-2 * driest, wettest + 0.05), local=True),
        "suction": Quantity("head", _HEAD, (-wettest - 0.05, 2 * driest), local=True, factor=-1.0),
        "water_content": Quantity("water_content", _PLAIN, (-0.1, 1.0), local=True),
        "mean_water_content": Quantity("mean_water_content", _PLAIN, (-0.1, 1.0)),
        "outflow": Quantity(
            "outflow", volume, (-length, length) if closed_top else UNBOUNDED, positive=only_drains
        ),
        "inflow": Quantity("inflow", volume),
    }
    physics = partial(Richards, top=ends[0], bottom=ends[1], gravity=gravity)
    laws = {"theta": _PLAIN, "K": of_kind("velocity")}
    unit = read_amount(entries["length"], entries.key("length"))[1]
    return Setup(
        entries, physics, tuple(controls), in_seconds, quantities, laws, _HEAD, (-wettest, driest), unit
    )


def read_material(
    setups: Sequence[Setup], tables: Mapping[str, ClosureTable], measured: Measured
) -> Material:
    """The laws are of the suction `h`, in the unit of the sample's length."""
    unit, entries = setups[0].argument_unit, setups[0].entries
    theta_table, k_table = (tables.get(name, ClosureTable()) for name in LAWS)
    k_unit = read_unit(k_table.unit or f"{unit.text}/{measured.time_unit.text}", "closure.K.unit")
    k_size = k_unit.size_as("velocity", "closure.K.unit")
    driest = max(measured.arguments.max(initial=0), *(setup.reach[1] for setup in setups))
    for setup in setups:
        for name in {"theta_r", "theta_s", "Ks", "l"} & setup.entries.own.keys():
            setup.entries.refuse([name], "belongs to the shared closures, so it goes in [kernel]")
    rate = 100 * entries.known["length"] / measured.duration
    held = _held(entries, k_size)
    for setup in setups:
        start = setup.entries.known.get("initial_water_content")
        if start is not None and not held.get("theta_r", 0) <= start <= held.get("theta_s", 1):
            setup.entries.refuse(["initial_water_content"], "must lie between theta_r and theta_s")
    families = _families(entries, min(driest / 5, 0.5) / unit.size, rate / k_size, k_size)
    domain = ((0.0, float(f"{1.005 * driest / unit.size:.3g}")),)
    closures = []
    for name, table, saturated in (("theta", theta_table, "theta_s"), ("K", k_table, "Ks")):
        own = tuple(families[name])
        defaults = Closure(
            name,
            ("h",),
            domain,
            (held.get("theta_r", 0.0), 1.0) if name == "theta" else _POSITIVE,
            (("decreasing",),),
            ((0.0, held[saturated]),) if saturated in held else (),
            families=own,
            start=own[0],
            log_argument=True,
            log_value=name == "K",
            unit=k_unit.text if name == "K" else "",
        )
        closures.append(table.declare(name, defaults))
        low, high = closures[-1].domain[0]
        if low != 0 or not domain[0][1] <= high < math.inf:
            raise InputError(
                f"closure.{name}.domain: must run from 0 to a finite suction of {domain[0][1]:g} or more"
            )
    driest = min(closure.domain[0][1] for closure in closures) * unit.size
    heads = head_knots(driest, -min(setup.reach[0] for setup in setups), _FINEST_HEAD)
    suctions, rows = np.unique(np.maximum(-heads, 0) + 0.0, return_inverse=True)
    for setup in setups:
        setup.entries.known["knots"] = heads
        setup.entries.unknown |= {"theta": Unknown("theta", 1.0, rows), "K": Unknown("K", k_size, rows)}
    note = f"h is the suction in {unit.text}, and K is in {k_unit.text}."
    return Material(tuple(closures), suctions / unit.size, (note,))


def _read_start(entries: Entries, fall: float) -> list[float]:
    """The heads at the top and bottom at the start, if heads are given. Gravity adds `fall` between them."""
    name = entries.one_of(*_START)
    if name == "initial_water_content":
        entries.known[name] = entries.number(name, _PLAIN, FRACTION)
        return []
    if name == "initial_head":
        top = bottom = entries.number(name, _HEAD, UNBOUNDED)
    else:
        given = entries[name]
        if not isinstance(given, Mapping) or list(given) not in (["top"], ["bottom"]):
            entries.refuse(
                [name], 'expected the head at one end, such as { top = "-25 cm" } or { bottom = "0 cm" }'
            )
        ((end, amount),) = given.items()
        number, unit = read_amount(amount, f"{entries.key(name)}.{end}")
        top = number * _HEAD(unit, f"{entries.key(name)}.{end}") - fall * (end == "bottom")
        bottom = top + fall
    entries.known |= {"initial_top": top, "initial_bottom": bottom}
    return [top, bottom]


def _held(entries: Entries, k_size: float) -> dict[str, float]:
    """The parameters of the formulas that the user knows."""
    rules = {"theta_r": FRACTION, "theta_s": SHARE, "l": UNBOUNDED}
    held = {name: entries.number(name, _PLAIN, ends) for name, ends in rules.items() if name in entries}
    if held.get("theta_r", 0) >= held.get("theta_s", 1):
        entries.refuse(["theta_r"], "must be below theta_s")
    return held | ({"Ks": entries.number("Ks", "velocity") / k_size} if "Ks" in entries else {})


def _families(
    entries: Entries, suction: float, conductivity: float, k_size: float
) -> dict[str, list[Family]]:
    """Pairs of formulas with shared parameters. The guesses follow a typical suction and conductivity."""
    held = _held(entries, k_size)
    wet = held.get("theta_s", max(0.43, (1 + held.get("theta_r", 0)) / 2 * ("theta_r" in held)))
    parameters = {
        "theta_r": Constant("theta_r", 0.2 * wet, (0.0, held.get("theta_s", 1.0))),
        "theta_s": Constant("theta_s", wet, (held.get("theta_r", 0.0), 1.0)),
        "Ks": Constant("Ks", conductivity, _POSITIVE),
        "alpha": Constant("alpha", 1 / suction, _POSITIVE),
        "n": Constant("n", 1.7, (1.05, 15.0)),
        "lam": Constant("lam", 0.5, (0.05, 10.0)),
        "l": Constant("l", 0.5, (-4.0, 20.0)),
    }
    pairs = {
        "van_genuchten_mualem": (
            "(1 + (alpha*h)^n)^(1/n - 1)",
            "(1 + (alpha*h)^n)^(l*(1/n - 1))*(1 - (1 - 1/(1 + (alpha*h)^n))^(1 - 1/n))^2",
        ),
        "brooks_corey": ("max(alpha*h, 1)^(-lam)", "max(alpha*h, 1)^(-2 - lam*(l + 2))"),
        "gardner": ("exp(-alpha*h)", "exp(-alpha*h)"),
    }

    def family(name: str, formula: str) -> Family:
        formula = re.sub(r"\w+", lambda word: f"({held[word[0]]!r})" if word[0] in held else word[0], formula)
        used = [key for key in parameters if key in re.findall(r"\w+", formula)]
        shared = tuple(key for key in used if key in ("alpha", "n", "lam"))
        return Family(name, formula, tuple(parameters[key] for key in used), shared)

    return {
        "theta": [family(name, f"theta_r + (theta_s - theta_r)*{pair[0]}") for name, pair in pairs.items()],
        "K": [family(name, f"Ks*{pair[1]}") for name, pair in pairs.items()],
    }

"""The laws that a core flood was given, which a simulator needs beside the fitted ones."""

from collections.abc import Mapping

import numpy as np

from permea.closures.fitted import FittedLaw
from permea.expressions import Call, Formula, Name, Node, Number
from permea.kernels.model import Closure

GIVEN = "given in the study"
_ROLES = {"krw": "wetting", "kro": "nonwetting", "pc": "pc"}


def given_laws(extras: Mapping[str, np.ndarray]) -> dict[str, FittedLaw]:
    """By role, from the tables of the water saturation that the kernel read."""
    return {role: _law(name, extras["Sw"], extras[name]) for name, role in _ROLES.items() if name in extras}


def _law(name: str, saturation: np.ndarray, values: np.ndarray) -> FittedLaw:
    domain = ((float(saturation[0]), float(saturation[-1])),)
    closure = Closure(name, ("Sw",), domain, unit="Pa" if name == "pc" else "")
    return FittedLaw(closure, GIVEN, {}, Formula(name, _polyline(saturation, values)), domain, {})


def _polyline(x: np.ndarray, y: np.ndarray) -> Node:
    if middle := (len(x) - 1) // 2:
        halves = _polyline(x[: middle + 1], y[: middle + 1]), _polyline(x[middle:], y[middle:])
        return Call("where", (Call("<", (Name("Sw"), Number(x[middle]))), *halves))
    rise = Call("*", (Number((y[1] - y[0]) / (x[1] - x[0])), Call("-", (Name("Sw"), Number(x[0])))))
    return Call("+", (Number(y[0]), rise))

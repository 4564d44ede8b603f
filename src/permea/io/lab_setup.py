"""What the reader of each kind of laboratory set-up gives to the study that holds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from permea.io.lab_entries import Clock, Entries, Size
from permea.io.units import Unit
from permea.kernels.lab.experiment import Experiment
from permea.kernels.lab.physics import Physics, Probe
from permea.kernels.lab.timeline import Schedule
from permea.kernels.model import UNBOUNDED, Closure, Range, Values


class Quantity(NamedTuple):
    """Something that can be measured. In SI units it is `factor * reading + offset(time)`."""

    reading: str
    size: Size
    plausible: Range = UNBOUNDED  # with room for noise: data beyond it are in another unit or sign
    local: bool = False  # measured at a stated position
    factor: float = 1.0
    offset: Callable[[np.ndarray], np.ndarray] = np.zeros_like
    jumps: tuple[float, ...] = ()  # times at which it changes at once
    positive: bool = False  # apart from noise
    implied_unit: bool = False  # bare values are in a unit that the set-up states


@dataclass(frozen=True, eq=False)
class Setup:
    """One experiment, without its data."""

    entries: Entries
    physics: Callable[[tuple[Probe, ...]], Physics]
    controls: tuple[Schedule, ...]
    clock: Clock
    quantities: Mapping[str, Quantity]
    laws: Mapping[str, Size]  # those to learn, each of which may also be measured directly
    argument: Size  # of the laws
    reach: Range  # the arguments that this experiment can lead to, in SI units
    argument_unit: Unit
    experiment: type[Experiment] = Experiment


class Material(NamedTuple):
    """The closures that a study's experiments share, with their knots in the argument's own unit."""

    closures: tuple[Closure, ...]
    knots: np.ndarray
    notes: tuple[str, ...] = ()
    given: Values = MappingProxyType({})  # tables of the known laws, for export beside the learned ones


class Measured(NamedTuple):
    """What the data say that helps to choose a domain, a unit or a guess."""

    duration: float  # of the longest experiment, in seconds
    time_unit: Unit
    arguments: np.ndarray  # at which laws were measured directly, in SI units

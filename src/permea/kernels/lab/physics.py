"""The one equation behind every laboratory kernel, and its finite-volume flux.

    d storage(u)/dt + d/dx (speed * carried(u) - d potential(u)/dx) = -loss(u) - exchange

The state u runs from 0 to 1 along the knots of the closures, and every function of it is a piecewise-linear
table. Any closure therefore costs the same, and one compiled program serves them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

Values = Mapping[str, Any]


class Curves(NamedTuple):
    """Functions of the state, tabulated at equal steps of it. A second region, if any, does not flow."""

    storage: tuple[Array, ...]  # per unit volume, for each region; increasing
    carried: Array  # non-decreasing
    potential: Array  # non-decreasing
    loss: tuple[Array, ...] | None = None  # per unit volume and time, for each region
    exchange: Array | None = None  # its difference between the regions is the rate of transfer
    extra: Values | None = None  # tables that only one kind of experiment needs

    def extra_at(self, name: str, state: Array) -> Array:
        assert self.extra is not None
        return look_up(self.extra[name], state)


class Probe(NamedTuple):
    """A measured quantity, at a fraction of the sample's length."""

    quantity: str
    position: float


class Snapshot(NamedTuple):
    """What an instrument could see at one time."""

    state: Array  # of the flowing region, by cell
    flux: Array  # by face
    passed: Array  # the amounts that have crossed the first and the last face
    control: Array  # what the experimenter imposes


@dataclass(frozen=True)
class Physics(ABC):
    """What sets one kind of experiment apart. It is hashable, and equal ones share compiled code.

    `values` holds the set-up's numbers, the closures' tables and their `knots`. `edges` are those of the
    cells, as fractions of the sample's length.
    """

    probes: tuple[Probe, ...]
    order: ClassVar[int] = 2  # of the time steps: 2 is BDF2, and 1 is backward Euler
    extra_steps: ClassVar[int] = 0  # on the coarse mesh, beyond those that its cells and controls call for

    @abstractmethod
    def first_cells(self, values: Values) -> int:
        """A power of two: the fewest cells worth trying."""

    @abstractmethod
    def edges(self, cells: int) -> np.ndarray: ...

    @abstractmethod
    def curves(self, values: Values) -> Curves: ...

    def imposed(self, values: Values, controls: Array) -> Array:
        """The controls of all steps, in the form that `fluxes` takes."""
        return controls

    @abstractmethod
    def fluxes(
        self, curves: Curves, values: Values, edges: np.ndarray, state: Array, control: Array
    ) -> Array:
        """The flux through every face, the two ends included, from the cells beside it alone."""

    @abstractmethod
    def start(self, values: Values, edges: np.ndarray) -> Array:
        """The initial state of each cell."""

    @abstractmethod
    def measure(self, curves: Curves, values: Values, edges: np.ndarray, now: Snapshot) -> list[Array]:
        """One reading for each probe."""


def look_up(table: Array, state: Array) -> Array:
    """Interpolate a table at states in [0, 1]."""
    position = state * (table.size - 1)
    if table.size == 2:
        return table[0] + position * (table[1] - table[0])
    below = jnp.clip(position.astype(jnp.int32), 0, table.size - 2)
    low, high = (part.at[below].get(mode="promise_in_bounds") for part in (table[:-1], table[1:]))
    return low + (position - below) * (high - low)


def state_at(argument: Array, knots: Array) -> Array:
    """The state at which the increasing `knots` reach `argument`."""
    return jnp.interp(argument, knots, np.linspace(0, 1, knots.size), left=0.0, right=1.0)


def integrate(integrand: Array, variable: Array) -> Array:
    """The running trapezoidal integral along the knots."""
    pieces = (integrand[1:] + integrand[:-1]) / 2 * jnp.diff(variable)
    return jnp.concatenate([jnp.zeros(1), jnp.cumsum(pieces)])


def centres(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def graded_edges(cells: int, end_size: float) -> np.ndarray:
    """Edges on [0, 1] whose cells shrink smoothly to `end_size` times the mean at both ends."""
    even = np.linspace(0, 1, cells + 1)
    return even - (1 - end_size) * np.sin(2 * np.pi * even) / (2 * np.pi)


def face_fluxes(curves: Curves, state: Array, speed: Any, distance: Array) -> Array:
    """Fluxes between neighbouring states, for a speed that is not negative.

    Central differences, of second order, wherever diffusion outweighs what they take from the upwind flux;
    elsewhere the upwind flux alone. No new extreme can arise either way, whatever the tables.
    """
    carried = speed * look_up(curves.carried, state)
    diffusive = -jnp.diff(look_up(curves.potential, state)) / distance
    centring = jnp.diff(carried) / 2
    return carried[:-1] + jnp.where(jnp.abs(diffusive) >= jnp.abs(centring), diffusive + centring, 0.0)


def sample(profile: Array, points: np.ndarray, position: float) -> Array:
    """A profile's value at `position`, by the line through the two nearest of its `points`."""
    left = int(np.clip(np.searchsorted(points, position) - 1, 0, points.size - 2))
    share = (position - points[left]) / (points[left + 1] - points[left])
    return (1 - share) * profile[left] + share * profile[left + 1]

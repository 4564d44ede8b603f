"""Solute in steady flow through a column: advection, dispersion, sorption, slow exchange and decay.

Amounts are per unit volume of water. The control is the concentration that flows in.
"""

from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from permea.kernels.lab.physics import (
    Curves,
    Physics,
    Snapshot,
    Values,
    centres,
    face_fluxes,
    look_up,
    sample,
    state_at,
)

Exchange = Literal["none", "two-region", "kinetic"]

MAX_PECLET = 4000  # the most that the finest coarse mesh resolves
_STRETCH = 24.0  # the cells beyond an endless column grow to cover eight more lengths
_TRACE = 1e-9  # storage in an empty region, as a share of the water's, so that its state stays defined


def concentration_knots(highest: float, *, nonlinear: bool) -> np.ndarray:
    """Knots that crowd towards zero, where an isotherm may be infinitely steep."""
    return highest * np.linspace(0, 1, 513 if nonlinear else 2) ** 2


@dataclass(frozen=True)
class Column(Physics):
    """Reads `length`, `velocity` or `flux`, `D`, `dispersivity`, `initial`, and `R` or else the `sorbed`
    table with `bulk_density` and `water_content`. Optional: `decay` and `sorbed_decay`; `beta` and `omega`
    for two regions; `instant_fraction` and `sorption_rate` for kinetic sites.
    """

    exchange: Exchange = "none"
    endless: bool = False  # the medium goes on beyond the outlet, as the analytical solutions assume
    extra_steps = 256  # with fewer, the error in time mimics dispersion and skews its derivative

    def first_cells(self, values: Values) -> int:
        """Enough for central differences, with some room for the dispersion to fall."""
        peclet = _velocity(values) * values["length"] / _dispersion(values)
        return int(2 ** np.clip(np.ceil(np.log2(0.55 * peclet)), 6, 11))

    def edges(self, cells: int) -> np.ndarray:
        beyond = np.arange(1, cells // 4 + 1 if self.endless else 0) / cells
        return np.concatenate([np.linspace(0, 1, cells + 1), 1 + np.sinh(_STRETCH * beyond) / _STRETCH])

    def curves(self, values: Values) -> Curves:
        dissolved = values["knots"]
        if "sorbed" in values:
            sorbed = (
                values["bulk_density"] / values["water_content"] * (values["sorbed"] - values["sorbed"][0])
            )
        else:
            sorbed = (values["R"] - 1) * dissolved
        shares, exchange = [(1.0, 1.0)], None  # each region's share of the water and of the sorption sites
        if self.exchange == "two-region":
            shares = [(values["beta"],) * 2, (1 - values["beta"],) * 2]
            exchange = values["omega"] * _velocity(values) / values["length"] * dissolved
        elif self.exchange == "kinetic":
            slow = 1 - values["instant_fraction"]
            shares = [(1.0, 1 - slow), (0.0, slow)]
            exchange = values["sorption_rate"] * (slow * sorbed + _TRACE * dissolved)
        storage = tuple((water + _TRACE) * dissolved + sites * sorbed for water, sites in shares)
        loss = None
        if "decay" in values:
            in_water, on_solid = (
                values["decay"] * dissolved,
                values.get("sorbed_decay", values["decay"]) * sorbed,
            )
            loss = tuple(water * in_water + sites * on_solid for water, sites in shares)
        return Curves(storage, dissolved, _dispersion(values) * dissolved, loss, exchange)

    def fluxes(
        self, curves: Curves, values: Values, edges: np.ndarray, state: Array, control: Array
    ) -> Array:
        velocity = _velocity(values)
        inner = face_fluxes(curves, state, velocity, values["length"] * np.diff(centres(edges)))
        return jnp.concatenate([velocity * control, inner, velocity * look_up(curves.carried, state[-1:])])

    def start(self, values: Values, edges: np.ndarray) -> Array:
        return jnp.full(edges.size - 1, state_at(values["initial"], values["knots"]))

    def measure(self, curves: Curves, values: Values, edges: np.ndarray, now: Snapshot) -> list[Array]:
        profiles = {
            "effluent": (now.flux / _velocity(values), edges),
            "resident": (look_up(curves.carried, now.state), centres(edges)),
        }
        return [sample(*profiles[quantity], position) for quantity, position in self.probes]


def _velocity(values: Values) -> Any:
    return values["velocity"] if "velocity" in values else values["flux"] / values["water_content"]


def _dispersion(values: Values) -> Any:
    return values["D"] + values["dispersivity"] * _velocity(values)

"""Water and oil, both incompressible, pumped through a horizontal core.

The controls are the Darcy velocity and the share of water in it. Each phase leaves only while its pressure
exceeds the outlet's, which gives the capillary end effect.
"""

from dataclasses import dataclass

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
    graded_edges,
    integrate,
    look_up,
    sample,
    state_at,
)

_LEAST_PERMEABILITY = 1e-12  # relative; keeps the fractional flow defined where a law stops both phases


def saturation_knots(lowest: float, highest: float) -> np.ndarray:
    return np.linspace(lowest, highest, 513)


@dataclass(frozen=True)
class CoreFlood(Physics):
    """Reads `length`, `porosity`, `permeability`, `water_viscosity`, `oil_viscosity`, `initial_saturation`,
    and the tables `krw`, `kro` and `pc` (oil less water pressure). Volumes are per unit area.
    """

    capillary: bool = False
    order = 1  # at a shock, BDF2 can converge to a front of the wrong height; backward Euler cannot

    def first_cells(self, values: Values) -> int:
        return 64

    def edges(self, cells: int) -> np.ndarray:
        return graded_edges(cells, 0.02 if self.capillary else 1.0)

    def curves(self, values: Values) -> Curves:
        # Each phase stops at its end of the domain, so no saturation can leave it.
        water, oil = (
            values["permeability"] / values[viscosity] * jnp.maximum(values[law], _LEAST_PERMEABILITY)
            for law, viscosity in (("krw", "water_viscosity"), ("kro", "oil_viscosity"))
        )
        water, oil = water.at[0].set(0.0), oil.at[-1].set(0.0)
        fraction = water / (water + oil)
        extra = {"resistance": 1 / (water + oil)}
        potential = jnp.zeros(2)
        if self.capillary:
            pc = values["pc"]
            potential = integrate(fraction * oil, -pc)
            extra |= {"pc": pc, "water": water, "oil": oil, "oil_pressure": integrate(fraction, pc)}
        return Curves((values["porosity"] * values["knots"],), fraction, potential, extra=extra)

    def fluxes(
        self, curves: Curves, values: Values, edges: np.ndarray, state: Array, control: Array
    ) -> Array:
        velocity, water_share = control
        inner = face_fluxes(curves, state, velocity, values["length"] * np.diff(centres(edges)))
        fraction = look_up(curves.carried, state[-1:])
        outflow = velocity * fraction
        if self.capillary:
            oil, pc = (curves.extra_at(name, state[-1:]) for name in ("oil", "pc"))
            unopposed = jnp.maximum(velocity - oil * pc / _last_half_cell(values, edges), 0)
            outflow = jnp.minimum(fraction * unopposed, velocity)
        return jnp.concatenate([(velocity * water_share)[None], inner, outflow])

    def start(self, values: Values, edges: np.ndarray) -> Array:
        return jnp.full(edges.size - 1, state_at(values["initial_saturation"], values["knots"]))

    def measure(self, curves: Curves, values: Values, edges: np.ndarray, now: Snapshot) -> list[Array]:
        gained = now.passed[0] - now.passed[1]
        whole_core = {
            "water_gained": gained,
            "water_produced": now.passed[1],
            "mean_saturation": values["initial_saturation"]
            + gained / (values["porosity"] * values["length"]),
            "pressure_drop": self._pressure_drop(curves, values, edges, now),
        }
        saturation = look_up(values["knots"], now.state)
        return [
            sample(saturation, centres(edges), position) if quantity == "saturation" else whole_core[quantity]
            for quantity, position in self.probes
        ]

    def _pressure_drop(self, curves: Curves, values: Values, edges: np.ndarray, now: Snapshot) -> Array:
        """As gauges outside the core read it: the inlet is at the higher of the two phases' pressures."""
        velocity = now.control[0]
        gradient = velocity * curves.extra_at("resistance", now.state)
        viscous = values["length"] * (gradient * np.diff(edges)).sum()
        if not self.capillary:
            return viscous
        ends = now.state[np.array([0, -1])]
        pc, water, oil, oil_pressure = (
            curves.extra_at(name, ends) for name in ("pc", "water", "oil", "oil_pressure")
        )
        half = _last_half_cell(values, edges)
        push, floor = velocity * half, _LEAST_PERMEABILITY * (water[1] + oil[1])
        # The last cell's oil pressure above the outlet's, if water alone, oil alone or both flow out.
        choices = [
            pc[1] + push / (water[1] + floor),
            push / (oil[1] + floor),
            (water[1] * pc[1] + push) / (water[1] + oil[1]),
        ]
        in_oil = viscous - gradient[-1] * half + oil_pressure[0] - oil_pressure[1] + jnp.stack(choices).min()
        return in_oil + jnp.maximum(-pc[0], 0)


def _last_half_cell(values: Values, edges: np.ndarray) -> Array:
    return values["length"] * (edges[-1] - edges[-2]) / 2

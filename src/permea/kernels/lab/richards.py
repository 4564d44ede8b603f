"""Water in unsaturated soil, by Richards' equation in its mass-conservative form.

Depth runs down from the top. The controls are the head or the downward flux at the top and at the bottom.
Fluxes use the Kirchhoff potential, which stays accurate across the steep heads of a front in dry soil.
"""

from dataclasses import dataclass
from typing import Literal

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

_ELASTICITY = 1e-9  # water content gained over the whole table, so that saturated cells keep a defined head


def head_knots(driest: float, wettest: float, scale: float) -> np.ndarray:
    """Heads from the suction `driest` to `wettest`, evenly spaced within `scale` of 0 and then in ratio."""
    suctions = np.sinh(np.linspace(np.arcsinh(driest / scale), 0, 1400))
    pressures = np.sinh(np.linspace(0, np.arcsinh(wettest / scale), 280))
    return np.clip(scale * np.concatenate([-suctions, pressures[1:]]), -driest, wettest)


@dataclass(frozen=True)
class Richards(Physics):
    """Reads `length`, the tables `theta` and `K`, and either the heads `initial_top` and `initial_bottom`
    or `initial_water_content`.
    """

    top: Literal["head", "flux"] = "flux"
    bottom: Literal["head", "flux", "free drainage", "seepage"] = "head"
    gravity: float = 1.0  # 0 for a horizontal sample

    def first_cells(self, values: Values) -> int:
        return 32

    def edges(self, cells: int) -> np.ndarray:
        return graded_edges(cells, 0.25)

    def curves(self, values: Values) -> Curves:
        storage = values["theta"] + _ELASTICITY * np.linspace(0, 1, values["theta"].size)
        # Gravity stops draining at the dry end of the table, so no head can leave it.
        return Curves(
            (storage,), jnp.asarray(values["K"]).at[0].set(0.0), integrate(values["K"], values["knots"])
        )

    def imposed(self, values: Values, controls: Array) -> Array:
        """Heads become states."""
        heads = np.array([self.top, self.bottom]) == "head"
        return jnp.where(heads, state_at(controls, values["knots"]), controls)

    def fluxes(
        self, curves: Curves, values: Values, edges: np.ndarray, state: Array, control: Array
    ) -> Array:
        """An imposed flux falls short once the end is too dry to give it or too wet to take it."""
        saturated = _saturated(values)
        above = control[0] if self.top == "head" else jnp.where(control[0] > 0, saturated, 0.0)
        below = {"head": control[1], "seepage": saturated}.get(
            self.bottom, jnp.where(control[1] < 0, saturated, 0.0)
        )
        distance = values["length"] * np.diff(np.concatenate([[0], centres(edges), [1]]))
        flux = face_fluxes(curves, jnp.hstack([above, state, below]), self.gravity, distance)
        top = flux[0] if self.top == "head" else _at_most(control[0], flux[0])
        bottom = {
            "head": flux[-1],
            "flux": _at_most(control[1], flux[-1]),
            "seepage": jnp.maximum(flux[-1], 0),
            "free drainage": self.gravity * look_up(curves.carried, state[-1]),
        }[self.bottom]
        return jnp.hstack([top, flux[1:-1], bottom])

    def start(self, values: Values, edges: np.ndarray) -> Array:
        if "initial_water_content" in values:
            state = state_at(values["initial_water_content"], self.curves(values).storage[0])
            return jnp.full(edges.size - 1, jnp.minimum(state, _saturated(values)))
        top, bottom = values["initial_top"], values["initial_bottom"]
        return state_at(top + (bottom - top) * centres(edges), values["knots"])

    def measure(self, curves: Curves, values: Values, edges: np.ndarray, now: Snapshot) -> list[Array]:
        profiles = {
            "head": look_up(values["knots"], now.state),
            "water_content": look_up(values["theta"], now.state),
        }
        whole_sample = {
            "inflow": now.passed[0],
            "outflow": now.passed[1],
            "mean_water_content": (profiles["water_content"] * np.diff(edges)).sum(),
        }
        return [
            sample(profiles[quantity], centres(edges), position)
            if quantity in profiles
            else whole_sample[quantity]
            for quantity, position in self.probes
        ]


def _saturated(values: Values) -> Array:
    """The state at a head of zero."""
    return (values["knots"] < 0).sum() / (values["knots"].size - 1)


def _at_most(imposed: Array, possible: Array) -> Array:
    return jnp.clip(possible, jnp.minimum(imposed, 0), jnp.maximum(imposed, 0))

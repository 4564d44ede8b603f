"""A core flood with no capillary pressure and one injected mixture, solved exactly (Buckley and Leverett).

Each step between two knots of the saturation is a wave of its own speed, and those that would overtake each
other travel together as a shock. A grid smears the shock, and so lets the data seem to tell of the
saturations that it skips.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from permea.kernels.lab.compiled import Solver
from permea.kernels.lab.experiment import Experiment, Mesh
from permea.kernels.lab.physics import Physics, Values, look_up, state_at
from permea.kernels.lab.stepping import History, Steps

_SLICE = 0.005  # of the length: a local saturation is the mean within this distance


@dataclass(frozen=True, eq=False)
class ExactFlood(Experiment):
    """Its one mesh has no cells, and a step for each time of measurement."""

    @property
    def solver(self) -> Solver:
        return travel

    def first_mesh(self, cells: int) -> Mesh:
        times = np.union1d(self.points.time, 0.0)
        velocity, fraction = self.timeline.controls
        control = np.column_stack([velocity.before(times), fraction.before(times), velocity.integral(times)])
        plan = np.append(0.0, times)
        return Mesh(0, plan, Steps(times.size, np.diff(plan), control, np.zeros(times.size, dtype=bool)))

    def adapted_mesh(self, mesh: Mesh, cells: int, values: Values) -> Mesh:
        return mesh

    def finer(self, mesh: Mesh, factor: int) -> Mesh:
        return mesh


def travel(physics: Physics, cells: int, values: Values, steps: Steps) -> History:
    """The controls are the Darcy velocity, the share of water in it, and the volume injected per area."""
    curves, (velocity, shares, injected) = physics.curves(values), jnp.asarray(steps.control).T
    grid = np.linspace(0, 1, curves.carried.size)
    first = state_at(values["initial_saturation"], values["knots"])
    last = jnp.where(shares[0] % 1 == 0, shares[0], jnp.interp(shares[0], curves.carried, grid))
    states = jnp.where(last >= first, _between(grid, first, last), _between(grid[::-1], last, first))
    saturation, fraction = look_up(values["knots"], states), look_up(curves.carried, states)
    speeds = _speeds(saturation, fraction)
    pore_volumes = injected / (values["porosity"] * values["length"])

    def total(profile: Array, distance: float = 1.0) -> Array:
        """The integral of a function of the state from the inlet to a share of the length, at each time."""
        passed = jnp.searchsorted(-lax.cummin(lax.stop_gradient(speeds)), -distance / (pore_volumes + 1e-300))
        behind = jnp.append(jnp.cumsum((jnp.diff(profile) * speeds)[::-1])[::-1], 0.0)
        return distance * profile[passed] + pore_volumes * behind[passed]

    def around(position: float) -> Array:
        low, high = max(position - _SLICE, 0.0), min(position + _SLICE, 1.0)
        return (total(saturation, high) - (total(saturation, low) if low else 0.0)) / (high - low)

    mean = total(saturation)
    gained = (mean - saturation[0]) * values["porosity"] * values["length"]
    whole_core = {
        "water_gained": gained,
        "water_produced": shares * injected - gained,
        "mean_saturation": mean,
        "pressure_drop": velocity * values["length"] * total(curves.extra_at("resistance", states)),
    }
    readings = [around(at) if name == "saturation" else whole_core[name] for name, at in physics.probes]
    # The waves together must carry in what is injected, less what the first saturation carries out.
    imbalance = jnp.abs(jnp.diff(saturation) @ speeds - (shares[0] - fraction[0]))
    reached = states[(speeds * pore_volumes[-1] > _SLICE).sum()]
    ends = jnp.sort(jnp.stack([first, reached]))
    return History(
        jnp.stack(readings, axis=1), jnp.zeros_like(velocity), imbalance, jnp.zeros(()), ends[:1], ends[1:]
    )


def _between(grid: np.ndarray, low: Array, high: Array) -> Array:
    return jnp.where(grid <= low, low, jnp.where(grid >= high, high, grid))


def _speeds(saturation: Array, fraction: Array) -> Array:
    """Welge's construction: from the first state on, the steepest chord leads to the next one."""
    index = jnp.arange(saturation.size)

    def chord(left: Array, right: Array) -> Array:
        width = saturation[right] - saturation[left]
        apart = jnp.abs(width) > 1e-12
        return jnp.where(apart, (fraction[right] - fraction[left]) / jnp.where(apart, width, 1.0), 0.0)

    def follow(wave: Array, knot: Array) -> tuple[Array, Array]:
        wave = jnp.where(knot >= wave[1], jnp.stack([knot, steepest[knot]]), wave)
        return wave, wave

    chords = lax.stop_gradient(chord(index[:, None], index))
    steepest = jnp.where(index > index[:, None], chords, -jnp.inf).argmax(axis=1)
    return chord(*lax.scan(follow, jnp.zeros(2, index.dtype), index[:-1])[1].T)

"""Implicit time stepping: backward Euler, or BDF2 made to keep the state in range at any step size.

A BDF2 step repeats a share of the last step's change, then takes a shortened backward Euler step. The latter
never leaves the range, so only the repeated change has to be held inside it.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from permea.kernels.lab import newton
from permea.kernels.lab.physics import Curves, Physics, Snapshot, Values, look_up

LARGEST_GROWTH = 3.0  # a step that is longer than the last by more than this forgets it
SMALLEST_SHARE = 1e-9  # of a planned step: a run that needs less, or more cuts than steps, is given up


class Steps(NamedTuple):
    """The planned steps, padded to a length that seldom changes, since a new length compiles anew."""

    used: int
    size: np.ndarray
    control: np.ndarray  # [step, control]
    restart: np.ndarray  # a control jumps as the step begins


class History(NamedTuple):
    """A run's results, in JAX or NumPy. The readings are NaN if it broke down."""

    readings: Any  # [step, probe]
    moved: Any  # by step: how much the stored amounts changed, cell by cell
    imbalance: Any  # of mass, relative to all that moved
    excess: Any  # the most by which a conserved amount left its range, relative to the range
    lowest: Any  # state of each cell over the run
    highest: Any


class _Level(NamedTuple):
    """The solution at one time, or its change over a step."""

    state: Array  # [region, cell]
    mass: Array  # [region, cell]
    tally: Array  # the amounts that crossed the first face, crossed the last, and decayed


class _Progress(NamedTuple):
    step: Array
    done: Array  # the share of the planned step that lies behind
    share: Array  # of the planned step to try next
    cuts: Array
    now: _Level
    change: _Level
    last_size: Array
    history: History


def march(physics: Physics, cells: int, values: Values, steps: Steps) -> History:
    """Run one experiment through its planned steps, cutting any on which Newton's method fails."""
    edges = physics.edges(cells)
    curves, controls = physics.curves(values), physics.imposed(values, jnp.asarray(steps.control))
    widths = values["length"] * np.diff(edges)
    state = jnp.stack([physics.start(values, edges)] * len(curves.storage))
    start = _Level(state, widths * _by_region(curves.storage, state), jnp.zeros(3))
    least, most = _limits(curves, widths)
    room = (most - least).sum(axis=0)

    def attempt(at: _Progress) -> _Progress:
        size, control = at.share * steps.size[at.step], controls[at.step]
        growth = size / at.last_size
        growth = jnp.where((steps.restart[at.step] & (at.done == 0)) | (growth > LARGEST_GROWTH), 0.0, growth)
        new, flux, solved = _step(physics, edges, curves, values, control, at, size, growth)
        change = jax.tree.map(jnp.subtract, new, at.now)
        readings = physics.measure(
            curves, values, edges, Snapshot(_inside(new.state[0]), flux, new.tally[:2], control)
        )
        new, change, last_size = jax.tree.map(
            partial(jnp.where, solved), (new, change, size), (at.now, at.change, at.last_size)
        )
        history = at.history._replace(
            readings=lax.dynamic_update_index_in_dim(at.history.readings, jnp.stack(readings), at.step, 0),
            moved=lax.dynamic_update_index_in_dim(
                at.history.moved, jnp.abs(change.mass).sum() / at.share, at.step, 0
            ),
            excess=jnp.maximum(
                at.history.excess, (jnp.maximum(least - new.mass, new.mass - most) / room).max()
            ),
            lowest=jnp.minimum(at.history.lowest, new.state[0]),
            highest=jnp.maximum(at.history.highest, new.state[0]),
        )
        done = (at.done + solved * at.share) % 1
        share = jnp.where(solved, jnp.minimum(2 * at.share, 1 - done), at.share / 4)
        finished = solved & (done == 0)
        share = jnp.where(finished, 1.0, share)
        return _Progress(at.step + finished, done, share, at.cuts + ~solved, new, change, last_size, history)

    capacity, zero = len(steps.size), jnp.zeros(())
    blank = History(
        jnp.zeros((capacity, len(physics.probes))), jnp.zeros(capacity), zero, zero, state[0], state[0]
    )
    first = _Progress(0, 0.0, 1.0, 0, start, jax.tree.map(jnp.zeros_like, start), jnp.inf, blank)  # type: ignore[arg-type]
    end = lax.while_loop(
        lambda at: (at.step < steps.used) & (at.cuts < steps.used) & (at.share > SMALLEST_SHARE),
        attempt,
        first,
    )
    stored = widths * _by_region(curves.storage, end.now.state)
    entered, left, decayed = end.now.tally
    turnover = jnp.abs(end.now.tally).sum() + jnp.abs(start.mass).sum() + np.finfo(float).tiny
    return end.history._replace(
        readings=jnp.where(end.step == steps.used, end.history.readings, jnp.nan),
        imbalance=jnp.abs((stored - start.mass).sum() - entered + left + decayed) / turnover,
    )


def _inside(state: Array) -> Array:
    """Without round-off beyond [0, 1], and with the derivative as it was."""
    return state + lax.stop_gradient(jnp.clip(state, 0, 1) - state)


def _by_region(tables: tuple[Array, ...], state: Array) -> Array:
    return jnp.stack([look_up(table, row) for table, row in zip(tables, state, strict=True)])


def _limits(curves: Curves, widths: Array) -> list[Array]:
    """The least and the most that each region of each cell can hold."""
    return [widths * jnp.stack([table[end] for table in curves.storage])[:, None] for end in (0, -1)]


def _sinks(curves: Curves, state: Array) -> Array:
    """What each region loses to decay and to the other, per unit volume and time."""
    sinks = jnp.zeros_like(state) if curves.loss is None else _by_region(curves.loss, state)
    if curves.exchange is None:
        return sinks
    transfer = look_up(curves.exchange, state[0]) - look_up(curves.exchange, state[1])
    return sinks + jnp.stack([transfer, -transfer])


def _step(
    physics: Physics,
    edges: np.ndarray,
    curves: Curves,
    values: Values,
    control: Array,
    at: _Progress,
    size: Array,
    growth: Array,
) -> tuple[_Level, Array, Array]:
    """The next level, the fluxes there, and whether Newton's method converged."""
    widths = values["length"] * np.diff(edges)
    base, tally, span = at.now.mass, at.now.tally, size
    least, most = _limits(curves, widths)
    if physics.order == 2:
        base, tally, span = _repeat_last_change(at, [least, most], size, growth)

    def balance_of(inputs: tuple[Curves, Values, Array, Array]) -> newton.Balance:
        curves, values, widths, base = inputs
        return newton.Balance(
            lambda state: (
                (widths * _by_region(curves.storage, state) - base) / span + widths * _sinks(curves, state)
            ),
            lambda state: physics.fluxes(curves, values, edges, state, control),
        )

    inputs = (curves, values, widths, base)
    state, solved = newton.solve(
        balance_of, inputs, at.now.state + growth * at.change.state, (most - least).sum(axis=0) / span
    )
    flux = balance_of(inputs).flux(state[0])
    # Mass follows from the fluxes, so what Newton's method leaves over is made up in the next step.
    sinks = widths * _sinks(curves, state)
    mass = base - span * jnp.stack([sinks[0] + jnp.diff(flux), *sinks[1:]])
    rates = jnp.stack([flux[0], flux[-1], sinks.sum()])
    return _Level(state, mass, tally + span * rates), flux, solved


def _repeat_last_change(
    at: _Progress, limits: list[Array], size: Array, growth: Array
) -> tuple[Array, Array, Array]:
    """The mass and tally from which BDF2 takes its backward Euler step, and the length of that step."""
    memory = growth**2 / (1 + 2 * growth)
    repeated, fits = _held_in_range(memory * at.change.mass, *(limit - at.now.mass for limit in limits))
    return (
        at.now.mass + jnp.where(fits, repeated, 0.0),
        at.now.tally + jnp.where(fits, memory, 0.0) * at.change.tally,
        size * jnp.where(fits, (1 + growth) / (1 + 2 * growth), 1.0),
    )


def _held_in_range(change: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """Limit a change, and keep its total by sharing what was cut among the changing cells with room.

    Also says whether there was room enough.
    """
    held = jnp.clip(change, jnp.minimum(least, 0), jnp.maximum(most, 0))
    cut = (change - held).sum()
    room = jnp.clip(jnp.where(cut > 0, most - held, held - least), 0, jnp.abs(change))
    total = room.sum()
    fits = jnp.abs(cut) <= total
    return held + room * (cut / jnp.where(fits & (total > 1e-100), total, 1.0)), fits

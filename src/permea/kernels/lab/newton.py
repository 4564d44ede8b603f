"""Newton's method for one implicit step, differentiated by the implicit function theorem."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

TOLERANCE = 1e-7  # on the update that a state in [0, 1] still needs
_LEFT_OVER = 1e-10  # of what a cell can hold: the most by which its balance may be off
_ROUND_OFF = 1e-14  # an update this small cannot improve the balance
LARGEST_UPDATE = 0.2
MAX_ITERATIONS = 40
_MARGIN = 1e-3  # iterates may pass the ends of [0, 1]: held to them, round-off there could never flow away


class Balance(NamedTuple):
    """The equations `local(state) + diff(flux(state[0])) = 0`, for a state indexed [region, cell]."""

    local: Callable[[Array], Array]  # couples only the regions of one cell
    flux: Callable[[Array], Array]  # by face, in the first region

    def residual(self, state: Array) -> Array:
        return _add_divergence(self.local(state), self.flux(state[0]))


class _Jacobian(NamedTuple):
    local: Array  # [region changed, equation, cell]
    by_left: Array  # each face's flux by the state on its left
    by_right: Array


def solve(
    balance_of: Callable[[Any], Balance], inputs: Any, guess: Array, scale: Array
) -> tuple[Array, Array]:
    """The state in [0, 1] that satisfies `balance_of(inputs)`, and whether it was found.

    `scale` is the residual that would fill each cell. The balance is checked at the very state returned,
    since at a kink even a tiny update can upset it. Derivatives by `inputs` cost one more linear solve.
    """
    fixed = balance_of(lax.stop_gradient(inputs))

    def iterate(carry: tuple) -> tuple:
        count, state, move, _, _ = carry
        state = jnp.clip(state + move, -_MARGIN, 1 + _MARGIN)
        residual, jacobian = _linearise(fixed, state)
        update = _solve_linear(jacobian, -residual)
        # A cell that turns back has passed its answer: bisect, so that kinks cannot make it cycle.
        limit = jnp.where((update * move < 0) & (count > 3), jnp.abs(move) / 2, LARGEST_UPDATE)
        size, left_over = jnp.abs(update).max(), jnp.abs(residual / scale).max()
        solved = (size <= _ROUND_OFF) | ((size <= TOLERANCE) & (left_over <= _LEFT_OVER))
        return count + 1, state, jnp.clip(update, -limit, limit), solved, jacobian

    guess, scale = lax.stop_gradient((guess, scale))
    regions, cells = guess.shape
    blank = _Jacobian(jnp.zeros((regions, regions, cells)), jnp.zeros(cells + 1), jnp.zeros(cells + 1))
    _, state, _, solved, jacobian = lax.while_loop(
        lambda carry: (carry[0] < MAX_ITERATIONS) & ~carry[3],
        iterate,
        (0, guess, jnp.zeros_like(guess), jnp.array(False), blank),
    )
    return _with_tangent(state, jacobian, balance_of(inputs).residual(state)), solved


@jax.custom_jvp
def _with_tangent(state: Array, jacobian: _Jacobian, residual: Array) -> Array:
    return state


@_with_tangent.defjvp
def _implicit_tangent(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return primals[0], _solve_linear(primals[1], -tangents[2])


def _add_divergence(local: Array, flux: Array) -> Array:
    return jnp.stack([local[0] + jnp.diff(flux), *local[1:]])


def _linearise(balance: Balance, state: Array) -> tuple[Array, _Jacobian]:
    """Every face has one even and one odd cell beside it, so two derivatives give all of the flux's."""
    regions, cells = state.shape
    local, along_local = jax.linearize(balance.local, state)
    flux, along_flux = jax.linearize(balance.flux, state[0])
    odd = np.arange(cells + 1) % 2 == 1
    by_odd, by_even = along_flux(1.0 * odd[:-1]), along_flux(1.0 - odd[:-1])
    blocks = jnp.stack([along_local(np.outer(row, np.ones(cells))) for row in np.eye(regions)])
    jacobian = _Jacobian(blocks, jnp.where(odd, by_even, by_odd), jnp.where(odd, by_odd, by_even))
    return _add_divergence(local, flux), jacobian


def _solve_linear(jacobian: _Jacobian, right: Array) -> Array:
    """Eliminate the second region cell by cell, which leaves a tridiagonal system."""
    local, by_left, by_right = jacobian
    diagonal, first = local[0, 0] + by_left[1:] - by_right[:-1], right[0]
    if len(right) == 2:
        factor = local[1, 0] / local[1, 1]
        diagonal, first = diagonal - factor * local[0, 1], first - factor * right[1]
    first = lax.linalg.tridiagonal_solve(-by_left[:-1], diagonal, by_right[1:], first[:, None])[:, 0]
    if len(right) == 1:
        return first[None]
    return jnp.stack([first, (right[1] - local[0, 1] * first) / local[1, 1]])

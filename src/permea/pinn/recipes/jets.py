"""A perceptron's value and derivatives, carried through its layers in one forward pass (Taylor mode).

A jet holds the value, the slopes along some directions and, optionally, the sum of the second
derivatives along them plus a drift term. With K's Cholesky columns as the directions and div K as the
drift, that sum is div(K grad u). Arrays are indexed [unit, point].
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Layers = Sequence[tuple[Any, Any]]


class Jet(NamedTuple):
    value: Any
    slopes: tuple[Any, ...] = ()
    curvature: Any = None


def forward(layers: Layers, head: Callable[[Any], Any], jet: Jet) -> Jet:
    """The jet of the output, with one entry per point, from that of the coordinates."""
    for number, (matrix, bias) in enumerate(layers):
        jet = jax.tree.map(matrix.__matmul__, _tanh(jet) if number else jet)
        jet = jet._replace(value=jet.value + bias)
    jet = jax.tree.map(lambda rows: rows[0], jet)
    ones = (jnp.ones_like(jet.value),)
    (value, first), (_, second) = jax.jvp(lambda u: jax.jvp(head, (u,), ones), (jet.value,), ones)
    return _chain(jet, value, first, second)


def _chain(jet: Jet, value: Any, first: Any, second: Any) -> Jet:
    """The jet of a function, from its value and first two derivatives."""
    slopes = tuple(first * slope for slope in jet.slopes)
    if jet.curvature is None:
        return Jet(value, slopes)
    return Jet(value, slopes, first * jet.curvature + second * sum(slope**2 for slope in jet.slopes))


@jax.custom_vjp
def _tanh(jet: Jet) -> Jet:
    value = jnp.tanh(jet.value)
    first = 1 - value**2
    return _chain(jet, value, first, -2 * value * first)


def _tanh_forward(jet: Jet) -> tuple[Jet, Jet]:
    result = _tanh(jet)
    return result, result


def _tanh_backward(out: Jet, pull: Jet) -> tuple[Jet]:
    """Written in terms of the outputs, which the next layer keeps anyway, so that less is stored."""
    first = 1 - out.value**2
    value = first * pull.value - 2 * out.value * sum(
        p * s for p, s in zip(pull.slopes, out.slopes, strict=True)
    )
    pulled = tuple(first * p for p in pull.slopes)
    if out.curvature is None:
        return (Jet(value, pulled),)
    value -= 2 * pull.curvature * (out.value * out.curvature + sum(slope**2 for slope in out.slopes))
    pulled = tuple(p - 4 * out.value * pull.curvature * s for p, s in zip(pulled, out.slopes, strict=True))
    return (Jet(value, pulled, first * pull.curvature),)


_tanh.defvjp(_tanh_forward, _tanh_backward)

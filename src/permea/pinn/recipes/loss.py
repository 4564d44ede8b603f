"""A recipe's loss as a sum of squares, compiled.

Points go through the networks in blocks small enough for every layer's jet to stay in the cache until
the backward pass needs it, which nearly halves the time of an epoch.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from permea.pinn.recipes.jets import Jet, Layers, forward
from permea.pinn.recipes.perceptron import apply, layers
from permea.pinn.recipes.presets import Recipe
from permea.pinn.recipes.terms import Kind, Term
from permea.precision import float64

_BLOCK = {"cpu": 240}  # points; an accelerator takes far more at once
_ACCELERATOR_BLOCK = 16_384


class _Block(NamedTuple):
    """Points with the same owners, along the last axis."""

    owners: Any
    points: Any
    vectors: Any
    targets: Any
    factors: Any  # of each residual; zero for padding


class Loss:
    """A function of all the networks' weights, as one flat array."""

    def __init__(self, terms: Sequence[Term], recipe: Recipe, sizes: Sequence[int], networks: int) -> None:
        self._terms, self._recipe, self._sizes, self._networks = terms, recipe, sizes, networks
        self._summed = jax.jit(self._sum_blocks)
        self._pointwise = jax.jit(self._each_point, static_argnums=2)

    def value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """In single precision."""
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            value, gradient = self._summed(
                weights.astype(np.float32).reshape(self._networks, -1), self._blocks
            )
        return float(value), np.asarray(gradient, dtype=float).ravel()

    @float64()
    def residuals(self, weights: np.ndarray) -> np.ndarray:
        """In double precision; their squares add up to the loss."""
        return np.asarray(self._pointwise(weights.reshape(self._networks, -1), self._points, False))

    @float64()
    def linearise(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        jacobian = self._pointwise(weights.reshape(self._networks, -1), self._points, True)
        return self.residuals(weights), np.asarray(jacobian)

    @cached_property
    def _blocks(self) -> list[_Block]:
        size = _BLOCK.get(jax.default_backend(), _ACCELERATOR_BLOCK)
        return jax.device_put([_in_blocks(term, size) for term in self._terms])

    @cached_property
    def _points(self) -> list[_Block]:
        return jax.device_put([_in_blocks(term, 1) for term in self._terms])

    def _layers(self, weights: jax.Array) -> Layers:
        """Each layer's matrices and biases, with the networks along a first axis."""
        return jax.vmap(lambda row: list(layers(row, self._sizes)))(weights)

    def _sum_blocks(self, weights: jax.Array, blocks: list[_Block]) -> tuple[jax.Array, jax.Array]:
        every, flatten = jax.vjp(self._layers, weights)

        def add(kind: Kind, sums: tuple[Any, Any], block: _Block) -> tuple[tuple[Any, Any], None]:
            squares = jax.value_and_grad(lambda own: jnp.sum(self._residuals(kind, own, block) ** 2))
            value, gradients = squares(_owned(every, block))
            total = sums[1]
            for owner, gradient in zip(block.owners, gradients, strict=True):
                total = jax.tree.map(partial(_add_at, owner), total, gradient)
            return (sums[0] + value, total), None

        sums = jnp.zeros(()), jax.tree.map(jnp.zeros_like, every)
        for term, stacked in zip(self._terms, blocks, strict=True):
            sums, _ = jax.lax.scan(partial(add, term.kind), sums, stacked)
        return sums[0], flatten(sums[1])[0]

    def _each_point(self, weights: jax.Array, points: list[_Block], derivative: bool) -> jax.Array:
        def at(kind: Kind, point: _Block) -> jax.Array:
            def residuals(every: jax.Array) -> jax.Array:
                return self._residuals(kind, _owned(self._layers(every), point), point).ravel()

            return jax.jacrev(residuals)(weights) if derivative else residuals(weights)

        parts = [
            jax.vmap(partial(at, term.kind))(rows) for term, rows in zip(self._terms, points, strict=True)
        ]
        return jnp.concatenate(
            [part.reshape(-1, weights.size) if derivative else part.ravel() for part in parts]
        )

    def _residuals(self, kind: Kind, owned: list[Layers], block: _Block) -> jax.Array:
        """The weighted residuals (one or two per point), given the layers of the block's owners."""

        def jet(owner: int, *derivatives: Any) -> Jet:
            head = partial(apply, self._recipe.head, xp=jnp)
            return forward(owned[owner], head, Jet(block.points, *derivatives))

        if kind == "equation":
            out = jet(0, tuple(block.vectors[:-1]), block.vectors[-1])
            rows = [out.curvature + block.targets]
            if penalty := self._recipe.penalty:
                rows.append(_root(penalty.weight * apply(penalty.formula, out.value, jnp)))
        elif kind == "pressure":
            rows = [jet(0).value - block.targets]
        elif kind == "outflow":
            rows = [jet(0, (block.vectors[0],)).slopes[0] + block.targets]
        else:
            behind, ahead = (jet(owner, (block.vectors[owner],)) for owner in (0, 1))
            rows = [behind.value - ahead.value, behind.slopes[0] - ahead.slopes[0]]
        return jnp.stack(rows) * block.factors


def _owned(every: Layers, block: _Block) -> list[Layers]:
    return [[(matrices[owner], biases[owner]) for matrices, biases in every] for owner in block.owners]


def _add_at(owner: jax.Array, total: jax.Array, part: jax.Array) -> jax.Array:
    return total + part if len(total) == 1 else total.at[owner].add(part)


def _root(values: jax.Array) -> jax.Array:
    """The square root, with a derivative of zero at zero."""
    return jnp.where(values == 0, 0, jnp.sqrt(jnp.where(values == 0, 1, values)))


def _in_blocks(term: Term, size: int) -> _Block:
    """A term's points, grouped by their owners and padded to whole blocks, stacked along a first axis."""
    groups = [
        np.flatnonzero((term.owners == owners).all(axis=1)) for owners in np.unique(term.owners, axis=0)
    ]
    size = min(size, max(map(len, groups)))
    rows = np.concatenate([np.pad(group, (0, -len(group) % size), "edge") for group in groups]).reshape(
        -1, size
    )
    real = np.concatenate([np.pad(np.ones(len(group)), (0, -len(group) % size)) for group in groups])
    points, vectors, targets = (
        np.moveaxis(a[rows], 1, -1) for a in (term.points, term.vectors, term.targets)
    )
    factors = real.reshape(rows.shape) * term.share**0.5
    return _Block(term.owners[rows[:, 0]], points, vectors, targets, factors)

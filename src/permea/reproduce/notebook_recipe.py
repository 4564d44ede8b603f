"""The recipe of the Trusty Neurocoder notebook on relative permeability: a small MLP, Adam, a grid search."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from permea.precision import float64
from permea.terms import rollout

DT, VELOCITY, SORPTION, CAPACITY, RESIDUAL = 0.25, 0.9, 0.35, 0.6, 0.2
SATURATION, MASS = np.array(list(product((0.32, 0.58, 0.84), (0.4, 0.7, 1.0)))).T  # of the nine runs
STEPS, EPOCHS = 9, 100
TEST_SATURATIONS = np.linspace(0.25, 0.95, 50)

Layers = list[tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class Trained:
    losses: np.ndarray  # before each epoch's update
    runs: np.ndarray  # (step, stock, run)
    network: np.ndarray  # at TEST_SATURATIONS
    scale: float
    exponent: float


def power_law(saturation: np.ndarray, scale: Any = 1.0, exponent: Any = 3.0) -> np.ndarray:
    """By default, the truth."""
    return scale * ((saturation - RESIDUAL) / (1 - RESIDUAL)) ** exponent


@float64()
def runs_of(mobility: np.ndarray) -> np.ndarray:
    """The nine runs as (step, stock, run), given the relative permeability in each."""
    return np.asarray(_simulate(mobility))


@float64()
def train() -> Trained:
    observed, optimiser = runs_of(power_law(SATURATION)), optax.adam(0.01)

    def loss(layers: Layers) -> jax.Array:
        return jnp.sum((_simulate(_network(layers, SATURATION)) - observed) ** 2)

    def epoch(carry: tuple[Layers, Any], _: None) -> tuple[tuple[Any, Any], jax.Array]:
        layers, state = carry
        value, gradient = jax.value_and_grad(loss)(layers)
        change, state = optimiser.update(gradient, state)
        return (optax.apply_updates(layers, change), state), value

    @jax.jit
    def run(layers: Layers) -> tuple[jax.Array, ...]:
        (layers, _), losses = jax.lax.scan(epoch, (layers, optimiser.init(layers)), length=EPOCHS)
        return losses, _simulate(_network(layers, SATURATION)), _network(layers, TEST_SATURATIONS)

    losses, runs, network = map(np.asarray, run(_first_layers()))
    return Trained(losses, runs, network, *_nearest_power_law(network))


def _simulate(mobility: Any) -> jax.Array:
    return rollout(partial(_step, mobility), jnp.array([MASS, 0 * MASS, 0 * MASS]), STEPS)


def _step(mobility: Any, state: jax.Array) -> jax.Array:
    upstream, downstream, sorbed = state
    carried = VELOCITY * mobility * upstream * DT
    taken = SORPTION * (downstream + carried) * (CAPACITY - sorbed) * DT
    return jnp.stack([upstream - carried, downstream + carried - taken, sorbed + taken])


def _first_layers() -> Layers:
    """The weights that PyTorch draws from seed 0: the low 24 bits of each output of a Mersenne twister."""
    twister = np.random.RandomState(0)

    def draw(inputs: int, *shape: int) -> np.ndarray:
        uniform = twister.randint(2**32, size=shape, dtype=np.uint32) % 2**24 / 2**24
        return (2 * uniform - 1) / np.sqrt(inputs)

    return [(draw(n, m, n), draw(n, m)) for n, m in ((1, 16), (16, 16), (16, 1))]


def _network(layers: Layers, saturation: np.ndarray) -> jax.Array:
    values = ((saturation - SATURATION.min()) / np.ptp(SATURATION))[:, None]
    for (weights, bias), activation in zip(layers, (jnp.tanh, jnp.tanh, jax.nn.sigmoid), strict=True):
        values = activation(values @ weights.T + bias)
    return jnp.asarray(values[:, 0])


def _nearest_power_law(network: np.ndarray) -> tuple[float, float]:
    """Fitted to the network and not to the data, which is where the recipe goes wrong."""
    scales, exponents = np.meshgrid(np.linspace(0.7, 1.2, 101), np.linspace(1, 5, 161))
    laws = power_law(TEST_SATURATIONS, scales[..., None], exponents[..., None])
    best = ((laws - network) ** 2).mean(axis=-1).argmin()
    return float(scales.flat[best]), float(exponents.flat[best])

"""jinns, tuned: the walls built into the output, 400 Adam steps, then natural gradients with a small ridge.

The setting is the first ridge. If it is above the last, the ridge shrinks at each step, which jinns does not
offer by itself.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.experimental import io_callback
from task import SAMPLED, Task, centres

jax.config.update("jax_enable_x64", True)

import jinns  # noqa: E402  (its defaults are made at import, in the precision then in force)
from jinns.validation import AbstractValidationModule  # noqa: E402

WIDTH, POINTS, OUTPUT_SCALE, RESIDUAL_SCALE, RIDGE = 16, 3000, 160.0, 0.3, 1e-7
task = Task.received()


class Darcy(jinns.loss.PDEStatio):
    def equation(self, x: jax.Array, u: Any, params: Any) -> jax.Array:
        def flux(point: jax.Array) -> jax.Array:
            return jnp.stack(task.problem.flux(*point, *jax.grad(lambda p: u(p, params)[0])(point)))

        return RESIDUAL_SCALE * (jnp.trace(jax.jacfwd(flux)(x)) + task.problem.source(*x, jnp.exp))[None]


class Watch(AbstractValidationModule):
    call_every: int = eqx.field(kw_only=True, static=True, default=10)

    def __call__(self, params: Any) -> tuple[Any, Any, Any, Any]:
        field = jax.vmap(network, (0, None))(centres(SAMPLED), params)
        stop = io_callback(lambda u: task.record(lambda _: u), jax.ShapeDtypeStruct((), bool), field)
        return self, stop, 0.0, False


hidden = ((eqx.nn.Linear, WIDTH, WIDTH), (jax.nn.tanh,))
network, weights = jinns.nn.PINN_MLP.create(
    key=jax.random.key(task.seed),
    eq_type="PDEStatio",
    eqx_list=((eqx.nn.Linear, 2, WIDTH), (jax.nn.tanh,), *hidden, *hidden, (eqx.nn.Linear, WIDTH, 1)),
    input_transform=lambda x, _: 2 * (x - 0.5),
    output_transform=lambda x, out, _: OUTPUT_SCALE * jnp.prod(x * (1 - x)) * out,
)
params = jinns.parameters.Params(nn_params=weights, eq_params={})
data = jinns.data.CubicMeshPDEStatio(key=jax.random.key(0), n=POINTS, dim=2, min_pts=(0, 0), max_pts=(1, 1))
data = eqx.tree_at(
    lambda generator: generator.omega, data, jnp.array(task.problem.clustered(POINTS, task.seed))
)
balance = jinns.loss.LossWeightsPDEStatio(dyn_loss=1.0)
loss = jinns.loss.LossPDEStatio(u=network, dynamic_loss=Darcy(), loss_weights=balance, params=params)
common = {"data": data, "loss": loss, "verbose": False}
params = jinns.solve(n_iter=400, init_params=params, optimizer=optax.adam(1e-2), **common)[0]
natural = jinns.optimizers.vanilla_ngd(
    gram_reg=task.setting, linesearch=optax.scale_by_backtracking_linesearch(15)
)


def update(*arguments: Any, **named: Any) -> tuple[Any, Any]:
    step, state = natural.update(*arguments, **named)
    return step, eqx.tree_at(lambda s: s.ridge_reg, state, jnp.maximum(0.85 * state.ridge_reg, RIDGE))


optimizer = optax.GradientTransformationExtraArgs(natural.init, update)
jinns.solve(n_iter=100_000, init_params=params, optimizer=optimizer, validation=Watch(), **common)

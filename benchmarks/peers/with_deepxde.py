"""DeepXDE on PyTorch, with jinns's network and points: Adam, then L-BFGS."""

import os
from typing import Any

from task import Task

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import torch

WIDTH, POINTS, SCALE = 16, 3000, 160.0
task = Task.received()
dde.config.set_default_float("float64")
dde.config.set_random_seed(task.seed)


def residual(points: torch.Tensor, pressure: torch.Tensor) -> torch.Tensor:
    x, y = points.split(1, dim=1)
    flux = task.problem.flux(x, y, *(dde.grad.jacobian(pressure, points, j=axis) for axis in (0, 1)))
    divergence = sum(dde.grad.jacobian(part, points, j=axis) for axis, part in enumerate(flux))
    return divergence + task.problem.source(x, y, torch.exp)


class Watch(dde.callbacks.Callback):
    model: Any

    def on_epoch_end(self) -> None:
        if self.model.train_state.step % 250 == 0 or self.model.opt_name == "L-BFGS":
            self.model.stop_training = task.record(self.model.predict)


square = dde.geometry.Rectangle([0, 0], [1, 1])
data = dde.data.PDE(square, residual, [], anchors=task.problem.clustered(POINTS, task.seed))
network = dde.nn.FNN([2, *[WIDTH] * 3, 1], "tanh", "Glorot normal")
network.apply_feature_transform(lambda x: 2 * (x - 0.5))
network.apply_output_transform(lambda x, out: SCALE * (x * (1 - x)).prod(dim=1, keepdim=True) * out)
model = dde.Model(data, network)
model.compile("adam", lr=1e-2)
model.train(iterations=1000, callbacks=[Watch()], verbose=0)
if not model.stop_training:
    dde.optimizers.set_LBFGS_options(maxiter=10**6)
    dde.optimizers.LBFGS_options.update(iter_per_step=250, fun_per_step=400)  # between looks at the error
    model.compile("L-BFGS")
    model.train(callbacks=[Watch()], verbose=0)

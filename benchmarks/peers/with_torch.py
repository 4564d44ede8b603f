"""The paper's PINN-Mono in plain PyTorch. The setting is the Adam epochs to time; 0 runs the schedule."""

import time
from itertools import pairwise

import numpy as np
import torch
from task import Task

INTERIOR, ALONG_SIDE, EPOCHS, WARM_UP = 10_000, 200, 10_000, 3
task = Task.received()
torch.manual_seed(task.seed)
layers = [
    part for sizes in pairwise([2, *[50] * 5, 1]) for part in (torch.nn.Linear(*sizes), torch.nn.Tanh())
]
network = torch.nn.Sequential(*layers[:-1])

hammersley = [(i / (INTERIOR + 1), int(f"{i:014b}"[::-1], 2) / 2**14) for i in range(1, INTERIOR + 1)]
inside = torch.tensor(hammersley, requires_grad=True)
along = [(i + 0.5) / ALONG_SIDE for i in range(ALONG_SIDE)]
walls = torch.tensor([point for t in along for point in ((t, 0), (t, 1), (0, t), (1, t))])
source = task.problem.source(*inside.detach().T, torch.exp)


def gradient(values: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(values.sum(), inside, create_graph=True)[0]


def loss() -> torch.Tensor:
    network.zero_grad()
    pressure = network(inside)
    flux = task.problem.flux(*inside.T, *gradient(pressure).T)
    residual = gradient(flux[0])[:, 0] + gradient(flux[1])[:, 1] + source
    total = residual.square().mean() + network(walls).square().mean() + 10 * torch.relu(-pressure).mean()
    total.backward(inputs=list(network.parameters()))
    return total


def predict(points: np.ndarray) -> np.ndarray:
    return network(torch.tensor(points, dtype=torch.float32)).detach().numpy()


adam, ends = torch.optim.Adam(network.parameters()), []
for _ in range(task.setting + WARM_UP if task.setting else EPOCHS):
    adam.step(loss)
    ends.append(time.time())
if not task.setting:
    torch.optim.LBFGS(network.parameters(), max_iter=500, max_eval=5000, line_search_fn="strong_wolfe").step(
        loss
    )
task.record(predict, epoch=float(np.median(np.diff(ends[WARM_UP:]))))

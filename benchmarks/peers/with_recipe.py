"""Our `pinn-mono`. The setting is how many Adam epochs to time; 0 runs the schedule."""

import time
from dataclasses import replace

import numpy as np
from task import Task

from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.recipes.presets import RECIPES, Adam
from permea.pinn.recipes.training import train

task, recipe, ends = Task.received(), RECIPES["pinn-mono"], []
if task.setting:
    recipe = replace(recipe, stages=(Adam(task.setting),))
problem = read_problem(read_document(task.entries))
trained = train(problem, recipe, seed=task.seed, progress=lambda *_: ends.append(time.time()))
task.record(trained.network.pressure, epoch=float(np.median(np.diff(ends))))

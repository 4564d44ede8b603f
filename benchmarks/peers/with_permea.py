"""`permea.solve`, with the setting as its options. Its time includes its own check of the error."""

from task import SAMPLED, Task

import permea

task = Task.received()
try:
    solution = permea.solve(task.entries, seed=task.seed, **task.setting)
except permea.NotConverged as shortfall:
    solution = shortfall.result
task.record(solution.pressure_at, task.setting.get("cells", SAMPLED))

"""FiPy, whose cross terms lag, so it sweeps until they settle. The setting is the cells along an axis."""

import fipy
import numpy as np
from task import Task

SWEEPS = 500
task = Task.received()
problem, cells = task.problem, task.setting
mesh = fipy.Grid2D(nx=cells, ny=cells, dx=1 / cells, dy=1 / cells)
pressure = fipy.CellVariable(mesh=mesh, value=0.0)
pressure.constrain(0.0, mesh.exteriorFaces)
xx, xy, yy = (entry + np.zeros(mesh.numberOfFaces) for entry in problem.tensor(*mesh.faceCenters.value))
tensor = fipy.FaceVariable(mesh=mesh, rank=2, value=np.array([[xx, xy], [xy, yy]]))
source = fipy.CellVariable(mesh=mesh, value=problem.source(*mesh.cellCenters.value))
equation = fipy.DiffusionTerm([tensor]) + source == 0
for _ in range(SWEEPS):
    before = pressure.value.copy()
    equation.sweep(pressure, solver=fipy.LinearLUSolver())
    settled = np.linalg.norm(pressure.value - before) < 1e-5 * np.linalg.norm(before)
    if task.record(lambda _: pressure.value.reshape(cells, cells).T, cells) or settled:
        break

"""scikit-fem, on triangles whose diagonals follow the flow. The setting is (degree, cells along an axis)."""

from typing import Any

import numpy as np
import skfem
from task import Task

task = Task.received()
problem, (degree, cells) = task.problem, task.setting


@skfem.BilinearForm
def stiffness(u: Any, v: Any, w: Any) -> Any:
    along_x, along_y = problem.flux(*w.x, *u.grad)
    return along_x * v.grad[0] + along_y * v.grad[1]


@skfem.LinearForm
def load(v: Any, w: Any) -> Any:
    return problem.source(*w.x) * v


mesh = skfem.MeshTri.init_tensor(*[np.linspace(0, 1, cells + 1)] * 2)
if problem.tensor(0.5, 0.5)[1] < 0:
    mesh = mesh.mirrored((1, 0), (0.5, 0.5))
basis = skfem.Basis(mesh, {2: skfem.ElementTriP2, 4: skfem.ElementTriP4}[degree]())
system = skfem.condense(stiffness.assemble(basis), load.assemble(basis), D=basis.get_dofs())
solver = skfem.solver_direct_scipy(permc_spec="MMD_AT_PLUS_A")
at = basis.interpolator(skfem.solve(*system, solver=solver))
task.record(lambda points: np.concatenate([at(part.T) for part in np.array_split(points, 64)]))

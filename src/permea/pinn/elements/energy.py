"""The continuous pressure of least energy."""

import numpy as np

from permea.grids.elements import number_rows
from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.simplex import Basis
from permea.pinn.elements.sparse import solve_assembled


def least_energy(sampled: Sampled, stiffness: np.ndarray) -> np.ndarray:
    """Coefficients (cells, functions) of the pressure less its datum. The energy is quadratic in them,
    so one Gauss-Newton step reaches its minimum."""
    mesh, element = sampled.mesh, sampled.element
    size, corners = element.size, np.arange(mesh.dimension + 1)
    parents = mesh.cells[:, element.lattice]
    numbers, count = number_rows(parents.reshape(-1, element.degree))
    numbers = numbers.reshape(len(mesh), size)
    hats = (element.lattice[:, :, None] == corners).mean(axis=1)

    cells, opposite = mesh.rim
    on_face = np.array([np.flatnonzero(hats[:, corner] == 0) for corner in corners])
    rim_nodes, fixed = on_face[opposite], sampled.has_pressure
    face_lattice = np.delete(hats[on_face[0]], 0, axis=1)
    face_from_nodes = np.linalg.inv(Basis(mesh.dimension - 1, element.degree)(face_lattice[:, 1:]))

    loads = sampled.sources @ element.from_nodes
    np.subtract.at(
        loads, (cells[~fixed, None], rim_nodes[~fixed]), sampled.rim_data[~fixed] @ face_from_nodes
    )
    # Each face's projected pressure at its nodes; where faces meet, their mean.
    shared = numbers[cells[fixed, None], rim_nodes[fixed]].ravel()
    pressures = sampled.rim_data[fixed] @ np.linalg.inv(face_from_nodes).T
    with np.errstate(invalid="ignore"):
        given = np.bincount(shared, pressures.ravel(), count) / np.bincount(shared, minlength=count)
    matrices = element.from_nodes.T @ stiffness @ element.from_nodes
    return solve_assembled(mesh, matrices, loads, numbers, given, hats) @ element.from_nodes.T

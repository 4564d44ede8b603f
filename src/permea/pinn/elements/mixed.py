"""The conservative flux of least dissipation: hybridised Raviart-Thomas elements."""

import numpy as np

from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.simplex import barycentric
from permea.pinn.elements.sparse import solve_assembled


def least_dissipation(sampled: Sampled, stiffness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients of the flux on the unit simplex, and of a broken pressure one degree higher."""
    mesh, element, size = sampled.mesh, sampled.element, sampled.element.size
    tabulated = (element.values @ element.fluxes).transpose(1, 0, 2)
    resistances = element.products(tabulated, np.linalg.inv(sampled.conductances))
    responses = np.linalg.solve(resistances, element.flux_moments.T)
    coupling = element.flux_moments @ responses
    # Each cell's pressure, as a function of its source and of the pressures on its faces.
    causes = np.concatenate([sampled.sources[:, :, None], coupling[:, :size, size:]], axis=2)
    effects = np.linalg.solve(coupling[:, :size, :size], causes)
    outflows = coupling[:, size:, :size] @ effects
    matrices, loads = coupling[:, size:, size:] - outflows[:, :, 1:], outflows[:, :, 0].copy()

    modes, (cells, opposite), fixed = element.face_values.shape[1], mesh.rim, sampled.has_pressure
    loads.reshape(len(mesh), -1, modes)[cells[~fixed], opposite[~fixed]] -= sampled.rim_data[~fixed]
    given = np.full((mesh.faces.max() + 1, modes), np.nan)
    given[mesh.faces[mesh.rim][fixed]] = sampled.rim_data[fixed]
    unknowns = (mesh.faces[:, :, None] * modes + np.arange(modes)).reshape(len(mesh), -1)
    on_face = (element.face_values.T * element.face_weights) @ barycentric(element.face_points)
    hats = np.vstack([np.insert(on_face, corner, 0, axis=1) for corner in range(mesh.dimension + 1)])
    traces = solve_assembled(mesh, _level_free(matrices, modes), loads, unknowns, given.ravel(), hats, modes)

    levels = traces[:, ::modes].mean(axis=1)  # taken out, so that differences keep their digits
    traces[:, ::modes] -= levels[:, None]
    pressure = effects[:, :, 0] + np.einsum("cij,cj->ci", effects[:, :, 1:], traces)
    flux = np.einsum("cij,cj->ci", responses, np.concatenate([pressure, -traces], axis=1))
    pressure[:, 0] += levels
    # The highest modes of the pressure are those that best explain the flux.
    work = flux @ np.einsum("q,qai,qaj->ij", element.weights, tabulated, element.gradients[:, :, size:])
    work += np.einsum("cij,cj->ci", stiffness[:, size:, 1:size], pressure[:, 1:])
    highest = np.linalg.solve(stiffness[:, size:, size:], -work[:, :, None])[:, :, 0]
    return flux, np.concatenate([pressure, highest], axis=1)


def _level_free(matrices: np.ndarray, modes: int) -> np.ndarray:
    """Remove the round-off by which a uniform pressure drives a flow; it would swamp a tight neighbour."""
    matrices = (matrices + matrices.transpose(0, 2, 1)) / 2
    matrices[:, :, ::modes] -= matrices[:, :, ::modes].mean(axis=2, keepdims=True)
    matrices[:, ::modes] -= matrices[:, ::modes].mean(axis=1, keepdims=True)
    return matrices

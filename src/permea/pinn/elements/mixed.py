"""The conservative flux of least dissipation: hybridised Raviart-Thomas elements."""

from functools import cache

import numpy as np

from permea.pinn.elements.sampled import Sampled
from permea.pinn.elements.simplex import Element, barycentric
from permea.pinn.elements.sparse import solve_assembled

_MAX_PASSES = 4
_LEAK = 1e-7  # of the total flow, through all faces together


def least_dissipation(sampled: Sampled, stiffness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients of the flux on the unit simplex, and of a pressure that may jump between cells."""
    mesh, element, (size, modes) = sampled.mesh, sampled.element, sampled.element.lower_sizes
    tabulated = (element.values @ element.fluxes).transpose(1, 0, 2)
    traced = modes * (mesh.dimension + 1)
    # Each cell's pressure and flux: what its source causes, then what each mode of its faces' pressure does.
    pressures, fluxes = (np.empty((len(mesh), n, 1 + traced)) for n in (size, tabulated.shape[2]))
    matrices = np.empty((len(mesh), traced, traced))
    for part in sampled.chunks():
        resistances = element.products(tabulated, np.linalg.inv(sampled.conductances[part]))
        responses = np.linalg.solve(resistances, element.flux_moments.T)
        coupling = element.flux_moments[:size] @ responses
        causes = np.concatenate([sampled.sources[part, :size, None], coupling[:, :, size:]], axis=2)
        pressures[part] = np.linalg.solve(coupling[:, :, :size], causes)
        fluxes[part] = responses[:, :, :size] @ pressures[part]
        fluxes[part, :, 1:] -= responses[:, :, size:]
        matrices[part] = _level_free(-element.flux_moments[size:] @ fluxes[part, :, 1:], modes)

    (cells, opposite), fixed, rim_data = mesh.rim, sampled.has_pressure, sampled.rim_data[:, :modes]
    wanted = np.zeros((len(mesh), traced))
    wanted.reshape(len(mesh), -1, modes)[cells[~fixed], opposite[~fixed]] = rim_data[~fixed]
    given = np.full((mesh.faces.max() + 1, modes), np.nan)
    given[mesh.faces[mesh.rim][fixed]] = rim_data[fixed]
    unknowns = (mesh.faces[:, :, None] * modes + np.arange(modes)).reshape(len(mesh), -1)
    on_face = (element.face_values[:, :modes].T * element.face_weights) @ barycentric(element.face_points)
    hats = np.vstack([np.insert(on_face, corner, 0, axis=1) for corner in range(mesh.dimension + 1)])
    pressure, flux, spreading = pressures[:, :, 0].copy(), fluxes[:, :, 0].copy(), _spreading(element)
    loads = flux @ element.flux_moments[size:].T - wanted
    for _ in range(_MAX_PASSES):  # a later pass recovers the digits that a contrast or a sliver loses
        traces = solve_assembled(mesh, matrices, loads, unknowns, given.ravel(), hats, modes)
        level = traces[:, ::modes].mean(axis=1)  # taken out, so that differences keep their digits
        traces[:, ::modes] -= level[:, None]
        pressure += (pressures[:, :, 1:] @ traces[:, :, None])[:, :, 0]
        pressure[:, 0] += level
        flux += (fluxes[:, :, 1:] @ traces[:, :, None])[:, :, 0]
        flux += np.outer(sampled.sources[:, 0] - flux @ element.flux_moments[0], spreading)
        loads, given = flux @ element.flux_moments[size:].T - wanted, 0 * given
        leaks = np.bincount(mesh.faces.ravel(), loads[:, ::modes].ravel())
        flow = abs(leaks).sum() + abs(sampled.sources[:, 0]).sum() + abs(rim_data[~fixed, 0]).sum()
        if abs(leaks[np.isnan(given[:, 0])]).sum() <= _LEAK * flow:
            break
    # The highest modes of the pressure are those that best explain the flux.
    work = flux @ np.einsum("q,qai,qaj->ij", element.weights, tabulated, element.gradients[:, :, size:])
    work += np.einsum("cij,cj->ci", stiffness[:, size:, 1:size], pressure[:, 1:])
    highest = np.linalg.solve(stiffness[:, size:, size:], -work[:, :, None])[:, :, 0]
    return flux, np.concatenate([pressure, highest], axis=1)


@cache
def _spreading(element: Element) -> np.ndarray:
    """The flux of a unit source that leaves evenly through all faces."""
    (size, modes), moments = element.lower_sizes, np.zeros(len(element.flux_moments))
    moments[0], moments[size::modes] = 1, 1 / (element.dimension + 1)
    return np.asarray(np.linalg.lstsq(element.flux_moments, moments)[0])


def _level_free(matrices: np.ndarray, modes: int) -> np.ndarray:
    """Remove the round-off by which a uniform pressure drives a flow; it would swamp a tight neighbour."""
    matrices = (matrices + matrices.transpose(0, 2, 1)) / 2
    matrices[:, :, ::modes] -= matrices[:, :, ::modes].mean(axis=2, keepdims=True)
    matrices[:, ::modes] -= matrices[:, ::modes].mean(axis=1, keepdims=True)
    return matrices

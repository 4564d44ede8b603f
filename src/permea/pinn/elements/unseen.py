"""What the quadrature points miss of a K that varies inside cells. Both solutions share that error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from permea.grids.grid import OUTSIDE
from permea.grids.locate import locate
from permea.pinn.elements.bracket import Bracket
from permea.pinn.elements.sampled import tensors_at
from permea.pinn.elements.scouts import Scouts
from permea.pinn.elements.simplex import Basis, quadrature

_SAFETY = 4.0  # a finer rule finds only a part of a coarser one's error
_NOTICEABLE = 2.0  # the factor by which a scout's K must lie outside what its cell has seen


@dataclass(frozen=True, eq=False)
class Unseen:
    """As shares of the energy, which are about the relative errors of pressures and flow rates."""

    of_cells: np.ndarray
    total: float

    @classmethod
    def of(cls, bracket: Bracket, parties: Sequence[Scouts]) -> Self:
        sampled, mesh = bracket.sampled, bracket.sampled.mesh
        if sampled.conductances.shape[1] == 1 or not bracket.energy > 0:
            return cls(np.zeros(len(mesh)), 0.0)
        element = sampled.element
        energies, extremes = _energies(bracket, element.points, element.weights)
        finer, _ = _energies(bracket, *quadrature(mesh.dimension, element.degree + 3))
        changes = _SAFETY * (finer - energies) / bracket.energy
        missed = sum((_missed(bracket, party, extremes) for party in parties), np.zeros(len(mesh))).clip(
            max=1
        )
        # A barrier in tight rock costs little energy, but still shapes the pressure there.
        hidden = missed * (energies[0] / bracket.energy + (missed > 0.5) * mesh.volumes / mesh.volumes.sum())
        net = max(abs(changes.sum(axis=1)).max(), np.linalg.norm(changes, axis=1).max())
        return cls(abs(changes).max(axis=0) + hidden, float(min(net + hidden.sum(), 1)))


def _energies(bracket: Bracket, points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By one rule: each solution's energy (2, cells), and each cell's least and greatest K."""
    sampled, whole = bracket.sampled, bracket.sampled.mesh
    basis = Basis(whole.dimension, sampled.element.degree)
    gradients, fluxes = basis.gradients(points)[:, :, 1:], basis(points) @ sampled.element.fluxes
    energies, extremes = [], []
    for part in sampled.chunks():
        mesh = replace(whole, cells=whole.cells[part], zones=whole.zones[part])
        tensors = tensors_at(sampled.problem, mesh, mesh.place(points))
        slopes = np.tensordot(bracket.continuous[part, 1:], gradients, (1, 2)) @ mesh.inverses
        flux = (mesh.jacobians @ np.tensordot(bracket.local_flux[part], fluxes, (1, 2))).mT
        driven = np.einsum("cqi,cqij,cqj->cq", slopes, tensors, slopes) @ weights * mesh.volumes
        resisted = (
            (flux * np.linalg.solve(tensors, flux[..., None])[..., 0]).sum(axis=2) @ weights / mesh.volumes
        )
        sizes = _sizes(tensors)
        energies.append([driven, resisted])
        extremes.append([sizes.min(axis=1), sizes.max(axis=1)])
    return np.concatenate(energies, axis=1), np.concatenate(extremes, axis=1)


def _missed(bracket: Bracket, party: Scouts, extremes: np.ndarray) -> np.ndarray:
    """The resistance and conductance that the scouts find in each cell, over what it has seen."""
    problem, mesh = bracket.sampled.problem, bracket.sampled.mesh
    holders = locate(mesh.grid, party.points)
    found = (holders != OUTSIDE) & (problem.zone_at(party.points) == party.zone)
    holders, shares = holders[found], party.weights[found] / mesh.volumes[holders[found]]
    sizes = _sizes(problem.tensor_at(party.points[found]))
    excess = np.maximum(extremes[0, holders] / sizes, sizes / extremes[1, holders]) - _NOTICEABLE
    return np.bincount(holders, excess.clip(0) * shares.clip(max=0.25), len(mesh))


def _sizes(tensors: np.ndarray) -> np.ndarray:
    """The geometric mean of the principal values."""
    return np.asarray(np.exp(np.linalg.slogdet(tensors)[1] / tensors.shape[-1]))

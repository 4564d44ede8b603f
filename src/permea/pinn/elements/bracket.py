"""Two solutions on one mesh that err on opposite sides: one is continuous, the other conserves mass.

By the Prager-Synge identity their gap in energy bounds both errors, and shows where to refine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from permea.pinn.elements.energy import least_energy
from permea.pinn.elements.mixed import least_dissipation
from permea.pinn.elements.piecewise import Piecewise
from permea.pinn.elements.sampled import Sampled


@dataclass(frozen=True, eq=False)
class Bracket:
    """Pressures are coefficients (cells, functions), less the datum."""

    sampled: Sampled
    continuous: np.ndarray
    broken: np.ndarray  # recovered from the flux; it may jump between cells
    local_flux: np.ndarray  # on the unit simplex
    energies: np.ndarray  # of each cell
    energy_gaps: np.ndarray  # likewise

    @classmethod
    def of(cls, sampled: Sampled) -> Self:
        element, volumes = sampled.element, sampled.mesh.volumes
        stiffness = element.products(element.gradients, sampled.conductances)
        continuous = least_energy(sampled, stiffness)
        flux, broken = least_dissipation(sampled, stiffness)
        if not sampled.has_pressure.any():
            for pressure in (continuous, broken):
                pressure[:, 0] -= np.average(pressure[:, 0], weights=volumes)
        energies = np.einsum("ci,cij,cj->c", continuous[:, 1:], stiffness[:, 1:, 1:], continuous[:, 1:])
        return cls(sampled, continuous, broken, flux, energies, _misfits(sampled, continuous, flux))

    @cached_property
    def energy(self) -> float:
        return float(self.energies.sum())

    @cached_property
    def variation(self) -> float:
        """The L2 norm of the pressure less its mean."""
        volumes, means = self.sampled.mesh.volumes, self.broken[:, 0]
        squares = (means - np.average(means, weights=volumes)) ** 2 + (self.broken[:, 1:] ** 2).sum(axis=1)
        return float(np.sqrt(volumes @ squares))

    @cached_property
    def pressure_gaps(self) -> np.ndarray:
        """The squared L2 distance between the two pressures in each cell."""
        return np.asarray(self.sampled.mesh.volumes * ((self.broken - self.continuous) ** 2).sum(axis=1))

    @property
    def gap(self) -> float:
        """The relative L2 distance between the two pressures."""
        return float(np.sqrt(self.pressure_gaps.sum())) / (self.variation or 1.0)

    @property
    def energy_gap(self) -> float:
        """The squared relative gap in energy: about the relative error of a flow rate, at worst."""
        return float(self.energy_gaps.sum()) / (self.energy or 1.0)

    @property
    def sway(self) -> float:
        """A generous bound, up to 1, on the share of the pressure that sources and given outflows cause."""
        sampled = self.sampled
        rates = abs(sampled.sources[:, 0]).sum() + abs(sampled.rim_data[~sampled.has_pressure, 0]).sum()
        tightest = np.einsum("cqii->cqi", sampled.conductances).min()
        rise = 1e3 * rates / tightest * np.sqrt(sampled.mesh.volumes.sum())
        return float(rise / self.variation) if rise < self.variation else 1.0

    @property
    def has_pressure_jump(self) -> bool:
        """Whether most of the gap in energy lies in minute cells at a pressure boundary."""
        mesh = self.sampled.mesh
        on_rim = np.isin(mesh.cells, mesh.face_nodes[mesh.rim][self.sampled.has_pressure]).any(axis=1)
        minute = mesh.volumes < 1e-7 * mesh.volumes.sum()
        return bool(
            self.energy_gap > 1e-3 and self.energy_gaps @ (on_rim & minute) > self.energy_gaps.sum() / 2
        )

    @cached_property
    def outflows(self) -> np.ndarray:
        """Through each face of each cell."""
        size, modes = self.sampled.element.lower_sizes
        return np.asarray(self.local_flux @ self.sampled.element.flux_moments[size::modes].T)

    def outflow_through(self, name: str) -> float:
        """Through the sides that answer to that name."""
        named = np.array([name in side.names for side in self.sampled.problem.sides])
        return float(self.outflows[self.sampled.mesh.rim][named[self.sampled.sides]].sum())

    @cached_property
    def imbalance(self) -> float:
        """The worst of a cell's, a face's and the whole domain's, over the total flow."""
        mesh, sources = self.sampled.mesh, self.sampled.sources[:, 0]
        leaving, jumps = self.outflows[mesh.rim], np.bincount(mesh.faces.ravel(), self.outflows.ravel())
        jumps[mesh.faces[mesh.rim]] = 0
        of_cells = self.outflows.sum(axis=1) - sources
        worst = max(abs(of_cells).max(), abs(jumps).max(), abs(leaving.sum() - sources.sum()))
        return float(worst / ((abs(sources).sum() + abs(leaving).sum()) / 2 or 1.0))

    def at_points(self, pressure: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Any pressure less the datum, at each cell's quadrature points."""
        points = self.sampled.mesh.place(self.sampled.element.points)
        return pressure(points.reshape(-1, points.shape[2])).reshape(points.shape[:2]) - self.sampled.datum

    def darcy_residuals(self, pressure: Callable[[np.ndarray], np.ndarray] | None = None) -> np.ndarray:
        """The size of `v + K grad u` in each cell, over the mean size of `v`; both in the energy norm.

        By default `u` is the continuous solution.
        """
        element, volumes, misfits = self.sampled.element, self.sampled.mesh.volumes, self.energy_gaps
        if pressure:
            projected = (self.at_points(pressure) * element.weights) @ element.values
            misfits = _misfits(self.sampled, projected, self.local_flux)
        densities = misfits.clip(0) / volumes
        return np.asarray(np.sqrt(densities * volumes.sum() / (self.energy or 1.0)))

    def pressure(self) -> Piecewise:
        """The continuous one."""
        coefficients = self.continuous.copy()
        coefficients[:, 0] += self.sampled.datum
        return Piecewise(self.sampled.mesh, self.sampled.element.degree, coefficients[:, None])

    def flux(self) -> Piecewise:
        mesh, element = self.sampled.mesh, self.sampled.element
        local = np.tensordot(self.local_flux, element.fluxes, (1, 2))
        return Piecewise(mesh, element.degree, mesh.jacobians @ local / mesh.volumes[:, None, None])


def _misfits(sampled: Sampled, pressure: np.ndarray, flux: np.ndarray) -> np.ndarray:
    """The energy of `v + K grad u` in each cell."""
    element, energies = sampled.element, []
    for part in sampled.chunks():
        conductances = sampled.conductances[part]
        slopes = np.tensordot(pressure[part, 1:], element.gradients[:, :, 1:], (1, 2))
        misfit = _times(conductances, slopes)
        misfit += np.tensordot(flux[part], element.values @ element.fluxes, (1, 2)).transpose(0, 2, 1)
        energies.append(element.weights @ (misfit * _times(np.linalg.inv(conductances), misfit)))
    return np.asarray(np.concatenate(energies).sum(axis=1))


def _times(tensors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Symmetric tensors (cells, points or 1, d, d) times vectors (cells, points, d)."""
    if tensors.shape[1] == 1:
        return np.asarray(vectors @ tensors[:, 0])
    return np.asarray(np.einsum("cqij,cqj->cqi", tensors, vectors))

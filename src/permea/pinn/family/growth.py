"""Grows the trunk, one field at a time, from the energy alone.

For a member that the network does not yet solve, a Newton step on that member's energy gives the direction
in which the trunk falls short. It becomes a new field, which every member may then use.
"""

from dataclasses import replace

import numpy as np

from permea.pinn.elements.energy import least_energy
from permea.pinn.elements.sampled import Sampled
from permea.pinn.family.branch import Branch
from permea.pinn.family.inputs import Inputs
from permea.pinn.family.network import FamilyNetwork
from permea.problem.family import ProblemFamily

_MAX_FIELDS = 600
_MAX_ENTRIES = 4e7  # in the trunk, and in the branch


class Growth:
    """`sampled` is any member on the mesh."""

    def __init__(self, family: ProblemFamily, sampled: Sampled, inputs: Inputs, tolerance: float) -> None:
        self._family, self._inputs, self._tolerance = family, inputs, tolerance
        self._mesh, self._element = sampled.mesh, sampled.element
        self._sensors, self._cell_loads = inputs.sensors(), inputs.loads()
        terms, shape = len(self._sensors.tensor_zones), (len(self._mesh), self._element.size)
        room = int(min(_MAX_FIELDS, _MAX_ENTRIES / np.prod(shape), np.sqrt(_MAX_ENTRIES / terms)))
        self._given = len(self._sensors.pressure_sides)
        room = max(room, self._given + 1)
        self._fields = np.zeros((room, *shape))
        self._stiffness, self._loads = np.zeros((terms, room, room)), np.zeros((len(self._cell_loads), room))
        self._count = min(self._given, 1)
        self._fields[: self._count, :, 0] = 1  # carries the datum, and has no energy
        self.history: list[float] = []  # the error of each member before it was learned from
        stiffness = self._element.products(self._element.gradients, sampled.conductances)
        for rim_data in inputs.rim_pressures():
            self._add(least_energy(replace(sampled, sources=np.zeros(shape), rim_data=rim_data), stiffness))

    @property
    def full(self) -> bool:
        return self._count == len(self._fields)

    def learn(self, values: np.ndarray) -> bool:
        """Add a field if the member's error is above the tolerance."""
        if self.full:
            return False
        weights = self._branch().weights(self._sensors.read(self._family, values[None]))[0]
        weights[: min(self._given, 1)] = 0  # without the datum, which would cost digits
        pressure = np.tensordot(weights, self._fields[: self._count], 1)
        step = self._newton_step(values, pressure)
        variation = self._norm(self._centred(pressure + step))
        self.history.append(self._norm(step) / variation if variation else 0.0)
        if self.history[-1] <= self._tolerance:
            return False
        learned, size = self._fields[self._given : self._count], self._norm(step)
        for _ in range(2):  # a second pass restores orthogonality
            step -= np.tensordot(np.tensordot(learned, step * self._mesh.volumes[:, None], 2), learned, 1)
        if self._norm(step) < 1e-3 * size:
            return False  # the trunk has this field already: the fault is the sensors'
        self._add(step / self._norm(step))
        return True

    def network(self) -> FamilyNetwork:
        trunk = np.ascontiguousarray(np.moveaxis(self._fields[: self._count], 0, 2))
        branch = self._branch()
        branch = Branch(branch.stiffness.copy(), branch.loads.copy())
        return FamilyNetwork(self._family, self._mesh, self._element.degree, trunk, self._sensors, branch)

    def _branch(self) -> Branch:
        return Branch(self._stiffness[:, : self._count, : self._count], self._loads[:, : self._count])

    def _newton_step(self, values: np.ndarray, pressure: np.ndarray) -> np.ndarray:
        """It leaves the given pressures alone; where there are none, it has zero mean."""
        element = self._element
        sampled = Sampled.of(self._family.member(values), self._mesh, element)
        stiffness = element.products(element.gradients, sampled.conductances)
        forces = np.einsum("cij,cj->ci", stiffness[:, : element.size, : element.size], pressure)
        rim_data = sampled.rim_data * ~sampled.has_pressure[:, None]
        step = least_energy(replace(sampled, sources=sampled.sources - forces, rim_data=rim_data), stiffness)
        return step if self._given else self._centred(step)

    def _add(self, field: np.ndarray) -> None:
        new, self._count = self._count, self._count + 1
        self._fields[new] = field
        forces = np.array([force.ravel() for force in self._inputs.forces(field)])
        work = forces @ self._fields[: self._count].reshape(self._count, -1).T
        work[:, : min(self._given, 1)] = 0
        self._stiffness[:, new, : self._count] = self._stiffness[:, : self._count, new] = work
        self._loads[:, new] = np.tensordot(self._cell_loads, field, 2)

    def _centred(self, field: np.ndarray) -> np.ndarray:
        centred = field.copy()
        centred[:, 0] -= np.average(field[:, 0], weights=self._mesh.volumes)
        return centred

    def _norm(self, field: np.ndarray) -> float:
        return float(np.sqrt(self._mesh.volumes @ (field**2).sum(axis=1)))

"""The network's error for one member, against an independent solve on a mesh of its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from permea.pinn.family.network import FamilyNetwork
from permea.pinn.referee import Referee
from permea.problem.family import ProblemFamily


@dataclass(frozen=True, eq=False)
class Check:
    values: np.ndarray
    error: float  # relative L2, of the pressure
    flux_error: float
    extremes: np.ndarray  # of the pressure
    raw_extremes: np.ndarray

    @classmethod
    def of(
        cls,
        network: FamilyNetwork,
        family: ProblemFamily,
        values: np.ndarray,
        tolerance: float,
        floor: float,
        deadline: float,
    ) -> Self:
        """An error below `floor` is not measured closely, and may be overstated."""

        def pressure(points: np.ndarray) -> np.ndarray:
            return network.pressure(network.queries(points, values[None]))

        referee = Referee(family.member(values), tolerance / 2, deadline)
        referee.sharpen(floor)
        error = max(referee.distance_to(pressure), referee.own_error)
        if error > floor:
            error = referee.error_of(pressure)
        mesh, element = referee.bracket.sampled.mesh, referee.bracket.sampled.element
        points = mesh.place(element.points).reshape(-1, mesh.dimension)
        queries = network.queries(points, values[None])
        raw, weights = network.raw(queries, flux=True), np.outer(mesh.volumes, element.weights).ravel()
        flux = referee.bracket.flux().in_cells(np.arange(len(mesh)).repeat(len(element.weights)), points)
        misfit, size = (weights @ (vectors**2).sum(axis=1) for vectors in (raw[:, 1:] - flux, flux))
        extremes = np.array([raw[:, 0].min(), raw[:, 0].max()])
        bounded = np.clip(extremes, *network.bounds(queries)[:, 0])
        return cls(values, error, float(np.sqrt(misfit / (size or 1.0))), bounded, extremes)

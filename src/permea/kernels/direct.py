"""Closures that are measured directly, with no kernel in between."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from permea.kernels.model import Closure, Inspection, Model, Observations, Values


class DirectModel(Model):
    """Each closure is one series; the observations are ordered by closure, as their `points` are."""

    constants = ()
    cheap = True

    def __init__(
        self,
        closures: tuple[Closure, ...],
        points: Mapping[str, tuple[np.ndarray, ...]],
        observations: Observations,
    ) -> None:
        self.closures, self.knots, self.observations = closures, points, observations

    def predict(self, tables: Values, constants: Values) -> np.ndarray:
        return np.concatenate([tables[closure.name] for closure in self.closures])

    def linearise(
        self, tables: Values, constants: Values, d_tables: Values, d_constants: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.predict(tables, constants), self.predict(d_tables, d_constants)

    def inspect(self, tables: Values, constants: Values) -> Inspection:
        return Inspection(self.knots)

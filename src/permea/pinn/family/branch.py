"""The branch: from a member's readings to the weights of the trunk's fields."""

from dataclasses import dataclass

import numpy as np

from permea.pinn.family.sensors import Readings


@dataclass(frozen=True, eq=False)
class Branch:
    """A linear layer gives the member's energy as a quadratic form, and an implicit layer minimises it.

    The first fields carry the given pressures, and their weights are the readings themselves.
    """

    stiffness: np.ndarray  # (sensors of K, fields, fields)
    loads: np.ndarray  # (sensors of rates, fields)

    def weights(self, readings: Readings) -> np.ndarray:
        """An array (members, fields)."""
        matrices = np.tensordot(readings.tensors, self.stiffness, 1)
        return _balanced(matrices, readings.rates @ self.loads, readings.pressures)

    def slopes(self, readings: Readings, changes: Readings) -> np.ndarray:
        """The change of the weights for a small change of the readings."""
        pull = np.tensordot(changes.tensors, self.stiffness, 1) @ self.weights(readings)[:, :, None]
        matrices = np.tensordot(readings.tensors, self.stiffness, 1)
        return _balanced(matrices, changes.rates @ self.loads - pull[:, :, 0], changes.pressures)


def _balanced(matrices: np.ndarray, loads: np.ndarray, given: np.ndarray) -> np.ndarray:
    count = given.shape[1]
    right_sides = loads[:, count:, None] - matrices[:, count:, :count] @ given[:, :, None]
    return np.hstack([given, np.linalg.solve(matrices[:, count:, count:], right_sides)[:, :, 0]])

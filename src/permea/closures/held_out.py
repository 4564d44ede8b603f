"""Cross-validation over runs, by one Gauss-Newton step away from the fit to all of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from permea.closures.training import Trial

_LEAST_RUNS, _FOLDS = 5, 10


class HeldOut(NamedTuple):
    cost: float  # the weighted sum of squares
    rmse: float


def cross_validate(trial: Trial) -> HeldOut | None:
    """How each run is predicted by the fit to the others; None with too few runs, or too many rows."""
    noise, seen = trial.noise, trial.noise.model.observations
    if len(seen.run_names) < _LEAST_RUNS or trial.point.rows is None:
        return None
    rows, folds, errors = trial.point.rows, seen.run % _FOLDS, np.zeros(len(seen.run))
    for fold in np.unique(folds):
        own = rows[folds == fold]
        whitened = own[:, :-1] @ trial.root
        rest = (1 + 1e-9) * np.eye(whitened.shape[1]) - whitened.T @ whitened
        errors[folds == fold] = own[:, -1] + whitened @ np.linalg.solve(rest, own[:, -1] @ whitened)
    fitted = noise.fitted > 0
    cost = trial.point.cost + float(errors @ errors - rows[:, -1] @ rows[:, -1])
    return HeldOut(cost, float(np.sqrt(np.mean((errors[fitted] / noise.weights[fitted]) ** 2))))

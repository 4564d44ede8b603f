"""Fitted starting states. Each affects one run, so they are eliminated run by run (Schur's complement)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from permea.closures.noise import Noise
from permea.kernels.model import Starts


@dataclass(frozen=True, eq=False)
class FreeStarts:
    """Those starts that are not measured and, if `noisy`, the measured ones too."""

    starts: Starts
    noise: Noise
    noisy: bool
    empty: tuple[int, ...]  # states whose starts are known, however they were measured

    @cached_property
    def free(self) -> np.ndarray:
        return self.starts.unknown | (self.weights > 0)

    @cached_property
    def states(self) -> np.ndarray:
        """The states that are free in any run."""
        return np.flatnonzero(self.free.any(axis=0))

    @cached_property
    def weights(self) -> np.ndarray:
        """By run and state, one over the noise of a measured start; 0 for the others."""
        names, weights = self.noise.model.observations.series_names, np.zeros(self.starts.value.shape)
        for state, name in enumerate(self.starts.names):
            if self.noisy and name in names and state not in self.empty:
                deviation = self.noise.deviation(np.array(names.index(name)), self.starts.value[:, state])
                weights[:, state] = self.starts.doubtful[:, state] / deviation
        return weights

    def misfit(self, values: np.ndarray) -> np.ndarray:
        return (values - self.starts.value) * self.weights

    def clipped(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.free, np.clip(values, self.starts.lower, self.starts.upper), values)

    def costs(self, values: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """The sum of squares of each run."""
        return self._by_run @ residual**2 + (self.misfit(values) ** 2).sum(axis=1)

    def rows(self, values: np.ndarray, follow: np.ndarray) -> np.ndarray:
        """The measured starts as rows of a linearisation."""
        weights = self.weights[:, self.states]
        rows = np.dstack([weights[..., None] * follow, self.misfit(values)[:, self.states]])
        return rows[weights > 0]

    def eliminate(self, values: np.ndarray, residual: np.ndarray, jacobian: np.ndarray) -> Elimination:
        """`jacobian` holds the predictions' derivatives by all else, and then by `states`."""
        states, run = self.states, self.noise.model.observations.run
        sensitivity = jacobian[:, -len(states) :] * self.noise.weights[:, None]
        weights, here = self.weights[:, states], values[:, states]
        gradient = self._by_run @ (sensitivity * residual[:, None]) + weights * self.misfit(values)[:, states]
        pressed = np.where(
            gradient > 0, here <= self.starts.lower[:, states], here >= self.starts.upper[:, states]
        )
        moving = self.free[:, states] & ~pressed
        sensitivity = sensitivity * moving[run]
        by_run = self._by_run
        gathers = (
            csr_array(((x * self.noise.weights)[by_run.indices], by_run.indices, by_run.indptr), by_run.shape)
            for x in sensitivity.T
        )
        products = np.stack([gather @ jacobian for gather in gathers], axis=1)
        normal = products[..., -len(states) :] * moving[:, None]
        diagonal = np.einsum("rii->ri", normal)
        diagonal += weights**2 + 1e-10 * diagonal
        diagonal += diagonal == 0
        inverse = np.linalg.inv(normal)
        follow = -inverse @ products[..., : -len(states)]
        leverage = np.zeros(len(run))
        for column, x in enumerate(sensitivity.T):
            leverage += x * (inverse[run, column] * sensitivity).sum(axis=1)
        step = -np.einsum("rij,rj->ri", inverse, gradient * moving)
        occam = np.linalg.slogdet(normal)[1].sum() - 2 * np.log(weights[weights > 0]).sum()
        return Elimination(sensitivity, step, follow, leverage, float(-(step * gradient).sum()), float(occam))

    @cached_property
    def _by_run(self) -> csr_array:
        run = self.noise.model.observations.run
        return csr_array((np.ones(len(run)), (run, np.arange(len(run)))), shape=(len(self.free), len(run)))


@dataclass(frozen=True, eq=False)
class Elimination:
    sensitivity: np.ndarray  # (observation, state)
    step: np.ndarray  # (run, state): toward the best starts, with all else as it is
    follow: np.ndarray  # (run, state, parameter): how the best starts move with all else
    leverage: np.ndarray  # by observation
    gain: float  # the fall in the sum of squares that the step promises
    occam: float  # the deviance that the freedom of the starts costs

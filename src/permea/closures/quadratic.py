"""Least squares under linear inequalities, by Lawson and Hanson's reduction to non-negative least squares."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

_SLACK = 1e-13


def shortest(rows: np.ndarray, least: np.ndarray) -> np.ndarray | None:
    """The shortest x with `rows @ x >= least`; None if there is none."""
    if not (least > 0).any():
        return np.zeros(rows.shape[1])
    lengths = np.maximum(np.linalg.norm(rows, axis=1), 1e-300)
    reach = (least / lengths).max()
    near = least / lengths > -1e12 * reach
    system = np.column_stack([rows, least / reach])[near].T / lengths[near]
    target = np.eye(len(system))[-1]
    try:
        multipliers = nnls(system, target, maxiter=30 * system.shape[1])[0]
    except RuntimeError:
        return None
    residual = system @ multipliers - target
    return -reach * residual[:-1] / residual[-1] if residual[-1] < -1e-14 else None


def nearest(point: np.ndarray, rows: np.ndarray, least: np.ndarray) -> np.ndarray | None:
    """The nearest x to `point` with `rows @ x >= least`, to round-off."""
    move = shortest(rows, least - rows @ point - _SLACK * (1 + np.abs(point).max(initial=0)))
    return None if move is None else point + move


def diagonal_step(
    curvature: np.ndarray, gradient: np.ndarray, rows: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """The minimum of `curvature x^2 / 2 + gradient x` with `rows @ x >= least`, which x = 0 satisfies."""
    free, width = -gradient / curvature, 1 / np.sqrt(curvature)
    move = shortest(rows * width, np.minimum(least, 0) - _SLACK - rows @ free)
    return np.zeros_like(free) if move is None else free + move * width

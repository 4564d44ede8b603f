"""Flow with a permeability that depends on the pressure: `-div(k(u) K grad u) = q`.

Kirchhoff's potential, the integral w of k(u), obeys the linear equation `-div(K grad w) = q` for any K, with
the same fluxes. One linear solve therefore does, and it keeps its scheme's order, balance and bounds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from permea.errors import InputError
from permea.fv.cell_problem import CellProblem, CellSolution
from permea.fv.solve import solve_cells
from permea.kernels.flow.law import Law
from permea.progress import Progress, silent

NEEDS_PRESSURE = "with a k(u), the level of the pressure matters: give the pressure on some boundary"
_KNOTS = 2**16 + 1
_MAX_STRETCHES = 60


@dataclass(frozen=True, eq=False)
class Potential:
    """The exact integral of a table that is linear between its knots and constant beyond them."""

    knots: np.ndarray
    table: np.ndarray  # (knots,), or (knots, directions) for several integrals at once

    @cached_property
    def totals(self) -> np.ndarray:
        pieces = ((self.table[1:] + self.table[:-1]).T * np.diff(self.knots) / 2).T
        return np.concatenate([np.zeros_like(pieces[:1]), np.cumsum(pieces, axis=0)])

    def slope(self, pressure: np.ndarray) -> np.ndarray:
        return np.interp(pressure, self.knots, self.table)

    def __call__(self, pressure: np.ndarray) -> np.ndarray:
        inside = np.clip(pressure, *self.knots[[0, -1]])
        piece = np.searchsorted(self.knots[1:-1], inside, side="right")
        run, width = inside - self.knots[piece], self.knots[piece + 1] - self.knots[piece]
        low, high = self.table[piece].T, self.table[piece + 1].T
        here = low + (high - low) * run / width
        return (self.totals[piece].T + (low + here) / 2 * run + here * (pressure - inside)).T

    def inverse(self, potential: np.ndarray) -> np.ndarray:
        inside = np.clip(potential, *self.totals[[0, -1]])
        piece = np.searchsorted(self.totals[1:-1], inside, side="right")
        gain, low = inside - self.totals[piece], self.table[piece]
        rise = (self.table[piece + 1] - low) / (self.knots[piece + 1] - self.knots[piece])
        here = np.sqrt(np.maximum(low**2 + 2 * rise * gain, 0))
        with np.errstate(all="ignore"):
            beyond = np.where(potential == inside, 0.0, (potential - inside) / here)
            return self.knots[piece] + np.where(gain == 0, 0.0, 2 * gain / (low + here)) + beyond


def transformed(problem: CellProblem, potential: Callable[[np.ndarray], np.ndarray]) -> CellProblem:
    """The linear problem that the potential solves."""
    values, ends = problem.face_values.copy(), problem.pressure_range
    values[problem.has_pressure] = potential(values[problem.has_pressure])
    return replace(
        problem, face_values=values, pressure_range=ends and tuple(potential(np.array(ends)).tolist())
    )


def solve_nonlinear(
    problem: CellProblem, law: Law, method: str = "fv", progress: Progress = silent
) -> CellSolution:
    """Solve with K multiplied by `law`, a function of the pressure."""
    if not problem.has_pressure.any():
        raise InputError(f"{law.key}: {NEEDS_PRESSURE}")
    given = np.concatenate([problem.face_values[problem.has_pressure], problem.pressure_range or ()])
    low, high = given.min(), given.max()
    between = _tabulated(law, low, high) if low < high else None
    if between and len(between.knots) < _KNOTS:
        raise _not_positive(law, low + (high - low) * len(between.knots) / (_KNOTS - 1))
    solution = solve_cells(transformed(problem, between or np.zeros_like), method, progress)
    potential, top = solution.pressure, between.totals[-1] if between else 0.0
    # Round-off must not pass for a pressure beyond the boundary's, where the law may be undefined.
    inside = np.clip(potential, 0, top)
    pressure = between.inverse(inside) if between else np.full(len(potential), low)
    for start, sign in ((low, -1.0), (high, 1.0)):
        excess = sign * (potential - inside)
        if (beyond := excess > 1e-12 * top).any():
            pressure[beyond] = _outward(law, start, sign, excess[beyond])
    return replace(solution, pressure=pressure)


def _tabulated(law: Law, start: float, end: float) -> Potential:
    """The potential by distance from `start`, plus `start`, as far towards `end` as the law is positive."""
    pressures = np.linspace(start, end, _KNOTS)
    table = law(pressures, {})
    valid = np.isfinite(table) & (table >= 0)
    valid[1:] &= (table[1:] > 0) | (table[:-1] > 0)
    count = _KNOTS if valid.all() else valid.argmin()
    return Potential(start + abs(pressures[:count] - start), table[:count])


def _outward(law: Law, start: float, sign: float, potential: np.ndarray) -> np.ndarray:
    """The pressures at which the integral from `start` reaches `potential`, in stretches that double."""
    pressure, left = np.empty(len(potential)), np.arange(len(potential))
    first = law(np.array([start]), {})[0]
    width = min(potential.max() / first, 1 + abs(start)) / 64 if first > 0 else 1e-6 * (1 + abs(start))
    for _ in range(_MAX_STRETCHES):
        stretch = _tabulated(law, start, start + sign * width)
        if len(stretch.knots) > 1:
            here = potential <= stretch.totals[-1]
            pressure[left[here]] = start + sign * (stretch.inverse(potential[here]) - start)
            left, potential = left[~here], potential[~here] - stretch.totals[-1]
        if not len(left):
            return pressure
        if len(stretch.knots) < _KNOTS:
            raise _not_positive(law, start + sign * width * len(stretch.knots) / (_KNOTS - 1))
        start, width = start + sign * width, 2 * width
    raise InputError(
        f"{law.key}: there is no steady state: k(u) falls too fast to carry the flow that is imposed"
    )


def _not_positive(law: Law, pressure: float) -> InputError:
    return InputError(
        f"{law.key}: must be positive and finite at every pressure that the flow needs, "
        f"but is not at u = {pressure:.6g}"
    )

"""Independent solvers for benchmarks/inverse.py: they make its data, and stand for the classical way."""

from collections.abc import Callable
from typing import Any

import numpy as np
import skfem
from scipy import sparse
from skfem.helpers import dot, grad, mul

Function = Callable[..., Any]


def rotated(first: Any, second: Any, angle: Any) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    across = (first - second) * cos * sin
    return np.array([[first * cos**2 + second * sin**2, across], [across, first * sin**2 + second * cos**2]])


class Elements:
    """scikit-fem's quadrilaterals on a box. `x` and `y` are the points at which K and q are to be given."""

    def __init__(self, size: tuple[float, float], cells: tuple[int, int], quadratic: bool = False) -> None:
        mesh = skfem.MeshQuad.init_tensor(
            *(np.linspace(0, a, n + 1) for a, n in zip(size, cells, strict=True))
        )
        element = skfem.ElementQuad2() if quadratic else skfem.ElementQuad1()
        self.basis = skfem.Basis(mesh, element, intorder=4 if quadratic else 2)
        self.x, self.y = np.array(self.basis.global_coordinates())
        self.edge = self.basis.get_dofs().all()

    def matrix(self, tensors: np.ndarray) -> sparse.csr_matrix:
        return skfem.BilinearForm(lambda u, v, _: dot(mul(tensors, grad(u)), grad(v))).assemble(self.basis)

    def load(self, rate: np.ndarray) -> np.ndarray:
        return skfem.LinearForm(lambda v, _: rate * v).assemble(self.basis)

    def probes(self, points: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(self.basis.probes(points.T))

    def solve(self, tensors: np.ndarray, loads: np.ndarray, given: np.ndarray | None = None) -> np.ndarray:
        """`given` holds the fixed nodes' pressures and NaN elsewhere; by default the whole edge is at 0."""
        if given is None:
            given = np.full(self.basis.N, np.nan)
            given[self.edge] = 0
        matrix, free, fixed = self.matrix(tensors), np.isnan(given), np.nan_to_num(given)
        factors = sparse.linalg.splu(matrix[free][:, free].tocsc(), permc_spec="MMD_AT_PLUS_A")
        pressure = np.zeros_like(loads) + fixed
        pressure[..., free] = factors.solve((loads - matrix @ fixed)[..., free].T).T
        return pressure

    def picard(self, tensors: np.ndarray, load: np.ndarray, k: Function) -> np.ndarray:
        """The solution with K times k(u), by damped fixed-point iteration."""
        pressure = np.zeros(self.basis.N)
        for _ in range(200):
            factor = k(np.array(self.basis.interpolate(pressure)))
            step = self.solve(tensors * factor, load) - pressure
            pressure += 0.6 * step
            if abs(step).max() < 1e-7 * abs(pressure).max():
                break
        return pressure


class Upwind:
    """Two-point fluxes from a pressure of 1 at xmin to 0 at xmax, and explicit upwind transport on them."""

    def __init__(self, k: np.ndarray, size: tuple[float, float]) -> None:
        (dx, dy), index = np.divide(size, k.shape), np.arange(k.size).reshape(k.shape)
        first = np.append(index[:-1], index[:, :-1])
        second = np.append(index[1:], index[:, 1:])
        aspect = np.append(np.full(index[1:].size, dy / dx), np.full(index[:, 1:].size, dx / dy))
        links = 2 * aspect / (1 / k.flat[first] + 1 / k.flat[second])
        inlet, outlet = (np.bincount(index[end], 2 * k[end] * dy / dx, k.size) for end in (0, -1))
        identity = sparse.eye_array(k.size, format="csr")
        drop = identity[first] - identity[second]
        system = drop.T @ sparse.diags_array(links) @ drop + sparse.diags_array(inlet + outlet)
        pressure = sparse.linalg.spsolve(system.tocsc(), inlet)
        flux, self.volume = links * (drop @ pressure), dx * dy
        self.feed, self.exports = inlet * (1 - pressure), outlet * pressure
        carried = sparse.diags_array(flux) @ identity[np.where(flux > 0, first, second)]
        self.losses = (drop.T @ carried + sparse.diags_array(self.exports)).tocsr()

    def breakthrough(
        self, porosity: float, held: Function, pulse: float, times: np.ndarray, courant: float = 1.0
    ) -> np.ndarray:
        """At xmax, after a `pulse` of concentration 1. `held(C)` is what a unit of volume sorbs."""
        knots = np.linspace(0, 1, 513) ** 2
        stored = self.volume * (porosity * knots + held(knots))
        longest = courant * (np.diff(stored) / np.diff(knots)).min() / self.losses.diagonal().max()
        count = int(np.ceil(pulse / longest))
        step, amount, curve = pulse / count, np.zeros(len(self.feed)), []
        for number in range(int(times.max() / step) + 2):
            dissolved = np.interp(amount, stored, knots)
            curve.append(self.exports @ dissolved / self.exports.sum())
            amount += step * (self.feed * (number < count) - self.losses @ dissolved)
        return np.interp(times, step * np.arange(len(curve)), curve)

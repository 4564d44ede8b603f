import tomllib
from functools import cache

import meshio
import numpy as np
import pytest
import sympy

from permea.grids.cartesian import box_grid

_SIMPLICES = {
    2: [(0, 1, 2), (0, 2, 3)],
    3: [(0, 1, 2, 6), (0, 2, 3, 6), (0, 3, 7, 6), (0, 7, 4, 6), (0, 4, 5, 6), (0, 5, 1, 6)],
}


@pytest.fixture(scope="session")
def domain(tmp_path_factory):
    """`domain(kind, n)`: the unit square or cube as a distorted mesh with n cells along each axis."""
    folder = tmp_path_factory.mktemp("meshes")

    @cache
    def write(kind, n):
        dimension = 3 if kind in ("hexahedron", "tetra") else 2
        grid = box_grid([[0, 1]] * dimension, [n] * dimension)
        nodes, cells = grid.nodes.copy(), grid.cell_nodes.values.reshape(grid.cell_count, -1)
        if kind == "kershaw":
            zigzag = np.interp(nodes[:, 0], [0.25, 0.5, 0.75, 1], [-0.3, 0.3, -0.3, 0.3])
            nodes[:, 1] += zigzag * np.interp(nodes[:, 1], [0, 0.5, 1], [0, 1, 0])
        else:
            shifts = np.random.default_rng(n).uniform(-0.2, 0.2, nodes.shape) / n
            nodes += shifts * (abs(nodes - 0.5) < 0.499)
        if kind in ("triangle", "tetra"):
            cells = cells[:, _SIMPLICES[dimension]].reshape(-1, dimension + 1)
        path = folder / f"{kind}{n}.vtu"
        points = np.pad(nodes, [(0, 0), (0, 3 - dimension)])
        meshio.write_points_cells(path, points, [("quad" if kind == "kershaw" else kind, cells)])
        return {"mesh": str(path)}

    return write


@pytest.fixture(scope="session")
def manufactured():
    """`manufactured(K, u)`: a problem without its domain, and its exact pressure at points."""

    def derive(tensor, pressure):
        axes, exact = sympy.symbols("x y z")[: len(tensor)], sympy.sympify(pressure)
        flux = -sympy.Matrix(sympy.sympify(tensor)) * sympy.Matrix([exact.diff(axis) for axis in axes])
        problem = {
            "permeability": {"tensor": tensor},
            "source": {"rate": str(sum(part.diff(axis) for part, axis in zip(flux, axes, strict=True)))},
            "boundary": [{"on": "all", "pressure": pressure}],
        }
        return problem, lambda points: sympy.lambdify(axes, exact)(*points.T)

    return derive


@pytest.fixture(scope="session")
def cell_error():
    """`cell_error(solution, truth)`: relative L2 at the cells' centres, wherever `truth(points)` is known."""

    def measure(solution, truth):
        exact = truth(solution.grid.cell_centres)
        known = np.isfinite(exact)
        volumes = solution.grid.cell_volumes[known]
        return np.sqrt(volumes @ (solution.pressure - exact)[known] ** 2 / (volumes @ exact[known] ** 2))

    return measure


@pytest.fixture(scope="session")
def reference_case(shared):
    """`reference_case(name)`: a problem of the paper, or "hole", and its converged pressure at points."""
    from scipy.interpolate import RegularGridInterpolator

    with np.load(shared / "reference" / "paper_cases.npz") as file:
        pressures = {**file, "hole": np.load(shared / "reference" / "hole.npy")}
    centres = [(np.arange(256) + 0.5) / 256] * 2

    def read(name):
        path = shared / "cases" / ("hole.toml" if name == "hole" else f"paper_{name}.toml")
        truth = RegularGridInterpolator(centres, pressures[name], bounds_error=False, fill_value=None)
        return tomllib.loads(path.read_text()), truth

    return read

"""The suite that every scheme passes."""

from dataclasses import replace

import numpy as np
import pytest

import permea
from permea.fv.cell_problem import CellProblem
from permea.fv.meshing import mesh_problem
from permea.fv.solve import METHODS, solve_cells
from permea.grids.cartesian import box_grid, cartesian_grid
from permea.io.documents import read_document
from permea.io.problem_file import read_problem

CONSISTENT = ["fv", "mpfa", "mfd", "ntpfa"]
KINDS = {"quad": 2, "kershaw": 2, "triangle": 2, "hexahedron": 3, "tetra": 3}
TENSOR = np.array([[3.0, 1.0, 0.4], [1.0, 2.0, -0.6], [0.4, -0.6, 1.0]])
SLOPE = np.array([1.0, -2.0, 0.5])
ACROSS = [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}]
SQUARE = {"box": [[0, 1], [0, 1]]}


def linear_problem(dimension, held):
    """Uniform flow, with its pressure given on the sides `held` and its outflow on the others."""
    tensor, slope = TENSOR[:dimension, :dimension], SLOPE[:dimension]
    flux, axes = -tensor @ slope, "xyz"[:dimension]
    boundary = [
        {"on": axis + end, "outflow": sign * part}
        for axis, part in zip(axes, flux, strict=True)
        for end, sign in (("min", -1), ("max", 1))
    ]
    if held:
        boundary.append({"on": held, "pressure": " + ".join(map("{} * {}".format, slope, axes))})
    return {"permeability": {"tensor": tensor.tolist()}, "boundary": boundary}, slope, flux


def driven(grid, permeability):
    """A pressure drop of 1 along x, through cells with these diagonal tensors."""
    held, values = np.zeros(grid.face_count, dtype=bool), np.zeros(grid.face_count)
    held[grid.boundaries["xmin"]] = held[grid.boundaries["xmax"]] = True
    values[grid.boundaries["xmin"]] = 1
    tensors = np.reshape(permeability, (grid.cell_count, -1, 1)) * np.eye(grid.dimension)
    return CellProblem(grid, tensors, np.zeros(grid.cell_count), held, values)


@pytest.mark.parametrize("method", CONSISTENT)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("held", ["all", ["xmin", "ymax"], None])
def test_linear_pressure_is_exact_on_distorted_grids(domain, method, kind, held):
    problem, slope, flux = linear_problem(KINDS[kind], held)
    solution = permea.solve(problem | {"domain": domain(kind, 8 if KINDS[kind] == 2 else 3)}, method=method)
    exact = solution.grid.cell_centres @ slope
    if not held:
        exact -= np.average(exact, weights=solution.grid.cell_volumes)
    assert abs(solution.pressure - exact).max() < 1e-11
    assert abs(solution.flux - flux).max() < 1e-10


@pytest.mark.parametrize("method", CONSISTENT)
def test_linear_pressure_is_exact_on_cut_cells(method):
    """The outline cuts cells into slivers, and the region's corners are nodes that only two cells share."""
    problem, slope, _ = linear_problem(2, "all")
    problem |= {
        "domain": {"polygon": [[0, 0], [1, 0.1], [1.2, 1], [0.5, 0.7], [0, 0.9]]},
        "region": [
            {"polygon": [[0.21, 0.2], [0.8, 0.33], [0.42, 0.52]], "permeability": problem["permeability"]}
        ],
        "boundary": problem["boundary"][-1:],
    }
    solution = permea.solve(problem, method=method, cells=9)
    assert abs(solution.pressure - solution.grid.cell_centres @ slope).max() < 1e-10


@pytest.mark.parametrize("method", CONSISTENT)
def test_flow_refracts_exactly_at_a_jump_between_full_tensors(method):
    left, right = np.array([[2, 1], [1, 3]]), np.array([[30, -8], [-8, 10]])
    slope = (left[0] @ [1, 1] - right[0, 1]) / right[0, 0]  # makes the normal flux continuous
    problem = {
        "domain": SQUARE,
        "permeability": {"tensor": left.tolist()},
        "region": [{"box": [[0.5, 1], [0, 1]], "permeability": {"tensor": right.tolist()}}],
        "boundary": [{"on": "all", "pressure": f"y + (x - 0.5) * where(x < 0.5, 1, {slope})"}],
    }
    solution = permea.solve(problem, method=method, cells=8)
    x, y = solution.grid.cell_centres.T
    assert abs(solution.pressure - y - (x - 0.5) * np.where(x < 0.5, 1, slope)).max() < 1e-10


@pytest.mark.parametrize("method", CONSISTENT)
@pytest.mark.parametrize(
    ("kind", "n"), [("quad", 16), ("kershaw", 32), ("triangle", 12), ("hexahedron", 8), ("tetra", 4)]
)
def test_pressure_converges_at_second_order(domain, manufactured, cell_error, method, kind, n):
    d = KINDS[kind]
    problem, exact = manufactured(TENSOR[:d, :d].tolist(), "exp(x) * sin(1 + 2*y)" + " * cos(z)" * (d - 2))
    coarse, fine = (
        cell_error(permea.solve(problem | {"domain": domain(kind, size)}, method=method), exact)
        for size in (n, 2 * n)
    )
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.3 if method == "ntpfa" else 0.2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dimension", [2, 3])
def test_layers_in_series_give_the_harmonic_mean_at_any_contrast(method, dimension):
    ticks, layers = np.array([0, 0.1, 0.15, 0.6, 0.9, 1]), np.array([1e3, 1e-9, 1, 1e-5, 1e3])
    grid = cartesian_grid([ticks, *[np.array([0, 0.3, 1])] * (dimension - 1)])
    solution = solve_cells(driven(grid, layers.repeat(grid.cell_count // 5)), method)
    assert solution.converged
    for side, sign in (("xmin", -1), ("xmax", 1)):
        assert sign * solution.boundary_outflow[side] * sum(np.diff(ticks) / layers) == pytest.approx(1, 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_every_scheme_is_tpfa_on_a_k_orthogonal_grid(method):
    random = np.random.default_rng(0)
    grid = cartesian_grid([np.cumsum(random.uniform(0.1, 1, n)) for n in (7, 6, 5)])
    problem = driven(grid, 10 ** random.uniform(-3, 3, (grid.cell_count, 3)))
    solution = solve_cells(problem, method)
    assert solution.pressure == pytest.approx(solve_cells(problem, "tpfa").pressure, abs=1e-10)
    assert solution.scheme == ("tpfa" if method == "fv" else method)


@pytest.mark.parametrize("method", CONSISTENT)
@pytest.mark.parametrize("kind", KINDS)
def test_every_cell_balances(domain, method, kind):
    d = KINDS[kind]
    problem = {
        "domain": domain(kind, 10 if d == 2 else 4),
        "permeability": {"tensor": [[f"{k} * 10^(4*x*y)" for k in row[:d]] for row in TENSOR[:d]]},
        "source": {"rate": 2},
        "boundary": [*ACROSS, {"on": "ymin", "outflow": -1}],
    }
    solution = permea.solve(problem, method=method)
    grid, net = solution.grid, np.zeros(solution.grid.cell_count + 1)
    np.add.at(net, grid.face_cells, solution.face_flux[:, None] * [1, -1])
    outflows = solution.summary["boundary_outflow"]
    assert abs(net[:-1] - 2 * grid.cell_volumes).max() < 1e-10 * outflows["xmax"]
    assert outflows["xmin"] + outflows["xmax"] == pytest.approx(3, abs=1e-9 * outflows["xmax"])


@pytest.mark.parametrize("method", CONSISTENT)
def test_units_do_not_matter(method):
    def solved(length, k, level, drop):
        problem = {
            "domain": {"box": [[0, length], [0, length]]},
            "permeability": {"principal": [k, k / 100], "angle": 0.5},
            "source": {"rate": drop * k / length**2},
            "boundary": [{"on": "all", "pressure": level}, {"on": "xmin", "pressure": level + drop}],
        }
        return (permea.solve(problem, method=method, cells=12).pressure - level) / drop

    assert solved(500, 1e-13, 2e7, 1e3) == pytest.approx(solved(1, 1, 0, 1), abs=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("multiplier", [0, 0.01, 5])
def test_a_multiplier_scales_its_faces_transmissibility(method, multiplier):
    grid = box_grid(SQUARE["box"], (4, 3))
    fault = np.isclose(grid.face_centres[:, 0], 0.5)
    grid = replace(grid, face_multipliers=np.where(fault, multiplier, 1.0))
    outflow = solve_cells(driven(grid, np.ones(12)), method).boundary_outflow["xmax"]
    assert outflow == pytest.approx(multiplier / (0.75 * multiplier + 0.25), abs=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_flow_goes_round_impermeable_cells_and_a_sealed_pocket(method):
    permeability = np.ones((5, 5))
    permeability[:, 2:] = 0
    permeability[2, 3] = 1
    solution = solve_cells(driven(box_grid(SQUARE["box"], (5, 5)), permeability), method)
    assert solution.converged
    assert solution.boundary_outflow["xmax"] == pytest.approx(0.4)
    assert "15 cells are impermeable or cut off" in solution.notes[0]


def test_a_source_in_a_sealed_pocket_is_refused():
    problem = driven(box_grid(SQUARE["box"], (5, 1)), [1, 0, 1, 0, 1])
    with pytest.raises(permea.InputError, match=r"cannot balance in the 1 cell\(s\) at \(0.5, 0.5\)"):
        solve_cells(replace(problem, sources=np.eye(5)[2]))


@pytest.mark.parametrize("method", METHODS)
def test_still_water_stays_still(method):
    problem = {"domain": SQUARE, "permeability": {"scalar": 1}, "boundary": [{"on": "xmin", "pressure": 7}]}
    solution = permea.solve(problem, method=method, cells=4)
    assert (solution.pressure == 7).all()
    assert not solution.flux.any()


def test_tpfa_refuses_a_grid_that_is_not_k_orthogonal(domain):
    oblique = {"domain": SQUARE, "permeability": {"principal": [1, 0.9], "angle": 0.1}}
    distorted = {"domain": domain("quad", 8), "permeability": {"scalar": 1}}
    for problem in (oblique, distorted):
        with pytest.raises(permea.InputError, match="K-orthogonal"):
            permea.solve(problem | {"boundary": ACROSS}, method="tpfa")


@pytest.mark.parametrize("method", CONSISTENT)
def test_linear_pressure_is_exact_on_faults_hanging_nodes_and_gmsh_meshes(shared, method):
    data = shared / "data"
    meshes = [data / "fvca5" / f"mesh{name}.typ2" for name in ("3_1", "4_1", "5", "6", "7", "8", "9")]
    domains = [
        ({"mesh": str(path)}, 3 if path.stem == "cuubat" else 2)
        for path in meshes + sorted(data.glob("gmsh/*"))
    ]
    for domain, dimension in [*domains, ({"grid": str(data / "grdecl" / "Simple10x10x3_Fault.grdecl")}, 3)]:
        problem, slope, _ = linear_problem(dimension, "all")
        entries = problem | {"domain": domain, "boundary": [{"on": "all", "pressure": 0}]}
        meshed = mesh_problem(read_problem(read_document(entries)))
        posed = replace(meshed, face_values=meshed.has_pressure * (meshed.grid.face_centres @ slope))
        exact = meshed.grid.cell_centres @ slope
        assert abs(solve_cells(posed, method).pressure - exact).max() < 1e-10 * np.ptp(exact), domain


def test_a_cell_of_no_thickness_is_refused():
    grid = box_grid(SQUARE["box"], (2, 2))
    flattened = replace(
        grid, face_centres=grid.face_centres * [1, 0], cell_centres=grid.cell_centres * [1, 0]
    )
    with np.errstate(all="ignore"), pytest.raises(permea.InputError, match="too flat"):
        solve_cells(driven(flattened, np.ones(4)), "mfd")

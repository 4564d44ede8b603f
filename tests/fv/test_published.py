"""The paper's cases and the FVCA5 benchmark."""

import numpy as np
import pytest

import permea

CONSISTENT = ["fv", "mpfa", "mfd", "ntpfa"]
MILD = [[1.5, 0.5], [0.5, 1.5]]
ROTATING = [
    [f"({entry}) / (x**2 + y**2)" for entry in row]
    for row in [["0.001*x**2 + y**2", "-0.999*x*y"], ["-0.999*x*y", "x**2 + 0.001*y**2"]]
]
FVCA5 = {
    "1.1": (MILD, "16*x*(1 - x)*y*(1 - y)"),
    "1.2": (MILD, "sin((1 - x)*(1 - y)) + (1 - x)**3 * (1 - y)**2"),
    "5": (ROTATING, "sin(pi*x) * sin(pi*y)"),
}
SQUARE = {"box": [[0, 1], [0, 1]]}


@pytest.fixture
def mesh(shared):
    return lambda name: {"domain": {"mesh": str(shared / "data" / "fvca5" / f"mesh{name}.typ2")}}


@pytest.mark.parametrize(("name", "peak"), [("1b", 11.7655), ("2a", 6.9521), ("2b", 22.8316), ("3b", 56.657)])
def test_the_papers_oblique_cases(reference_case, cell_error, name, peak):
    problem, truth = reference_case(name)
    mfd, bounded, ntpfa = (permea.solve(problem, method=method) for method in ("mfd", "fv", "ntpfa"))
    assert mfd.pressure.max() == pytest.approx(peak, rel=0.01)
    assert ntpfa.pressure.min() >= 0
    assert bounded.pressure.min() > -1e-13 * peak
    assert cell_error(bounded, truth) < 1e-2


@pytest.mark.parametrize("name", ["1a", "1b", "2a", "2b", "3a", "3b", "hole"])
def test_the_default_is_within_twice_the_best_linear_error(reference_case, cell_error, mesh, name):
    problem, truth = reference_case(name)
    grids = [(problem, cells) for cells in (4, 9, 11, 16, 36)]
    if name != "hole":
        grids += [(problem | mesh(kershaw), None) for kershaw in ("4_1", "4_2")]
    for posed, cells in grids:
        bounded, *linear = (permea.solve(posed, method=m, cells=cells) for m in ("fv", "mfd", "mpfa"))
        assert cell_error(bounded, truth) <= 2 * min(cell_error(other, truth) for other in linear)
        assert bounded.pressure.min() > -1e-13 * bounded.pressure.max()


@pytest.mark.parametrize("method", CONSISTENT)
@pytest.mark.parametrize(
    ("test", "meshes"),
    [
        ("1.1", ("1_3", "1_4")),
        ("1.1", ("4_1", "4_2")),
        ("1.2", ("1_3", "1_4")),
        ("1.2", ("3_2", "3_3")),
        ("5", ("2_3", "2_4")),
    ],
)
def test_fvca5_rates(manufactured, cell_error, mesh, method, test, meshes):
    problem, exact = manufactured(*FVCA5[test])
    coarse, fine = (permea.solve(problem | mesh(name), method=method) for name in meshes)
    refinement = np.sqrt(fine.grid.cell_count / coarse.grid.cell_count)
    rate = np.log(cell_error(coarse, exact) / cell_error(fine, exact)) / np.log(refinement)
    assert rate == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("method", CONSISTENT)
def test_fvca5_oblique_flow_has_the_reference_energy(method):
    def ramp(high, start):
        return f"{high} - 5 * min(max(t - {start}, 0), 0.1)"

    boundary = [
        {"on": axis + end, "pressure": pressure.replace("t", along)}
        for axis, along in ("xy", "yx")
        for end, pressure in (("min", ramp(1, 0.2)), ("max", ramp(0.5, 0.7)))
    ]
    problem = {"domain": SQUARE, "permeability": {"principal": [1, 1e-3], "angle": np.radians(40)}}
    solution = permea.solve(problem | {"boundary": boundary}, method=method, cells=256)
    faces = solution.grid.boundary_faces
    x, y = solution.grid.face_centres[faces].T
    low, high = np.interp(x + y, [0.2, 0.3], [1, 0.5]), np.interp(x + y, [1.7, 1.8], [0.5, 0])
    energy = -np.where(x * y == 0, low, high) @ solution.face_flux[faces]
    assert energy == pytest.approx(0.2422, rel=0.04 if method == "ntpfa" else 2e-4)  # NTPFA smears the ramps


@pytest.mark.parametrize("method", ["tpfa", *CONSISTENT])
def test_fvca5_vertical_fault_has_the_reference_outflows(method):
    layers = [[[0, 0.5], [0.05 + 0.2 * k, 0.15 + 0.2 * k]] for k in range(5)]
    layers += [[[0.5, 1], [0.2 * k, 0.1 + 0.2 * k]] for k in range(5)]
    problem = {
        "domain": SQUARE,
        "permeability": {"principal": [1e-2, 1e-3]},
        "region": [{"box": box, "permeability": {"principal": [100, 10]}} for box in layers],
        "boundary": [{"on": "all", "pressure": "1 - x"}],
    }
    outflows = permea.solve(problem, method=method, cells=320).summary["boundary_outflow"]
    expected = {"xmin": -42.074, "xmax": 44.406, "ymin": -2.3333, "ymax": 7.967e-4}
    assert outflows == pytest.approx(expected, rel=1e-4)

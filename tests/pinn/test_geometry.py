"""Shapes that nearly touch: necks beside circles, slivers, and very thin or small regions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import permea
from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.problem.discs import with_discs_as_regions
from permea.problem.domain import Circle


def disc(radius, k, centre=(0.5, 0.5)):
    return {"circle": {"centre": list(centre), "radius": radius}, "permeability": {"scalar": k}}


def polygon(corners, k):
    return {"polygon": np.asarray(corners).tolist(), "permeability": {"scalar": k}}


def across(*regions, axis="x", k=1):
    """The unit square under a unit drop of pressure."""
    problem = {
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"scalar": k},
        "region": list(regions),
        "boundary": [{"on": f"{axis}min", "pressure": 1}, {"on": f"{axis}max", "pressure": 0}],
    }
    return permea.solve(problem, cells=8)


def flow(*regions, axis="x", k=1):
    return across(*regions, axis=axis, k=k).boundary_outflow[f"{axis}max"]


@pytest.mark.parametrize("gap", [2e-4, 2e-5])
@pytest.mark.parametrize("power", [-1, 1])
def test_a_neck_beside_a_circle_conducts_as_in_a_dense_array_of_cylinders(gap, power):
    """Keller's asymptote, with its next term."""
    radius = (1 - gap) / 2
    conductivity = np.pi**1.5 / (2 * np.sqrt(np.pi / 4 - np.pi * radius**2)) - 1.95
    assert flow(disc(radius, 1e9**power)) == pytest.approx(conductivity**power, rel=3e-3)


def test_a_flow_that_hangs_on_a_point_of_contact_is_not_vouched_for():
    with pytest.raises(permea.NotConverged, match="neck"):
        across(disc(0.5, 1e-6))


def test_a_point_of_contact_that_carries_no_flow_does_no_harm():
    touching, sunk = (flow(disc(0.3, 1e-6, (0.5, y))) for y in (0.3, 0.2999))
    assert touching == pytest.approx(sunk, rel=1e-3)


def test_a_thin_ring_keeps_its_width_where_it_nears_a_wall():
    """Its core is a perfect conductor, so the ring is a film whose resistance goes as width / K."""
    flows = [flow(disc(0.499, 100 * width), disc(0.499 - width, 1e7)) for width in (4e-5, 1e-5)]
    assert flows[0] == pytest.approx(flows[1], rel=1e-3)


@pytest.mark.parametrize("width", [1e-3, 1e-5, 1e-7])
def test_a_thin_wall_resists_by_its_width(width):
    wall = polygon([[0.4, 0], [0.4 + width, 0], [0.4 + width, 1], [0.4, 1]], width)
    assert flow(wall) == pytest.approx(1 / (2 - width), rel=1e-4)


def test_a_gap_between_regions_counts_where_the_contrast_makes_it_a_barrier():
    left, right = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], [[0.5 + 5e-8, 0], [1, 0], [1, 1], [0.5 + 5e-8, 1]]
    assert flow(polygon(left, 1), polygon(right, 1), k=5e-8) == pytest.approx(0.5, rel=1e-4)


def test_an_oblique_fracture_conducts_along_its_length_and_balances():
    width = 1e-7
    solution = across(polygon([[0, 0.4], [0, 0.4 + width], [1, 0.6 + width], [1, 0.6]], 1 / width))
    assert solution.boundary_outflow["xmax"] == pytest.approx(1 + 1 / (1 + 0.2**2), rel=1e-4)
    assert solution.mass_imbalance < 1e-7


def test_the_arc_of_a_huge_circle_is_a_layer():
    sag = 1 / (24 * 500)  # its mean depth below the crest
    assert flow(disc(500, 100, (0.5, -499.5))) == pytest.approx(50.5 - 99 * sag, rel=1e-3)


def test_an_outline_of_many_corners_holds_a_harmonic_pressure():
    turns = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    outline = (1 + 0.2 * np.cos(5 * turns))[:, None] * np.c_[np.cos(turns), np.sin(turns)]
    problem = {
        "domain": {"polygon": outline.tolist()},
        "permeability": {"scalar": 1},
        "boundary": [{"on": "all", "pressure": "exp(x) * sin(y)"}],
    }
    x, y = (0.7 * outline).T
    found = permea.solve(problem, cells=8).pressure_at(np.c_[x, y])
    assert found == pytest.approx(np.exp(x) * np.sin(y), abs=1e-5)


def test_a_solve_that_stalls_in_3d_is_finished_directly(monkeypatch):
    monkeypatch.setattr("permea.pinn.elements.sparse._DIRECT_UNKNOWNS_3D", 0)
    monkeypatch.setattr("permea.pinn.elements.sparse._USUAL_CG_STEPS", 1)
    problem = {
        "domain": {"box": [[0, 1]] * 3},
        "permeability": {"scalar": "where(z < 0.5, 1, 3)"},
        "boundary": [{"on": "zmin", "pressure": 1}, {"on": "zmax", "pressure": 0}],
    }
    assert permea.solve(problem, cells=4).boundary_outflow["zmax"] == pytest.approx(1.5)


def test_a_wall_too_thin_to_mesh_is_refused():
    with pytest.raises(permea.InputError, match=r"region\.0: is too thin"):
        across(polygon([[0.4, 0], [0.4 + 1e-9, 0], [0.7 + 1e-9, 1], [0.7, 1]], 1e-9))
    with pytest.raises(permea.InputError, match=r"region\.0: makes a ring that is too thin"):
        across(disc(0.3 + 5e-9, 1e-8), disc(0.3, 1))


@pytest.mark.parametrize("radius", [1e-6, 3e-8])
def test_a_minute_circle_changes_nothing(radius):
    assert flow(disc(radius, 1e6, (0.31, 0.47))) == pytest.approx(1, rel=1e-6)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.integers(3, 9))
def test_a_lens_typed_onto_a_dipping_layer_obeys_kellers_duality(seed, decimals):
    """The flow along x with K, times that along y with 1 / K, is 1."""
    random = np.random.default_rng(seed)
    heights, (left, right) = (
        random.uniform(0.2, 0.7, 2),
        np.sort(random.uniform(0, 0.4, 2)) + np.array([0.1, 0.4]),
    )
    on_top = [[x, np.interp(x, [0, 1], heights)] for x in (0, left, right, 1)]
    layer, lens = [[0, 0], [1, 0], on_top[3], on_top[0]], [*on_top[1:3], [right, 0.9], [left, 0.9]]
    ks = 10 ** random.uniform(-3, 3, 2)
    flows = [
        flow(polygon(layer, ks[0] ** power), polygon(np.round(lens, decimals), ks[1] ** power), axis=axis)
        for power, axis in [(1, "x"), (-1, "y")]
    ]
    assert np.prod(flows) == pytest.approx(1, rel=2e-3)


@given(st.integers(0, 10**6))
def test_a_circles_polygon_keeps_its_area_with_uneven_sides(seed):
    turns = np.cumsum(2.0 ** np.random.default_rng(seed).integers(0, 3, 100))
    found = Circle(np.array([3.0, 1.0]), 2.0).as_polygon(2 * np.pi * turns / turns[-1])
    assert found.outline.area == pytest.approx(4 * np.pi, rel=1e-5)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]))
def test_discs_taken_out_of_a_formula_leave_the_permeability_as_it_was(seed, dimension):
    random = np.random.default_rng(seed)
    a, b, c = (
        random.choice(["(x-{})^2 + (y-{})^2 < {}^2", "sqrt((x-{})^2 + (y-{})^2) >= {}"]).format(
            *random.choice([0.25, 0.75], 2), random.uniform(0.05, 0.4)
        )
        for _ in range(3)
    )
    values = [f"where({a} or {b}, 2 + x, where({c} and y < 0.6, 3, 4))", f"2 * where({c}, 5, 6)", 1]
    entries = {
        "domain": {"box": [[0, 1]] * dimension},
        "permeability": {"principal": values[:dimension], "angle": f"where({b}, 0.3, 0)"},
        "region": [polygon([[0, 0], [0.5, 0], [0, 0.7]], 7)],
        "boundary": [{"on": "all", "pressure": 0}],
    }
    problem, points = read_problem(read_document(entries)), random.random((2000, dimension))
    assert with_discs_as_regions(problem).tensor_at(points) == pytest.approx(problem.tensor_at(points))

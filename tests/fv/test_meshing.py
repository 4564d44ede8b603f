import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.errors import InputError
from permea.fv.meshing import mesh_problem
from permea.fv.solve import solve_cells
from permea.io.documents import read_document
from permea.io.problem_file import read_problem

SQUARE, CUBE = {"box": [[0, 1]] * 2}, {"box": [[0, 1]] * 3}
SLANTED = {"polygon": [[0, 0], [1, 0], [1.2, 1], [0, 0.9]]}
ACROSS = [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}]
GROUNDED = [{"on": "all", "pressure": 0}]


def meshed(cells=None, domain=SQUARE, k=1, q=0, boundary=GROUNDED, **more):
    entries = {"domain": domain, "permeability": {"scalar": k}, "source": {"rate": q}, "boundary": boundary}
    return mesh_problem(read_problem(read_document(entries | more)), cells)


def throughput(problem):
    return solve_cells(problem).boundary_outflow["xmax"]


def region(k, **shape):
    return [{"permeability": {"scalar": k}, **shape}]


@pytest.mark.parametrize(
    ("case", "least", "greatest"), [("1a", 1.5075e-22, 10.457), ("3a", 5.4846e-5, 47.339)]
)
def test_tpfa_gives_the_published_tables(shared, case, least, greatest):
    problem = mesh_problem(read_problem(read_document(shared / "cases" / f"paper_{case}.toml")))
    pressure = solve_cells(problem, "tpfa").pressure
    assert [pressure.min(), pressure.max()] == pytest.approx([least, greatest], rel=5e-5, abs=0)


def test_a_smooth_source_is_sampled_at_the_centres():
    problem = meshed((32, 32), q="exp(x) * sin(3*y)")
    x, y = problem.grid.cell_centres.T
    assert problem.sources == pytest.approx(np.exp(x) * np.sin(3 * y) / 32**2, rel=1e-13)


@settings(max_examples=15)
@given(st.floats(0.1, 0.8), st.floats(0.1, 0.8), st.floats(2, 8), st.sampled_from([SQUARE, SLANTED]))
def test_a_source_of_any_width_injects_its_total(x, y, digits, domain):
    variance = 10 ** (-2 * digits)
    spike = f"exp(-((x - {x})^2 + (y - {y})^2) / (2*{variance})) / (2*pi*{variance})"
    problem = meshed((12, 12), domain, q=f"1 + {spike}")
    extra = problem.sources - problem.grid.cell_volumes
    assert extra.sum() == pytest.approx(1, abs=2e-3)
    assert extra @ problem.grid.cell_centres == pytest.approx([x, y], abs=0.12)


@pytest.mark.parametrize("domain", [SQUARE, CUBE])
@pytest.mark.parametrize(
    "q", ["where(abs(x - 0.3) < 1e-7, 5e6, 0)", "0.5 / sqrt(x)", "where(y < 0.37, 1/0.37, 0)"]
)
def test_sheets_steps_and_singularities_are_integrated(domain, q):
    assert meshed((8,), domain, q=q).sources.sum() == pytest.approx(1, rel=1e-3)


def test_a_function_is_searched_for_narrow_sources_too():
    import jax.numpy as jnp

    problem = meshed((8, 8), q=lambda x, y: jnp.exp(-((x - 0.3) ** 2 + (y - 0.4) ** 2) / 1e-6) / jnp.pi * 1e6)
    assert problem.sources.sum() == pytest.approx(1, rel=1e-3)


def test_a_source_that_cannot_be_integrated_is_refused():
    with pytest.raises(InputError, match=r"source\.rate: is too narrow"):
        meshed((8, 8), q="where(abs(x - y - 0.01) < 1e-7, 5e6, 0)")


def test_terms_that_cancel_are_not_taken_for_a_hidden_source():
    assert not meshed((8, 8), q="x*y - y*x").sources.any()


def test_narrow_boundary_values_are_averaged_over_their_faces():
    slot = "where(abs(y - 0.53) < 1e-5, 5e4, 0)"
    problem = meshed(
        (8, 8), boundary=[{"on": "xmin", "outflow": slot}, {"on": "xmax", "pressure": f"1e7 + {slot}"}]
    )
    sides = problem.grid.boundaries
    assert problem.face_values[sides["xmin"]].sum() == pytest.approx(1, rel=1e-4)
    assert problem.face_values[sides["xmax"]].mean() - 1e7 == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("cells", [(3, 2), (7, 5), (40, 40)])
def test_flows_that_balance_in_the_continuum_balance_on_any_grid(cells):
    def solve(factor):
        outflow = [{"on": "xmax", "outflow": f"{factor} * 2 * (exp(1) - 1) * sin(pi*y)^2"}]
        return solve_cells(meshed(cells, q="exp(x)", boundary=outflow))

    solution = solve(1)
    assert solution.converged and solution.boundary_outflow["xmax"] == pytest.approx(np.e - 1, rel=1e-6)
    with pytest.raises(InputError, match="cannot balance"):
        solve(1.001)


@pytest.mark.parametrize("domain", [SQUARE, CUBE])
@pytest.mark.parametrize("width", [1e-6, 0.013, 0.3])
def test_a_layer_of_any_width_gives_the_harmonic_mean(domain, width):
    box = [[0.31, 0.31 + width], *domain["box"][1:]]
    as_region = meshed((6,), domain, boundary=ACROSS, region=region(1e-6, box=box))
    as_formula = meshed((6,), domain, boundary=ACROSS, k=f"where(0.31 < x < 0.31 + {width}, 1e-6, 1)")
    exact = 1 / (1 - width + width / 1e-6)
    assert [throughput(as_region), throughput(as_formula)] == pytest.approx([exact] * 2, rel=1e-6)


def test_a_narrow_oblique_barrier_is_meshed():
    wall = [[0.4, 0], [0.402, 0], [0.602, 1], [0.6, 1]]
    problem = meshed((8, 8), boundary=ACROSS, region=region(1e-7, polygon=wall))
    assert throughput(problem) == pytest.approx(
        1e-7 * 1.04 / 0.002, rel=0.01
    )  # its length over its thickness


@pytest.mark.parametrize(("domain", "volume"), [(SQUARE, np.pi * 1e-6), (CUBE, 4 / 3 * np.pi * 1e-9)])
def test_a_small_circle_gets_cells(domain, volume):
    circle = {"centre": [0.3] * len(domain["box"]), "radius": 1e-3}
    problem = meshed((8,), domain, region=region(5, circle=circle))
    assert problem.grid.cell_volumes[problem.tensors[:, 0, 0] == 5].sum() == pytest.approx(volume, rel=0.25)


def test_a_wide_circle_keeps_the_cartesian_grid():
    problem = meshed((32, 32), region=region(5, circle={"centre": [0.5, 0.5], "radius": 0.2}))
    assert problem.grid.axes is not None and problem.grid.cell_count == 32 * 32


def test_a_narrow_region_that_cannot_be_meshed_is_refused():
    with pytest.raises(InputError, match=r"region\.0: is too narrow"):
        meshed((8,), CUBE, region=region(1e-7, polygon=[[0.4, 0], [0.402, 0], [0.602, 1], [0.6, 1]]))


@pytest.mark.parametrize("k", ["where(abs(x - y) < 1e-4, 1e-6, 1)", "1 + 1e6 * exp(-(y - 0.3)^2 / 1e-9)"])
def test_a_formula_with_a_layer_between_the_centres_is_refused(k):
    with pytest.raises(InputError, match="channel or a barrier"):
        meshed((32, 32), k=k)


@pytest.mark.parametrize("k", ["x^2 + y^2", "exp(3 * sin(9*x) * cos(7*y))", "where(x^2 + y^2 < 0.4, 1e4, 1)"])
def test_formulas_that_the_cells_resolve_are_sampled(k):
    assert meshed((32, 32), k=k).grid.cell_count == 32 * 32


@pytest.mark.parametrize(
    "hole", [[[0.4, 0.3], [0.7, 0.3], [0.7, 0.5], [0.4, 0.5]], [[0.4, 0.3], [0.7, 0.3], [0.5, 0.7]]]
)
def test_polygons_with_holes_hold_a_linear_field(hole):
    domain = {"polygon": [[0, 0], [0, 1], [1, 1], [1, 0]], "holes": [hole]}
    problem = meshed((16, 16), domain, boundary=[{"on": ["outer", "hole1"], "pressure": "2*x - y"}])
    grid = problem.grid
    assert grid.cell_volumes.sum() == pytest.approx(0.94)
    assert grid.face_areas[grid.boundaries["outer"]].sum() == pytest.approx(4)
    assert solve_cells(problem).pressure == pytest.approx(grid.cell_centres @ [2, -1], abs=1e-9)


def test_a_hole_smaller_than_a_cell_gives_thiems_flow():
    ring = np.stack([f(np.arange(64) * np.pi / 32) for f in (np.cos, np.sin)], axis=1)
    heads = [{"on": "outer", "pressure": 0}, {"on": "hole1", "pressure": 1}]
    problem = meshed(None, {"polygon": 100 * ring, "holes": [0.1 * ring]}, boundary=heads)
    flow = solve_cells(problem).boundary_outflow["outer"]
    assert flow == pytest.approx(2 * np.pi / np.log(1000), rel=0.01)


@pytest.mark.parametrize("shear", [0, 0.3])
def test_a_slit_is_kept_however_the_grid_crosses_it(shear):
    slit = np.array([[0.45, 0.2], [0.450001, 0.2], [0.450001, 0.8], [0.45, 0.8]]) @ [[1, 0], [shear, 1]]
    grid = meshed((8,), SLANTED | {"holes": [slit]}).grid
    assert grid.face_areas[grid.boundaries["hole1"]].sum() == pytest.approx(
        1.2 * np.hypot(1, shear), rel=1e-5
    )


def test_later_boundaries_win_and_unnamed_ones_are_closed():
    entries = [{"on": ["xmin", "xmax"], "pressure": 3}, {"on": "xmax", "outflow": 2}]
    outflow = solve_cells(meshed((4, 4), boundary=entries)).boundary_outflow
    assert outflow == pytest.approx({"xmin": -2, "xmax": 2, "ymin": 0, "ymax": 0})


def test_a_well_gives_the_logarithmic_cone_and_is_shared_at_a_corner():
    cone = [{"on": "all", "pressure": "-log((x - 0.5)^2 + (y - 0.5)^2) / (4*pi)"}]
    problem = meshed((64, 64), boundary=cone, well=[{"at": [0.5, 0.5], "rate": 1}])
    assert problem.sources[problem.sources != 0].tolist() == [0.25] * 4
    distances = np.linalg.norm(problem.grid.cell_centres - 0.5, axis=1)
    errors = solve_cells(problem).pressure + np.log(distances) / (2 * np.pi)
    assert abs(errors[distances > 0.1]).max() < 1e-3


def test_cell_data_keep_their_own_grid_and_every_edge():
    data = {"permeability": {"cells": np.array([[1.0, 1], [0.01, 0.01], [4, 4]])}, "boundary": ACROSS}
    assert meshed(**data).cells == (3, 2)
    assert throughput(meshed((10, 7), **data)) == pytest.approx(3 / 101.25)
    with pytest.raises(InputError, match="coarser"):
        meshed((2, 2), **data)


@pytest.mark.parametrize(
    ("cells", "cause"), [((4, 4, 4), "2 axes"), ((0, 4), "at least one"), ((10**5,) * 2, "limit")]
)
def test_bad_counts_of_cells_are_refused(cells, cause):
    with pytest.raises(InputError, match=cause):
        meshed(cells)


@pytest.mark.parametrize("domain", [SQUARE, SLANTED, CUBE])
@pytest.mark.parametrize("k", ["x - 1e-5", "(x-0.3)^2 + (y-0.61)^2 - 1e-7"])
def test_a_permeability_that_is_negative_between_the_centres_is_refused(domain, k):
    with pytest.raises(InputError, match=r"permeability\.scalar: must be positive"):
        meshed((8,), domain, k)


def test_a_formula_may_vanish_on_the_edge_and_be_negative_where_it_does_not_hold():
    right = region("x - 0.4", box=[[0.5, 1], [0, 1]])
    assert meshed((8,), k="x * (0.7 - x)", region=right).grid.cell_count == 64

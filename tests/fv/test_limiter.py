"""The default method keeps to the maximum principle where the linear schemes do not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import special_ortho_group

import permea
from permea.fv import limiter
from permea.fv.cell_problem import CellProblem
from permea.fv.solve import solve_cells
from permea.grids.cartesian import box_grid

OBLIQUE = {"principal": [1, 1e-3], "angle": "pi/6"}
SQUARE = {"box": [[0, 1], [0, 1]]}
HOLE = {
    "domain": {
        "polygon": [[0, 0], [1, 0], [1, 1], [0, 1]],
        "holes": [[[0.4, 0.4], [0.6, 0.4], [0.6, 0.6], [0.4, 0.6]]],
    },
    "permeability": OBLIQUE,
    "boundary": [{"on": "outer", "pressure": 0}, {"on": "hole1", "pressure": 2}],
}


def spot(domain, rate, permeability=OBLIQUE):
    return {
        "domain": domain,
        "permeability": permeability,
        "source": {"rate": f"where(max(abs(x - 0.5), abs(y - 0.5)) < 0.125, {rate}, 0)"},
        "boundary": [{"on": "all", "pressure": 0}],
    }


def test_both_bounds_hold_where_the_linear_schemes_break_both():
    for method in ("mfd", "mpfa"):
        linear = permea.solve(HOLE, method=method, cells=30)
        assert linear.pressure.min() < -0.05
        assert linear.pressure.max() > 2.01
        assert "break the maximum principle" in str(linear)
    summary = permea.solve(HOLE, method="fv", cells=30).summary
    assert -1e-13 < summary["raw_min"] < summary["raw_max"] < 2 + 1e-13
    assert summary["mass_imbalance"] < 1e-12


@pytest.mark.parametrize("kind", ["quad", "kershaw", "triangle", "hexahedron", "tetra"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_source_gives_a_lower_bound_and_a_sink_an_upper(domain, kind, sign):
    solid = {"tensor": [[1, 0.7, 0.7], [0.7, 0.5, 0.49], [0.7, 0.49, 0.5]]}
    is_solid = kind in ("hexahedron", "tetra")
    problem = spot(domain(kind, 5), sign, solid) if is_solid else spot(domain(kind, 16), sign)
    mfd, mpfa, bounded = (sign * permea.solve(problem, method=m).pressure for m in ("mfd", "mpfa", "fv"))
    assert max(mfd.min() / mfd.max(), mpfa.min() / mpfa.max()) < -1e-3
    assert bounded.min() > -1e-13 * bounded.max()


@pytest.mark.parametrize(("rate", "cells"), [("sin(2*pi*x)", 32), (1, 128)])
def test_nothing_is_limited_where_no_bound_breaks(rate, cells):
    problem = spot(SQUARE, rate, {"principal": [1, 0.5 if rate == 1 else 1e-3], "angle": 0.5})
    linear, bounded = (permea.solve(problem, method=method, cells=cells) for method in ("mfd", "fv"))
    assert (bounded.pressure == linear.pressure).all()


def test_limiting_costs_little_accuracy(cell_error):
    fine = permea.solve(HOLE, method="mfd", cells=150)
    errors = {m: cell_error(permea.solve(HOLE, method=m, cells=30), fine.pressure_at) for m in ("fv", "mfd")}
    assert errors["fv"] < 1.1 * errors["mfd"]


def test_the_bounds_hold_even_if_newtons_method_gives_up(monkeypatch):
    monkeypatch.setattr(limiter, "_MAX_STEPS", 0)
    summary = permea.solve(HOLE, method="fv", cells=30).summary
    assert -1e-12 < summary["min"] < summary["max"] < 2 + 1e-12


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([(9, 14), (30, 25), (5, 4, 6)]), st.sampled_from([0, 3, 10]))
def test_random_rock_stays_bounded_and_balanced(seed, shape, contrast):
    random, d = np.random.default_rng(seed), len(shape)
    grid = box_grid([[0, 1]] * d, shape)
    turns = special_ortho_group.rvs(d, grid.cell_count, random_state=random)
    sizes = 10 ** random.uniform(-contrast, 0, grid.cell_count)
    tensors = np.einsum("c,cij,j,ckj->cik", sizes, turns, np.logspace(0, -4, d), turns)
    held = np.isin(np.arange(grid.face_count), random.choice(grid.boundary_faces, 20))
    values = held * random.integers(1, 3, grid.face_count).astype(float)
    solution = solve_cells(CellProblem(grid, tensors, np.zeros(grid.cell_count), held, values))
    assert solution.converged
    assert abs(solution.pressure - 1.5).max() < 0.5 + 1e-12

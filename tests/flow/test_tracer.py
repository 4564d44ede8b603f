"""A tracer on the fluxes of a solve, against exact solutions and its invariants."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

import permea
from permea.kernels.flow import tracer as tracers
from permea.kernels.flow.network import _without_loops

ACROSS = [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}]


def column(**tracer):
    """A unit flux through a unit square."""
    return {
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"scalar": 1},
        "boundary": ACROSS,
        "tracer": {"porosity": 0.25, "bulk_density": 1.5, "until": 3, **tracer},
    }


def test_cells_in_series_give_the_gamma_distribution():
    curve = permea.solve(column(sorbed="0.5 * C"), cells=(20, 1)).breakthrough
    exact = stats.gamma(20, scale=(0.25 + 1.5 * 0.5) / 20).cdf(curve.time)
    assert curve.concentration_xmax.to_numpy() == pytest.approx(exact, abs=2e-3)


def test_langmuir_sorption_gives_a_shock_and_then_a_fan():
    problem = column(sorbed="C / (1 + C)", inlet=[[0, 1], [2, 0]], until=4)
    time, concentration = permea.solve(problem, cells=(400, 1)).breakthrough.to_numpy().T
    assert time[np.argmax(concentration > 0.5)] == pytest.approx(0.25 + 1.5 / 2, rel=0.02)
    levels = np.array([0.2, 0.4, 0.6, 0.8])
    arrivals = 2 + 0.25 + 1.5 / (1 + levels) ** 2
    assert np.interp(arrivals, time, concentration) == pytest.approx(levels, abs=0.02)


def test_a_faint_pulse_is_resolved_at_its_own_scale():
    curve = permea.solve(column(inlet=[[0, 1], [1e-4, 0]], until=1), cells=(20, 1)).breakthrough
    exact = 1e-4 * stats.gamma(20, scale=0.25 / 20).pdf(curve.time)
    assert curve.concentration_xmax.to_numpy() == pytest.approx(exact, abs=0.01 * exact.max())


def test_wells_recover_what_one_of_them_injected():
    wells = zip([[0.1, 0.1], [0.1, 0.9], [0.9, 0.2], [0.8, 0.8]], [1, 2, -0.5, -2.5], strict=True)
    problem = column(inlet=[[0, 3], [0.1, 0]], until=8, **{"from": "well1"})
    problem |= {"boundary": [], "well": [{"at": at, "rate": rate} for at, rate in wells]}
    curves = permea.solve(problem, cells=12).breakthrough
    recovered = np.trapezoid(0.5 * curves.concentration_well3 + 2.5 * curves.concentration_well4, curves.time)
    assert recovered == pytest.approx(3 * 0.1, rel=5e-3)


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from(["0 * C", "C^0.3", "C^3", "min(C, 0.2)", "9 * C / (1 + 50 * C)"]))
def test_mass_and_bounds_hold_in_rough_rotated_rock(seed, sorbed):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(7, 6, 2, 2)) * np.exp(random.normal(size=(7, 6, 1, 1)))
    problem = column(sorbed=sorbed, initial="0.5 * y", inlet=[[0, 2], [0.4, 0]], porosity="0.1 + 0.2 * x")
    problem["permeability"] = {"cells": roots @ roots.swapaxes(2, 3) + 0.01 * np.eye(2)}
    solution = permea.solve(problem, method="mfd")
    values = np.append(solution.breakthrough.concentration_xmax, solution.cell_data["concentration"])
    assert solution.tracer["mass_imbalance"] < 1e-13
    assert solution.tracer["min"] >= 0
    assert 0 <= values.min() <= values.max() <= 2 + 1e-10


@settings(max_examples=30)
@given(st.integers(0, 999))
def test_loops_are_removed_without_changing_a_balance(seed):
    random = np.random.default_rng(seed)
    flux = random.random((9, 9)) * (random.random((9, 9)) < 0.4) * (1 - np.eye(9))
    left = _without_loops(sparse.csr_array(flux))
    assert connected_components(left, connection="strong")[0] == 9
    assert left.sum(axis=0) - left.sum(axis=1) == pytest.approx(flux.sum(axis=0) - flux.sum(axis=1))


def test_the_spe10_layer_gives_back_its_pulse(shared):
    tracer = {"porosity": 0.2, "bulk_density": 1.6, "sorbed": "0.6 * C / (1 + 2 * C)", "until": 30_000}
    overrides = {"tracer": {**tracer, "inlet": [[0, 1], [8000, 0]]}}
    solution = permea.solve(shared / "cases/spe10_layer.toml", overrides=overrides)
    curve, flow, left = (
        solution.breakthrough,
        solution.boundary_outflow["xmax"],
        solution.cell_data["concentration"],
    )
    held = solution.grid.cell_volumes @ (0.2 * left + 1.6 * 0.6 * left / (1 + 2 * left))
    assert flow * np.trapezoid(curve.concentration_xmax, curve.time) + held == pytest.approx(
        8000 * flow, rel=1e-3
    )
    assert solution.tracer["mass_imbalance"] < 1e-13
    assert left.min() >= 0


def test_curves_are_compared_saved_and_loaded(tmp_path):
    solution = permea.solve(column(until=1), cells=(10, 1), compare="finer")
    times = np.linspace(0, 1, 500)
    coarse, fine = (stats.gamma(n, scale=0.25 / n).cdf(times) for n in (10, 20))
    gap = solution.comparison["breakthrough"]["concentration_xmax"]
    assert gap == pytest.approx(abs(coarse - fine).max(), rel=0.05)
    solution.save(tmp_path / "out")
    pd.testing.assert_frame_equal(permea.load(tmp_path / "out").breakthrough, solution.breakthrough)
    assert "Breakthrough" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_steps_that_stay_too_long_are_not_converged(monkeypatch):
    monkeypatch.setattr(tracers, "_MAX_WORK", 1)
    with pytest.raises(permea.NotConverged, match="steps miss their tolerance"):
        permea.solve(column(inlet=[[0, 1], [0.01, 0]]), cells=(200, 1))


@pytest.mark.parametrize(
    ("tracer", "cause"),
    [
        ({"until": None}, "tracer.until: this entry is required"),
        ({"until": -1}, "tracer.until: must be positive"),
        ({"porosity": 25}, "tracer.porosity: must be above 0 and at most 1"),
        ({"initial": "x - 1"}, "tracer.initial: cannot be negative"),
        ({"sorbed": "C * (0.5 - C)"}, "tracer.sorbed: must be finite and never decrease"),
        ({"sorbed": "C", "bulk_density": None}, "tracer.bulk_density"),
        ({"inlet": [[1, 1]]}, "must start at 0"),
        ({"inlet": [1, 2, 3]}, "pairs"),
        ({"inlet": -1}, "cannot be negative"),
        ({"from": "xmax"}, "no water flows in"),
        ({"from": "well1"}, "tracer.from: unknown boundary or well"),
        ({"dispersivity": 1}, "unknown key 'dispersivity'"),
    ],
)
def test_bad_tracers_are_refused(tracer, cause):
    with pytest.raises(permea.InputError, match=cause):
        permea.solve(column(**tracer), cells=4)

"""Bounds, conservation, and what happens when a network cannot be vouched for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf

import permea
from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.bounds import pressure_limits
from permea.pinn.gaussian.units import Operator, Units
from permea.pinn.network import Trained
from permea.pinn.referee import Referee

BASE = {
    "domain": {"box": [[0, 1], [0, 1]]},
    "permeability": {"principal": [1, 1e-2], "angle": 0.6},
    "boundary": [{"on": "all", "pressure": 0}],
}
INF = np.inf


def bump(width, x=0.413, y=0.571):
    """A source whose total is 1."""
    return f"exp(-((x-{x})^2 + (y-{y})^2) / (2*{width}^2)) / (2*pi*{width}^2)"


def solve(rate, entries=(), **options):
    return permea.solve({**BASE, "source": {"rate": rate}, **dict(entries)}, cells=64, **options)


@pytest.mark.parametrize(
    ("rate", "boundary", "limits"),
    [
        (0, [{"on": "all", "pressure": "x - x^2 + 3"}], (3, 3.25)),
        (bump(0.1), [{"on": "all", "pressure": "sin(pi*x)"}], (0, INF)),
        ("-x", [{"on": "xmin", "pressure": 2}], (-INF, 2)),
        (f"1 - {bump(1e-5)}", [{"on": "all", "pressure": 0}], (-INF, INF)),
        (1, [{"on": "xmin", "pressure": 0}, {"on": "xmax", "outflow": "y - 0.999"}], (-INF, INF)),
        (0, [{"on": "xmin", "pressure": 5}, {"on": "xmax", "outflow": "-y"}], (5, INF)),
        (0, [{"on": "all", "pressure": 0}, {"on": "ymin", "pressure": "-exp(-((x-0.37)/1e-5)^2)"}], (-1, 0)),
        (0, [], (-INF, INF)),
        (lambda x, y: 1.0, [{"on": "all", "pressure": 0}], (-INF, INF)),
    ],
)
def test_bounds_are_those_of_the_maximum_principle(rate, boundary, limits):
    problem = read_problem(read_document({**BASE, "source": {"rate": rate}, "boundary": boundary}))
    assert pressure_limits(problem) == pytest.approx(limits, abs=1e-6)


def test_a_source_keeps_the_pressure_positive_and_a_sink_is_not_clipped():
    source, sink = solve(bump(0.04), tol=1e-2), solve(f"-{bump(0.04)} + 1e-3", tol=1e-2)
    assert source.raw_min < source.min == 0
    assert source.pressure_at(np.random.default_rng(0).random((20_000, 2))).min() >= 0
    assert sink.min == sink.raw_min == pytest.approx(-source.max, rel=0.03)


@pytest.mark.parametrize("width", [1e-3, 1e-6])
def test_a_needle_of_a_source_is_found(width):
    solution = solve(bump(width), tol=1e-2)
    assert sum(solution.boundary_outflow.values()) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("kind", ["formula", "function"])
def test_a_source_too_narrow_to_find_is_never_a_converged_zero(kind):
    import jax.numpy as jnp

    def function(x, y):
        return 1e20 * jnp.exp(-((x - 0.413) ** 2 + (y - 0.571) ** 2) / 1e-20)

    with pytest.raises(permea.NotConverged, match="too narrow"):
        solve(bump(1e-14) if kind == "formula" else function)


def test_a_missed_tolerance_carries_the_result():
    with pytest.raises(permea.NotConverged, match="above the tolerance") as caught:
        solve(0, {"boundary": [{"on": "all", "pressure": "x + y"}]}, tol=1e-18)
    assert not caught.value.result.converged
    assert caught.value.result.error_estimate < 1e-9


def test_the_time_limit_ends_training():
    with pytest.raises(permea.NotConverged, match="time limit") as caught:
        solve(bump(0.02), time_limit=1e-3)
    assert caught.value.result.error_estimate > 1e-2


def test_fluxes_that_cannot_balance_are_refused():
    with pytest.raises(permea.InputError, match="cannot balance"):
        solve(1, {"boundary": [{"on": "xmax", "outflow": 0.9}]})


def test_a_seed_repeats_the_run():
    first, again, other = (solve(bump(0.1), tol=1e-3, seed=seed).pressure for seed in (4, 4, 5))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_finer_tolerance_never_gives_a_worse_answer():
    region = {"region": [{"box": [[0.3, 0.7], [0, 0.5]], "permeability": {"scalar": 1e-3}}]}
    *coarser, finest = (solve(1, region, tol=tol).pressure for tol in (3e-2, 1e-3, 1e-4, 2e-5))
    errors = [np.linalg.norm(pressure - finest) for pressure in coarser]
    assert errors == sorted(errors, reverse=True)


@pytest.fixture(scope="module")
def two_rocks():
    region = {"polygon": [[0.2, 0], [1, 0], [1, 0.8]], "permeability": {"principal": [50, 1], "angle": 2}}
    return solve(bump(0.05), {"region": [region]})


@settings(max_examples=8)
@given(st.floats(0, 0.45), st.floats(0.5, 1), st.floats(0, 0.55), st.floats(0.6, 1))
def test_any_control_volume_balances(two_rocks, left, right, bottom, top):
    shares = (np.arange(50_000) + 0.5) / 50_000
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
    outflow = 0.0
    for start, edge in zip(corners, np.roll(corners, -1, axis=0) - corners, strict=True):
        flux = two_rocks.sample(start + shares[:, None] * edge)[["flux_x", "flux_y"]].mean()
        outflow += flux @ [edge[1], -edge[0]]
    spans = np.diff(erf((corners[[0, 2]] - [0.413, 0.571]) / (0.05 * np.sqrt(2))), axis=0) / 2
    assert outflow == pytest.approx(spans.prod(), abs=1e-5)  # the midpoint rule's own error, at the interface


@pytest.mark.parametrize("dimension", [2, 3])
def test_the_units_derivatives_match_differences(dimension):
    random = np.random.default_rng(dimension)
    units = Units(
        random.normal(size=(3, dimension)) / 3, np.eye(dimension) + random.random((3, dimension, dimension))
    )
    points, slope = random.normal(size=(2, 5, dimension)) / 3
    halves = random.normal(size=(5, dimension, dimension))
    operator, step = Operator(points, random.normal(size=5), slope, halves + halves.mT), 1e-4
    steps = step * np.eye(dimension)
    expected = operator.value * units.values(points)
    for i, a in enumerate(steps):
        expected += slope[:, i] * (units.values(points + a) - units.values(points - a)) / (2 * step)
        for j, b in enumerate(steps):
            mixed = sum(s * t * units.values(points + s * a + t * b) for s in (1, -1) for t in (1, -1))
            expected += operator.curvature[:, i, j] * mixed / (2 * step) ** 2
    np.testing.assert_allclose(units.applied(operator), expected, atol=1e-5)

    found = np.empty((units.freedoms, 3, 5))
    units.sensitivities(operator, np.ones(3), found)
    for derivative, move in zip(found, step * np.eye(units.freedoms)[:, :, None] * np.ones(3), strict=True):
        change = units.moved(move).applied(operator) - units.moved(-move).applied(operator)
        np.testing.assert_allclose(derivative, change / (2 * step), atol=1e-5)


ACROSS = {"boundary": [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}]}


def test_a_thin_curved_wall_counts_in_the_error():
    wall = {"scalar": "where(abs(x - 0.5 - 0.1*sin(6*y)) < 2e-4, 1e-5, 1)"}
    referee = Referee(read_problem(read_document({**BASE, **ACROSS, "permeability": wall})))
    assert referee.own_error > 0.1


def test_a_spot_of_negative_permeability_is_refused():
    with pytest.raises(permea.InputError, match="must be positive"):
        solve(0, {**ACROSS, "permeability": {"scalar": "1 - 2*exp(-((x - 0.3137)^2 + (y - 0.4)^2) / 1e-7)"}})


def test_flow_rates_that_cannot_be_resolved_are_not_converged(monkeypatch):
    monkeypatch.setitem(permea.pinn.referee._MAX_ENTRIES, 2, 2e6)
    checkerboard = {"cells": np.array([[1e3, 1], [1, 1e3]])}
    with pytest.raises(permea.NotConverged, match="flow rates"):
        solve(0, {**ACROSS, "permeability": checkerboard}, method="pinn", tol=0.05)


def test_a_pressure_jump_and_a_stray_region_are_noted():
    boundary = [{"on": "all", "pressure": 0}, {"on": "ymax", "pressure": 1}]
    region = {"box": [[5, 6], [0, 1]], "permeability": {"scalar": 2}}
    solution = solve(0, {"permeability": {"scalar": 1}, "boundary": boundary, "region": [region]})
    assert solution.pressure_at([0.5, 0.5]) == pytest.approx(0.25, abs=1e-4)
    assert "infinite" in str(solution) and "region.0 has no effect" in str(solution)


def test_the_balance_is_judged_on_the_flux_that_is_returned(monkeypatch):
    """A smooth feature mesh is measured by a finer solve, whose flux is then dropped."""
    seen = []

    def units_that_give_up(referee, *_):
        seen.append(referee.bracket)
        vars(referee.bracket)["imbalance"] = 1e-3
        return Trained(None, np.zeros(0), finished=False)

    monkeypatch.setattr("permea.pinn.gaussian.training.train", units_that_give_up)
    with pytest.raises(permea.NotConverged, match=r"balances only to 1\.0e-03") as caught:
        solve(1)
    assert len(caught.value.result.field.flux.mesh) == len(seen[0].sampled.mesh)

import io

import numpy as np
import pandas as pd
import pytest
import skfem
from hypothesis import given
from hypothesis import strategies as st
from skfem.helpers import dot, grad
from typer.testing import CliRunner

import permea
from permea.cli import app
from permea.io.documents import read_document
from permea.io.problem_file import read_family
from permea.pinn.bounds import pressure_limits
from permea.pinn.family.bounds import pressure_bounds

SQUARE, HELD = {"box": [[0, 1], [0, 1]]}, [{"on": "all", "pressure": 0}]
POINTS = np.random.default_rng(0).random((500, 2))
X, Y = POINTS.T

# The pressure is `sin(a x) exp(a y / sqrt(k))`.
WAVES = """
[parameters]
a = [1, "pi"]
k = [1, 4]
[domain]
box = [[0, 1], [0, 1]]
[permeability]
principal = [1, "k"]
[[boundary]]
on = "all"
pressure = "sin(a*x) * exp(a*y/sqrt(k))"
[[boundary]]
on = "ymax"
outflow = "-a * sqrt(k) * sin(a*x) * exp(a/sqrt(k))"
"""


def problem(parameters, scalar=1, rate=1, **others):
    tables = {
        "domain": SQUARE,
        "permeability": {"scalar": scalar},
        "source": {"rate": rate},
        "boundary": HELD,
    }
    return {"parameters": parameters, **tables, **others}


def wave(a, k):
    return np.sin(a * X) * np.exp(a * Y / np.sqrt(k))


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact - exact.mean())


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waves")
    (folder / "waves.toml").write_text(WAVES)
    done = command("solve", folder / "waves.toml", "--out", folder / "out", "--tol", "1e-3")
    assert done.exit_code == 0, done.output
    return folder / "out"


@pytest.fixture(scope="module")
def waves(saved):
    return permea.load(saved)


@given(a=st.floats(1, np.pi), k=st.floats(1, 4))
def test_any_member_is_within_the_tolerance_and_the_estimate(waves, a, k):
    assert error(waves.pressure(POINTS, a=a, k=k), wave(a, k)) < min(1e-3, 3 * waves.error_estimate)


@pytest.mark.parametrize(("a", "k"), [(2.2, 1.7), (1, 4), (np.pi, 1)])
def test_fluxes_and_derivatives_match_the_exact_ones(waves, a, k):
    found, slopes = waves.sample(POINTS, a=a, k=k), waves.derivatives(POINTS, a=a, k=k)
    assert error(found["flux_x"], -a * np.cos(a * X) * np.exp(a * Y / np.sqrt(k))) < 1e-2
    assert error(found["flux_y"], -a * np.sqrt(k) * wave(a, k)) < 1e-2
    assert error(slopes["a"], wave(a + 1e-20j, k).imag * 1e20) < 1e-2
    assert error(slopes["k"], wave(a, k + 1e-20j).imag * 1e20) < 1e-2


def test_the_sample_command_takes_a_member_on_each_row(saved, waves, tmp_path):
    a, k = np.random.default_rng(1).uniform([1, 1], [3, 4], (len(X), 2)).T
    pd.DataFrame({"K": k, "x": X, "y": Y, "a": a}).to_csv(tmp_path / "points.csv", index=False)
    found = pd.read_csv(io.StringIO(command("sample", saved, tmp_path / "points.csv").stdout))
    assert list(found) == ["x", "y", "a", "k", "pressure", "flux_x", "flux_y"]
    assert error(found["pressure"], wave(a, k)) < 1e-3
    np.testing.assert_allclose(waves.pressure(POINTS, a=a, k=k), found["pressure"], atol=1e-12)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x,y,a,k\n0.5,0.5,2,2\n0.5,0.5,2,4.001\n", "line 3: k = 4.001 is outside [1, 4]"),
        ("x,y,a,k\n1.5,0.5,2,2\n", "line 2: (1.5, 0.5) is outside the domain"),
        ("x,y,a\n0.5,0.5,2\n", "has no 'k'"),
    ],
)
def test_the_sample_command_refuses_what_the_network_was_not_trained_on(saved, tmp_path, rows, message):
    (tmp_path / "points.csv").write_text(rows)
    done = command("sample", saved, tmp_path / "points.csv")
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"a": 0.5, "k": 2}, "a = 0.5 is outside"),
        ({"a": np.nan, "k": 2}, "a = nan is outside"),
        ({"a": 2, "kk": 2}, "did you mean 'k'"),
        ({"a": [1, 2], "k": 2}, "one for each of the 500 points"),
        ({"a": "two", "k": 2}, "expected a number"),
        ({"a": 2}, r"rows of finite numbers \(x, y, k\)"),
    ],
)
def test_bad_keywords_are_refused(waves, values, message):
    with pytest.raises(permea.InputError, match=message):
        waves.derivatives(POINTS, **values)


def test_rotating_anisotropy_matches_scikit_fem_and_stays_positive():
    law = {"principal": [1, "1/ratio"], "angle": "angle"}
    family = permea.solve(problem({"angle": [0, "pi/2"], "ratio": [1, 30]}, permeability=law), tol=5e-3)
    basis = skfem.Basis(skfem.MeshQuad().refined(5), skfem.ElementQuad2())
    load = skfem.LinearForm(lambda v, _: v).assemble(basis)

    @skfem.BilinearForm
    def energy(u, v, w):
        u_along, v_along = (np.cos(w.angle) * f.grad[0] + np.sin(w.angle) * f.grad[1] for f in (u, v))
        return dot(grad(u), grad(v)) / w.ratio + (1 - 1 / w.ratio) * u_along * v_along

    for member in ({"angle": 0.31, "ratio": 27.0}, {"angle": 1.1, "ratio": 4.4}):
        exact = skfem.solve(*skfem.condense(energy.assemble(basis, **member), load, D=basis.get_dofs()))
        found = family.pressure(basis.doflocs.T, **member)
        assert error(found, exact) < 5e-3
        assert found.min() >= 0


def test_layers_in_si_units_match_the_series_formula():
    family = permea.solve(
        {
            "parameters": {"k": [1e-15, 1e-12], "inlet": [2e7, 3e7], "outlet": 1e7},
            "domain": {"box": [[0, 1000], [0, 400]]},
            "permeability": {"scalar": 1e-13},
            "region": [{"box": [[600, 1000], [0, 400]], "permeability": {"scalar": "k"}}],
            "boundary": [{"on": "xmin", "pressure": "inlet"}, {"on": "xmax", "pressure": "outlet"}],
        }
    )
    k, x = 7e-15, 1000 * X
    flux = 1.5e7 / (600 / 1e-13 + 400 / k)
    found = family.sample(POINTS * [1000, 400], k=k, inlet=2.5e7)
    assert error(found["pressure"], 2.5e7 - flux * (x.clip(0, 600) / 1e-13 + (x - 600).clip(0) / k)) < 1e-8
    np.testing.assert_allclose(found["flux_x"], flux, rtol=1e-6)


def test_a_sealed_family_has_zero_mean_and_keeps_its_negative_pressures():
    family = permea.solve(problem({"s": [-1, 1]}, rate="cos(pi*x) + s*cos(pi*y)", boundary=[]))
    assert (
        error(family.pressure(POINTS, s=0.3), (np.cos(np.pi * X) + 0.3 * np.cos(np.pi * Y)) / np.pi**2) < 2e-3
    )


def test_three_dimensions_with_cell_data_survive_saving(tmp_path):
    np.save(tmp_path / "k.npy", np.full((2, 1, 1), 2.0))
    tables = {"domain": {"box": [[0, 1]] * 3}, "permeability": {"cells": str(tmp_path / "k.npy")}}
    ends = [{"on": ["zmin", "zmax"], "pressure": 0}]
    permea.solve(problem({"q": [-1, 2]}, rate="q", boundary=ends, **tables)).save(tmp_path / "out")
    (tmp_path / "k.npy").unlink()
    found = permea.load(tmp_path / "out").sample(np.column_stack([X, X, Y]), q=-0.5)
    np.testing.assert_allclose(found["pressure"], -0.5 * Y * (1 - Y) / 4, atol=1e-8)
    np.testing.assert_allclose(found["flux_z"], -0.5 * (Y - 0.5), atol=1e-8)


def test_a_narrow_band_of_a_range_is_not_overlooked():
    rate = "1 + 60 * x * exp(-((a - 0.4321) / 0.0005)^2)"
    family = permea.solve(
        problem({"a": [0, 1]}, rate=rate, boundary=[{"on": ["xmin", "xmax"], "pressure": 0}])
    )
    assert error(family.pressure(POINTS, a=0.4321), X * (1 - X) / 2 + 10 * (X - X**3)) < 2e-3


@given(st.floats(-1, 1), st.floats(-1, 1), st.floats(-1, 1))
def test_bounds_are_never_tighter_than_those_of_the_member_alone(q, p, f):
    sides = [{"on": "all", "pressure": "p * x * (1 - x)"}, {"on": "xmax", "outflow": "f * y"}]
    family = read_family(
        read_document(problem({name: [-1, 1] for name in "qpf"}, rate="q*x", boundary=sides))
    )
    low, high = pressure_bounds(family, np.array([[q, p, f]]))[0]
    least, greatest = pressure_limits(family.member(np.array([q, p, f])))
    assert low <= least + 1e-12 and high >= greatest - 1e-12


def test_a_time_limit_gives_status_3_and_a_result_that_says_so(tmp_path):
    (tmp_path / "waves.toml").write_text(WAVES)
    done = command("solve", tmp_path / "waves.toml", "--out", tmp_path / "out", "--time-limit", "1e-3")
    assert done.exit_code == 3
    assert "time limit" in done.stderr
    assert not permea.load(tmp_path / "out").converged


def test_single_values_make_one_problem_of_a_family(tmp_path):
    (tmp_path / "waves.toml").write_text(WAVES)
    solution = permea.solve(
        tmp_path / "waves.toml", method="fv", cells=32, overrides={"parameters": {"a": 2, "k": 3}}
    )
    x, y = solution.grid.cell_centres.T
    assert error(solution.pressure, np.sin(2 * x) * np.exp(2 * y / np.sqrt(3))) < 2e-3


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (problem({"k": [2, 1]}, "k"), "parameters.k: low"),
        (problem({"k": [1, 2, 3]}, "k"), "got 3 values"),
        (problem({"k": [1, np.inf]}, "k"), "parameters.k.1"),
        (problem({"x": [1, 2]}, "x"), "a meaning of its own"),
        (problem({"k": [1, 2]}), "no formula reads"),
        (problem({"k": [-1, 2]}, "k"), "must be positive.*for k = -"),
        (problem({"k": [1, 2]}, "k", lambda x, y: x), "takes no function"),
        (problem({"k": [1, 2]}, domain={"box": [[0, "k"], [0, 1]]}), "share their shapes"),
        (problem({"a": [0.2, 0.8]}, "where(x < a, 1, 10)"), "moves a jump"),
        (problem({"k": [1, 2]}, "k", well=[{"at": [0.5, 0.5], "rate": 1}]), "no wells"),
        (problem({"k": [1, 2]}, "k", tracer={}), "tracer: a family does not take"),
        (problem({"k": [1, 2]}, "k", boundary=[]), "cannot balance"),
    ],
)
def test_bad_families_are_refused(entries, message):
    with pytest.raises(permea.InputError, match=message):
        permea.solve(entries)

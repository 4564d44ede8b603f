"""`permea solve` and `permea sample`, as a user meets them."""

import io
import json
import subprocess
import sys

import meshio
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import permea
from permea.cli import app

PROBLEM = """
[domain]
box = [[0, 2], [0, 1]]
[permeability]
principal = [2, 0.5]
[source]
rate = 4
[[boundary]]
on = ["xmin", "xmax"]
pressure = 0
"""
POINTS = np.array([[0.31, 0.2], [1.01, 0.9], [2.0, 1.0]])


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "problem.toml").write_text(PROBLEM)
    pd.DataFrame(POINTS, columns=["x", "y"]).to_csv("points.csv", index=False)


def run(command, status=0):
    outcome = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def table(text):
    return pd.DataFrame(np.genfromtxt(io.StringIO(text), delimiter=",", names=True))


@pytest.mark.parametrize(("method", "error"), [("auto", 2e-4), ("fv", 7e-2)])
def test_a_solve_is_saved_and_sampled(tmp_path, method, error):
    assert "Solved by" in run(f"solve problem.toml --out result --cells 64x4 --method {method}").stdout
    summary = json.loads((tmp_path / "result/summary.json").read_text())
    pressure = meshio.read("result/fields.vtu").cell_data["pressure"][0]
    assert (summary["min"], summary["max"]) == (pressure.min(), pressure.max())
    assert summary["boundary_outflow"] == pytest.approx(
        {"xmin": 4, "xmax": 4, "ymin": 0, "ymax": 0}, abs=1e-8
    )
    sampled, x = table(run("sample result points.csv").stdout), POINTS[:, 0]
    assert list(sampled) == ["x", "y", "pressure", "flux_x", "flux_y"]
    np.testing.assert_allclose(sampled[["pressure", "flux_x"]].T, [x * (2 - x), 4 * (x - 1)], atol=error)


@pytest.mark.parametrize("method", ["pinn", "mfd"])
def test_a_new_process_samples_identical_values(method):
    import jax.numpy as jnp

    solution = permea.solve(
        "problem.toml", method=method, cells=8, overrides={"source.rate": lambda x, y: jnp.exp(x)}
    )
    solution.save("result")
    command = [sys.executable, "-m", "permea", "sample", "result", "points.csv"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    pd.testing.assert_frame_equal(table(printed), solution.sample(POINTS), check_exact=True)
    assert permea.load("result").summary == solution.summary


def test_a_missed_tolerance_exits_3_and_is_still_written():
    assert "above the tolerance" in run("solve problem.toml --out result --tol 1e-19 --cells 8", 3).stderr
    assert not permea.load("result").converged


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--method pin", "did you mean 'pinn'"),
        ("--compare nothing", "unknown method"),
        ("--cells 8x8x8", "2 axes"),
        ("--cells many", "such as 256x256"),
        ("--cells 100000x100000", "past the limit"),
        ("--tol 0", "positive"),
        ("--tol nan", "positive"),
        ("--time-limit -1", "positive"),
        ("--set permeability.principal.1=x-1", "positive definite"),
        ("--set source.rate=log(x-1)", "not finite"),
        ("--set permeability.angle=1 --method tpfa --cells 4", "K-orthogonal"),
        ("--set well.0.at=[1,0.5] --set well.0.rate=1 --method pinn", "no wells"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, options, cause):
    assert cause in run(f"solve problem.toml --out result {options}", 2).stderr
    assert not (tmp_path / "result").exists()


@pytest.mark.parametrize(("text", "cause"), [("x,y\n1,0.5\n3,0.5\n", "outside"), ("x,z\n1,1\n", "no 'y'")])
def test_bad_points_exit_2(tmp_path, text, cause):
    run("solve problem.toml --out result --method fv --cells 4")
    (tmp_path / "bad.csv").write_text(text)
    assert cause in run("sample result bad.csv", 2).stderr


def test_a_comparison_measures_the_grids_error(tmp_path):
    run("solve problem.toml --out result --compare fv --cells 16")
    # Two-point fluxes raise this parabola by h^2 / 4 everywhere; its spread is sqrt(4 / 45).
    assert permea.load("result").comparison["difference"] == pytest.approx(
        1 / 256 / np.sqrt(4 / 45), rel=0.05
    )
    assert "Comparison with fv" in (tmp_path / "result/report.html").read_text()
    finer = permea.solve("problem.toml", method="fv", cells=16, compare="finer").comparison
    assert finer["cells"] == [32, 32]
    assert finer["difference"] == pytest.approx(1 / 256 / np.sqrt(4 / 45), rel=0.05)


@pytest.mark.parametrize("name", ["rotated", "lens", "patchwork"])
def test_the_examples_agree_between_methods(name):
    solution = permea.solve(permea.example(name), method="pinn", compare="fv", cells=96)
    assert solution.comparison["difference"] < 0.05
    assert solution.plot().axes


def test_help_imports_nothing_heavy():
    code = "import sys, permea.cli; assert not {'numpy', 'jax', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

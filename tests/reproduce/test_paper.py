import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from permea.cli import app
from permea.errors import InputError
from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.recipes import training
from permea.pinn.recipes.presets import LBFGS, RECIPES, Adam
from permea.progress import silent
from permea.reproduce.paper import runs, tables
from permea.reproduce.paper.cases import CASES
from permea.reproduce.paper.reproduction import reproduce

SMALL = replace(
    RECIPES["pinn-mono"], hidden=(8,), interior_points=200, boundary_points=60, stages=(Adam(900), LBFGS(300))
)


@pytest.fixture(scope="module")
def table_5(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper") / "out"
    return out, reproduce(out, cases=["3a"], methods=["tpfa"])


@pytest.mark.parametrize("name", CASES)
def test_the_cases_are_the_reference_problems(shared, name):
    given, ours = read_problem(read_document(shared / "cases" / f"paper_{name}.toml")), CASES[name].problem
    points = runs.centres(20)
    assert ours.tensor_at(points) == pytest.approx(given.tensor_at(points))
    assert ours.source(points) == pytest.approx(given.source(points))


def test_tpfa_gives_the_published_row_to_every_digit(table_5):
    out, text = table_5
    row = json.loads((out / "summary.json").read_text())["tables"]["3a"]["tpfa"]
    assert (f"{row['min']:.4e}", f"{row['max']:.4e}") == ("5.4846e-05", "4.7339e+01")
    assert row["error"] == pytest.approx(1.6e-2, rel=0.05)
    assert "47.339 / 47.339" in text and "47.339 / 47.339" in (out / "report.html").read_text()
    assert {"setting.png", "3a.png", "tables.md"} <= {path.name for path in out.iterdir()}


def test_the_converged_solution_agrees_with_splines(table_5, shared):
    with (
        np.load(table_5[0] / "pressures.npz") as ours,
        np.load(shared / "reference/paper_cases.npz") as theirs,
    ):
        assert np.linalg.norm(ours["3a-converged"] - theirs["3a"]) < 1e-4 * np.linalg.norm(theirs["3a"])


def test_an_interrupted_reproduction_resumes_and_says_that_it_is_short(table_5, tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES, "pinn-mono", SMALL)
    monkeypatch.setattr(training, "SAVE_EVERY", -1)
    shutil.copytree(f"{table_5[0]}.runs", tmp_path / "out.runs")
    chosen, stages = {"short": True, "cases": ["3a"], "methods": ["pinn-mono"]}, []

    def interrupt(stage, fraction):
        if "step 6 " in stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reproduce(tmp_path / "out", progress=interrupt, **chosen)
    assert not (tmp_path / "out").exists()
    text = reproduce(tmp_path / "out", progress=lambda stage, _: stages.append(stage), **chosen)
    assert "Adam: step 6 " in next(stage for stage in stages if "step" in stage)
    assert text.startswith("SHORTENED") and "12 of 1200 steps" in text and "2 of 3 runs were read" in text
    assert "findings" not in text

    whole = runs.run(CASES["3a"], "pinn-mono", tmp_path / "fresh", 0.01, 0, silent)
    with np.load(tmp_path / "out" / "pressures.npz") as resumed:
        assert (resumed["3a-pinn-mono"] == whole.pressure).all()
    longer = runs.run(CASES["3a"], "pinn-mono", tmp_path / "fresh", 0.02, 0, silent)
    assert not longer.reused and len(longer.losses) == 24


def test_the_residual_of_a_known_pressure():
    problem, points = CASES["2a"].problem, runs.centres(9)
    x, y = points.T
    divergence = (8 * 0.1 - 4) * x * y  # of K grad(xy), by hand
    residual = runs._residual(problem, lambda p: p[:, 0] * p[:, 1], points) + problem.source(points)
    assert residual == pytest.approx(-divergence, abs=1e-6)


def test_findings_follow_the_runs():
    def ran(least, peak):
        return runs.Run(np.array([least, peak]), np.zeros(2), "", True, None, None, False)

    every = {
        "1a": {"converged": ran(0, 10), "pinn-mse": ran(-0.1, 10), "pinn-mono": ran(-0.01, 10)},
        "2a": {"converged": ran(0, 10), "pinn-mse": ran(-0.1, 10), "pinn-mono": ran(-0.2, 10)},
    }
    assert ["The penalty lessens the undershoot", "1a", "2a"] in tables.findings(every, full_length=True).rows
    assert not tables.findings(every, full_length=False).rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("papers", "did you mean 'paper'"),
        ("paper --cases 1a,4", "unknown case '4'"),
        ("paper --methods mono", "did you mean 'pinn-mono'"),
        ("paper --cases ,", "expected a list"),
        ("paper --cases 2a --methods pinn-relu", "does not run pinn-relu on 2a"),
        ("notebook --cases 1a", "only to the paper"),
    ],
)
def test_bad_options_are_refused_before_any_work(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {})
    result = CliRunner().invoke(app, ["reproduce", *arguments.split()])
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a result"):
        reproduce(tmp_path)

"""Whole fits through the command line, and the folders they leave."""

import json
import os
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import sympy
from typer.testing import CliRunner

import permea
from permea.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


def assert_is_the_cube(folder):
    summary, s = summary_of(folder), np.linspace(0.2, 1, 101)
    assert summary["converged"] and summary["loss"] <= 1e-10
    symbol, entry = sympy.Symbol("S"), summary["closures"]["k_rel"]
    law = sympy.lambdify(symbol, sympy.sympify(entry["formula"], {"S": symbol}))
    np.testing.assert_allclose(law(s), ((s - 0.2) / 0.8) ** 3, atol=1e-6)
    assert entry["data_range"] == [0.32, 0.84] and "let" in entry["indistinguishable"]
    assert {x["status"] for x in summary["invariants"]} == {"proved"}
    assert {"mass balance", "C_up >= 0", "C_sorb <= Q_max"} <= {x["name"] for x in summary["checks"]}


def test_the_notebook_case(shared, tmp_path):
    assert run("fit", shared / "cases/notebook.toml", "--out", tmp_path / "out").exit_code == 0
    assert_is_the_cube(tmp_path / "out")


def test_the_bundled_example_saves_reloads_and_repeats(tmp_path):
    study, out = permea.example("saturation", tmp_path), tmp_path / "out"
    assert run("fit", study, "--out", out).exit_code == 0
    assert_is_the_cube(out)
    table = pd.read_csv(out / "closure_k_rel.csv", index_col="S")
    assert list(table) == ["value", "low", "high", "network"] and list(table.index[[0, -1]]) == [0.2, 1]
    width = table.high - table.low
    assert width[0.58] < 1e-4 and width[1.0] > 0.1  # measured there; far beyond the data
    loaded, again = permea.load(out), permea.fit(study)
    assert str(loaded) == str(again) and loaded.closures == again.closures
    pd.testing.assert_frame_equal(loaded.runs, again.runs)
    np.testing.assert_array_equal(loaded.laws["k_rel"].table["low"], again.laws["k_rel"].table["low"])


def test_a_refuted_invariant_exits_3_and_keeps_the_result(tmp_path):
    study, out = permea.example("growth", tmp_path), tmp_path / "out"
    outcome = run("fit", study, "--out", out, "--set", "kernel.total=[0, 100]")
    assert outcome.exit_code == 3 and "Not to be trusted" in outcome.stdout
    summary = summary_of(out)
    assert not summary["converged"] and "refuted" in {x["status"] for x in summary["invariants"]}
    assert summary["constants"]["decay"]["value"] == pytest.approx(0.05, rel=0.03)


def test_names_from_the_data_stay_text(tmp_path, transport, transport_runs):
    names = {0: "=1+1", 1: "<script>alert(1)</script>", 2: "$\\bad{$"}
    data = transport_runs().astype({"run": object}).replace({"run": names})
    data.loc[30, "C_up"] *= 10  # a slip, so that the report names its run
    permea.fit(transport, data=data).save(tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page
    assert pd.read_csv(tmp_path / "out/fitted.csv").run[0] == "'=1+1"
    assert permea.load(tmp_path / "out").runs.run[0] == "=1+1"


def test_a_repeated_command_reuses_its_compiled_code(tmp_path):
    command = [sys.executable, "-m", "permea", "fit", permea.example("saturation", tmp_path)]
    plain = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    environment = plain | {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    environment.setdefault("MPLCONFIGDIR", matplotlib.get_cachedir())
    logs = [
        subprocess.run(
            [*command, "--out", tmp_path / "out"], env=environment, capture_output=True, text=True, check=True
        ).stderr
        for _ in range(2)
    ]
    assert ["cache hit for 'jit_simulate'" in log for log in logs] == [False, True]

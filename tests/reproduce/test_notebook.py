"""The closure notebook's recipe gives its published figures, and permea finds the law that it missed."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from permea.cli import app
from permea.reproduce import notebook_recipe as recipe


def test_the_command_sets_both_recipes_beside_the_published_figures(tmp_path):
    result = CliRunner().invoke(app, ["reproduce", "notebook", "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    rows = {
        label: cells for label, *cells in json.loads((tmp_path / "out/summary.json").read_text())["table"]
    }
    assert float(rows["first loss"][1]) == pytest.approx(10.460019, abs=1e-5)
    assert float(rows["final loss"][1]) == pytest.approx(0.014038, abs=1e-5)
    assert float(rows["final loss"][2]) < 1e-10
    assert rows["formula"][1:] == ["0.825 Se^2.400", "1.000 Se^3.000"]
    assert "proved for every run" in result.stdout
    assert (tmp_path / "out/plots.png").read_bytes().startswith(b"\x89PNG")


def test_the_runs_are_the_notebooks(shared):
    expected = pd.read_csv(shared / "cases/notebook.csv")[["C_up", "C_down", "C_sorb"]].to_numpy()
    runs = recipe.runs_of(recipe.power_law(recipe.SATURATION))
    assert np.moveaxis(runs, 2, 0).reshape(-1, 3) == pytest.approx(expected, abs=1e-11)

"""The tutorials are shipped executed, still run, and bear out what their text says."""

import json
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "docs/tutorials"


def code_cells(name):
    cells = json.loads((FOLDER / f"{name}.ipynb").read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def run(name):
    scope = {}
    for cell in code_cells(name):
        exec(compile("".join(cell["source"]), f"{name}.ipynb, {cell['id']}", "exec"), scope)
    return scope


@pytest.mark.parametrize("name", ["solve", "fit"])
def test_a_tutorial_is_saved_as_run_from_top_to_bottom(name):
    cells = code_cells(name)
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output["output_type"] == "error" or output.get("name") == "stderr" for output in outputs)


def test_solve(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    found = run("solve")
    assert sum(found["network"].boundary_outflow.values()) == pytest.approx(np.pi)
    assert -np.diff(np.log2(list(found["differences"].values()))) == pytest.approx([2, 2], abs=0.25)
    assert 1 / 3 < found["known"].error_estimate / found["true_error"] < 5
    assert "K-orthogonal" in capsys.readouterr().out


def test_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = run("fit")
    before, after = (found["grades"][column] for column in found["grades"])
    assert "through = [[0, 0]] and max_slope = 5 " in str(found["refuted"])
    assert after["largest error"] < 0.02
    assert after["mean band"] < before["mean band"]
    assert found["second"].constants["Y"]["value"] == pytest.approx(0.4, abs=0.01)

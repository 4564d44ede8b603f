import errno
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import permea
from permea.cli import app
from permea.errors import InputError
from permea.io.checkpoint import CheckpointFile
from permea.pinn.recipes.presets import LBFGS, RECIPES, Adam, Recipe

STATE = {"weights": np.linspace(0, 1, 7), "state.3": np.eye(2, dtype=np.float32), "identity": np.array("abc")}
PROBLEM = """
domain.box = [[0, 1], [0, 1]]
permeability.scalar = 1
source.rate = 20
boundary = [{ on = "all", pressure = 0 }]
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    file = CheckpointFile(tmp_path_factory.mktemp("checkpoint") / "new" / "state")
    assert file.load() is None
    file.save(STATE)
    return file


def same(state):
    return state.keys() == STATE.keys() and all(
        np.array_equal(state[name], array) and state[name].dtype == array.dtype
        for name, array in STATE.items()
    )


def test_a_state_comes_back_as_it_was(saved):
    assert same(saved.load())


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_fault_while_saving_leaves_the_earlier_state(saved, monkeypatch, fault, raised):
    def fail(descriptor):
        raise fault

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(raised):
        saved.save({"weights": np.zeros(3)})
    assert same(saved.load())
    assert list(saved.path.parent.iterdir()) == [saved.path]


@given(st.data())
def test_a_cut_or_altered_file_is_refused_or_still_right(saved, data):
    whole = saved.path.read_bytes()
    place = data.draw(st.integers(0, len(whole) - 1))
    tail = data.draw(st.sampled_from([b"", bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]]))
    damaged = CheckpointFile(saved.path.parent.with_name("damaged"))
    damaged.path.write_bytes(whole[:place] + tail)
    try:
        assert same(damaged.load())
    except InputError as error:
        assert str(damaged.path) in str(error)


@pytest.mark.parametrize("arrays", [STATE, {"permea checkpoint": True, "weights": np.array([{}])}])
def test_other_arrays_and_pickles_are_refused(tmp_path, arrays):
    np.savez(tmp_path / "other.npz", **arrays)
    with pytest.raises(InputError, match="not a checkpoint"):
        CheckpointFile(tmp_path / "other.npz").load()


def test_the_same_command_goes_on_after_its_time_limit(tmp_path, monkeypatch):
    small = Recipe("pinn-mse", (8,), stages=(Adam(6), LBFGS(6)), interior_points=200, boundary_points=60)
    monkeypatch.setitem(RECIPES, "pinn-mse", small)
    monkeypatch.setattr("os.environ", {})
    (problem := tmp_path / "problem.toml").write_text(PROBLEM)
    command = ["solve", str(problem), "--out", str(tmp_path / "out"), "--method", "pinn-mse", "--cells", "8"]

    assert CliRunner().invoke(app, [*command, "--time-limit", "1e-6"]).exit_code == 3
    assert (tmp_path / "out.pinn-mse.checkpoint").exists()
    assert CliRunner().invoke(app, command).exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "problem.toml"]
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert "Resumed from a checkpoint, after 1 steps." in summary["notes"]
    assert summary["max"] == permea.solve(problem, method=small, cells=8).max

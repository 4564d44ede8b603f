import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import permea
from permea.cli import app
from permea.fv import solve
from permea.fv.mfd import mfd

GRID = "RUNSPEC\nDIMENS\n2 1 2 /\nGRID\nDX\n4*10 /\nDY\n4*5 /\nDZ\n2*1 2*3 /\nTOPS\n2*900 /\n"
DECK = GRID + "PERMX\n2*100 2*4 /\n"


def diagonal(source, **options):
    return np.diag(permea.upscale(source, **options).tensor)


@settings(max_examples=15)
@given(st.lists(st.floats(-4, 4), min_size=2, max_size=6), st.integers(0, 2))
def test_layers_give_the_harmonic_mean_across_and_the_arithmetic_along(exponents, axis):
    layers = 10 ** np.array(exponents)
    cells = np.moveaxis(layers[:, None, None] * np.ones((3, 2)), 0, axis)
    expected = np.where(np.arange(3) == axis, 1 / np.mean(1 / layers), np.mean(layers))
    assert diagonal(cells) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("kind", ["kershaw", "triangle", "hexahedron"])
def test_uniform_rock_on_a_distorted_mesh_keeps_its_permeability(domain, kind):
    principal = [5, 2, 0.1][: 3 if kind == "hexahedron" else 2]
    problem = {"domain": domain(kind, 4), "permeability": {"tensor": np.diag(principal).tolist()}}
    assert diagonal(problem) == pytest.approx(principal, rel=1e-9)


def test_a_chequerboard_tends_to_the_geometric_mean():
    board = np.kron([[1.0, 4], [4, 1]], np.ones((64, 64)))
    assert diagonal(board) == pytest.approx([2, 2], rel=2e-3)


def test_a_sealed_direction_is_zero_and_said_so(tmp_path):
    (tmp_path / "wall.DATA").write_text(GRID + "PERMX\n0 6 0 6 /\n")
    upscaled = permea.upscale(tmp_path / "wall.DATA")
    assert np.diag(upscaled.tensor) == pytest.approx([0, 3, 3])
    assert "No path joins xmin to xmax." in upscaled.notes


def test_the_command_prints_a_decks_tensor(tmp_path):
    (tmp_path / "layers.DATA").write_text(DECK)
    command = ["upscale", str(tmp_path / "layers.DATA")]
    printed = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert printed["tensor"] == pytest.approx(np.diag([28, 28, 4 / (1 / 100 + 3 / 4)]))
    assert printed["unit"] == "mD"
    assert "not its wells" in " ".join(printed["notes"])
    assert "in mD, by TPFA on 4 cells" in CliRunner().invoke(app, command).stdout


@pytest.mark.parametrize(
    ("deck", "options", "cause"),
    [(GRID, [], "gives no permeability"), (DECK, ["--method", "mpf"], "mpfa")],
)
def test_bad_input_exits_with_its_cause(tmp_path, deck, options, cause):
    (tmp_path / "bad.DATA").write_text(deck)
    result = CliRunner().invoke(app, ["upscale", str(tmp_path / "bad.DATA"), *options])
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize("deck", ["SPE10_MODEL1.DATA", "SPE10_MODEL1_CP.DATA"])
def test_spe10_model_1(shared, deck):
    assert diagonal(shared / "data" / "spe10_model1" / deck)[::2] == pytest.approx([119.646, 2.850], abs=5e-4)


def test_a_layer_of_spe10_model_2(shared):
    assert diagonal(shared / "cases" / "spe10_layer.toml") == pytest.approx([79.9991, 96.8244], abs=5e-5)


@pytest.mark.parametrize(
    ("name", "published"),
    [("EightCells", [8.96511, 8.80634, 6.52958]), ("27cellsAniso", [8831.12, 10009, 14.9685])],
)
def test_opms_tensors_differ_from_ours_only_by_its_mimetic_stabilisation(
    shared, monkeypatch, name, published
):
    def like_opm(problem, halves):
        traces, grid = np.einsum("cii->c", problem.tensors), problem.grid
        stiffness = (2 * traces / grid.cell_volumes)[halves.cells] * grid.face_areas[halves.faces] ** 2
        return mfd(problem, halves, stiffness / halves.transmissibilities)

    upscaled = partial(diagonal, shared / "data" / "upscaling" / f"{name}.grdecl")
    assert (upscaled() < published).all()
    monkeypatch.setitem(solve._LINEAR_SCHEMES, "mfd", like_opm)
    assert upscaled(method="mfd") == pytest.approx(published, rel=1e-5)

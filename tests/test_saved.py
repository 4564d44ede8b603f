"""Result folders that released versions wrote must open whole. Never regenerate them; add new ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import permea

SAVED = Path(__file__).parent / "saved" / "format-1"
POINTS = [[0.125, 0.375], [0.625, 0.625]]
SINES = np.sin(np.pi * np.array(POINTS)).prod(axis=1)


@pytest.mark.parametrize(
    ("name", "pressures"),
    [("gaussian", SINES), ("features", [0.8125, 0.1875]), ("volumes", [0.8125, 0.1875])],
)
def test_a_saved_solve_opens(name, pressures):
    np.testing.assert_allclose(permea.load(SAVED / name).sample(POINTS)["pressure"], pressures, atol=2e-3)


def test_a_saved_fit_opens():
    result = permea.load(SAVED / "fit")
    assert result.laws["k_rel"](0.6) == pytest.approx(0.125, rel=1e-2)
    assert "k_rel" in permea.export(result, "c")


@pytest.mark.parametrize("name", ["gaussian", "fit"])
def test_a_saved_result_can_be_saved_again(name, tmp_path):
    permea.load(SAVED / name).save(tmp_path / "again")
    assert permea.load(tmp_path / "again").summary == permea.load(SAVED / name).summary


@pytest.mark.parametrize(
    "path", sorted([*SAVED.glob("gaussian/*.npz"), *SAVED.glob("fit/*.npz")]), ids=lambda path: path.name
)
def test_a_truncated_file_is_refused(path, tmp_path):
    folder = shutil.copytree(path.parent, tmp_path / "copy")
    (folder / path.name).write_bytes(path.read_bytes()[:-40])
    with pytest.raises(permea.InputError, match="damaged"):
        permea.load(folder)


def test_a_newer_format_is_refused(tmp_path):
    summary = shutil.copytree(SAVED / "volumes", tmp_path / "copy") / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 99}))
    with pytest.raises(permea.InputError, match="newer"):
        permea.load(summary.parent)

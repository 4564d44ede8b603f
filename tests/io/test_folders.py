import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import permea
from permea.cli import app
from permea.errors import InputError
from permea.io.folders import LAST_CONVERGED, read_summary, replacing, write_summary

PROBLEM = """domain.box = [[0, 1], [0, 1]]
permeability.scalar = 1
boundary = [{ on = "all", pressure = "x" }]
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out[1]"


def save(folder, text, converged=True, then=lambda: None):
    with replacing(folder) as stage:
        (stage / "data").write_text(text)
        then()
        write_summary(stage, {"format": 1, "versions": {"permea": "0"}, "converged": converged})


def contents(folder):
    return {str(path.relative_to(folder)): path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


def raiser(error):
    def fail(*arguments):
        raise error

    return fail


def test_a_result_replaces_its_own_files_and_keeps_the_users(out):
    with replacing(out) as stage:
        (stage / "stale").touch()
        write_summary(stage, {"versions": {"permea": "0"}})
    (out / "notes").mkdir()
    (out / "notes" / "a.txt").write_text("mine")
    out.chmod(0o750)
    mode = out.stat().st_mode
    save(out, "second")
    assert {path.name for path in out.iterdir()} == {"data", "notes", "summary.json"}
    assert (out / "notes" / "a.txt").read_text() == "mine"
    assert list(out.parent.iterdir()) == [out] and out.stat().st_mode == mode


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(
    ("error", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_save_changes_nothing(out, earlier, error, raised):
    if earlier:
        save(out, "first")
    before = contents(out.parent)
    with pytest.raises(raised):
        save(out, "second", then=raiser(error))
    assert contents(out.parent) == before


def test_an_interruption_between_the_renames_changes_nothing(out, monkeypatch):
    save(out, "first")
    before, rename = contents(out.parent), Path.rename
    interrupt = raiser(KeyboardInterrupt())
    monkeypatch.setattr(Path, "rename", lambda a, b: (interrupt if a.name == "new" else rename)(a, b))
    with pytest.raises(KeyboardInterrupt):
        save(out, "second")
    assert contents(out.parent) == before


KILLED = """
import os, pathlib, sys
from permea.io.folders import replacing
rename = pathlib.Path.rename
pathlib.Path.rename = lambda a, b: os._exit(9) if sys.argv[2] in (a.name, b.name) else rename(a, b)
with replacing(pathlib.Path(sys.argv[1])) as stage:
    (stage / "data").write_text("second")
"""


@pytest.mark.parametrize("before_renaming", ["old", "new"])
def test_a_killed_process_leaves_the_earlier_result(out, before_renaming):
    save(out, "first")
    assert subprocess.run([sys.executable, "-c", KILLED, out, before_renaming]).returncode == 9
    assert read_summary(out)["converged"] and (out / "data").read_text() == "first"


def test_a_result_that_fell_short_keeps_the_last_that_converged(out):
    save(out, "good")
    (out / "notes").touch()
    for text in ("short", "shorter"):
        save(out, text, converged=False)
        assert (out / "data").read_text() == text and (out / LAST_CONVERGED / "data").read_text() == "good"
        assert read_summary(out / LAST_CONVERGED)["converged"]
    save(out, "better")
    assert {path.name for path in out.iterdir()} == {"data", "notes", "summary.json"}


@pytest.mark.parametrize(
    "files", [{"thesis.tex": "mine"}, {"summary.json": '{"files": []}'}, {"summary.json": "["}]
)
def test_a_folder_that_is_not_ours_is_left_alone(out, files):
    out.mkdir()
    for name, text in files.items():
        (out / name).write_text(text)
    before = contents(out.parent)
    with pytest.raises(InputError, match="not a result"):
        save(out, "first")
    assert contents(out.parent) == before


def test_a_users_file_is_not_overwritten_by_a_new_kind_of_result(out):
    with replacing(out) as stage:
        write_summary(stage, {"versions": {"permea": "0"}})
    (out / "data").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        save(out, "first")
    assert (out / "data").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("file", "is a file"), ("file/below", "cannot create"), (".", "of its own"), ("..", "of its own")],
)
def test_bad_destinations_are_refused(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(InputError, match=cause):
        save(Path(name), "first")


def test_empty_nested_and_linked_folders_take_a_result(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("a/b")
    for name in ("empty", "a/b", "link"):
        save(tmp_path / name, name)
    assert (tmp_path / "link").is_symlink() and (tmp_path / "a/b/data").read_text() == "link"


def test_a_summary_is_strict_json(tmp_path):
    write_summary(tmp_path, {"a": [np.float32(0.5), np.nan], "b": np.array([np.inf, 1])})
    assert json.loads((tmp_path / "summary.json").read_text()) == {
        "a": [0.5, None],
        "b": [None, 1],
        "files": [],
    }


def solve(folder, *options):
    (folder / "p.toml").write_text(PROBLEM)
    command = [
        "solve",
        folder / "p.toml",
        "--out",
        folder / "out",
        "--method",
        "fv",
        "--cells",
        "4",
        *options,
    ]
    return CliRunner().invoke(app, list(map(str, command)))


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solved")
    assert solve(folder).exit_code == 0
    return folder / "out"


def test_bad_input_leaves_an_earlier_result_as_it_was(solved):
    before = contents(solved.parent)
    assert solve(solved.parent, "--set", "permeability.scalar=x - 0.5").exit_code == 2
    assert contents(solved.parent) == before


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("summary.json", None, "not a result folder"),
        ("summary.json", lambda data: data[:-20], "damaged"),
        ("summary.json", lambda data: b"[" * 10**5, "damaged"),
        ("summary.json", lambda data: data.replace(b'"format": 1', b'"format": 99'), "newer permea"),
        ("summary.json", lambda data: data.replace(b'"kind"', b'"sort"'), "damaged"),
        ("fields.vtu", None, "fields.vtu is missing"),
        ("grid.npz", lambda data: data[:100], "damaged"),
        ("cells.npz", lambda data: b"", "damaged"),
    ],
)
def test_a_damaged_or_newer_result_is_refused(solved, out, name, damage, cause):
    path = shutil.copytree(solved, out) / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=cause):
        permea.load(out)

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import meshio
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from typer.testing import CliRunner

import permea
from permea.api.sweep import run
from permea.api.sweep.gather import spread
from permea.api.sweep.task import resampled, run_member
from permea.cli import app
from permea.kernels.model import Observations

# The pressure is `head * (1 - x)`, and the outflow `head * k`.
SLAB = """
[parameters]
head = 1
k = 1
[domain]
box = [[0, 1], [0, 1]]
[permeability]
scalar = "k"
[[boundary]]
on = "xmin"
pressure = "head"
[[boundary]]
on = "xmax"
pressure = 0
"""
LINE = {
    "closure": {
        "f": {
            "of": "s",
            "domain": [0, 1],
            "formulas": {"line": {"formula": "a * s", "parameters": {"a": 1}}},
            "families": ["line"],
            "family": "line",
            "search": False,
        }
    }
}
OUTFLOW = "boundary_outflow.xmax"
FV = {"method": "fv", "cells": 4}


def layered(cells):
    return {
        "parameters": {"head": 1},
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"cells": cells},
        "boundary": [{"on": "xmin", "pressure": "head"}, {"on": "xmax", "pressure": 0}],
    }


def falling_short(*arguments, **options):
    with pytest.raises(permea.NotConverged) as caught:
        permea.sweep(*arguments, **options)
    return caught.value.result


def fatal_cells(folder, fatal_reads):
    """Cell data that kill the worker that reads them, at some of the reads. Each read leaves a file."""
    parent = os.getpid()

    class Cells:
        def __array__(self, dtype=None, copy=None):
            number = 0
            while os.getpid() != parent:
                number += 1
                try:
                    (folder / f"read{number}").touch(exist_ok=False)
                    break
                except FileExistsError:
                    pass
            if number in fatal_reads:
                os.kill(os.getpid(), signal.SIGKILL)
            return np.ones((4, 4))

    return Cells()


@pytest.fixture
def slab(tmp_path):
    (tmp_path / "slab.toml").write_text(SLAB)
    return tmp_path / "slab.toml"


@pytest.fixture
def ran(monkeypatch):
    """Runs the members in this process, which spares each test a worker's imports, and lists them."""
    names = []

    def in_this_process(job, members, workers):
        for key, member in members.items():
            names.append(member.name)
            yield key, run_member(job, member)

    monkeypatch.setattr(run, "on_processes", in_this_process)
    return names


def test_the_command_gives_a_table_and_maps_and_a_row_for_a_bad_member(slab, tmp_path):
    rows = "Member;Head;k\n=low;1,5;2\nbroken;1;-1\n<b>mid;2,5;3\nhigh;6;0,5\n"
    (tmp_path / "rows.csv").write_text(rows, encoding="utf-8-sig")
    out = tmp_path / "out"
    options = ["--table", tmp_path / "rows.csv", "--method", "fv", "--cells", "4", "--workers", "2"]
    done = CliRunner().invoke(app, list(map(str, ["sweep", slab, "--out", out, *options])))

    assert done.exit_code == 3
    assert "3 ok, 1 bad input" in done.stdout
    table = pd.read_csv(out / "table.csv")
    assert list(table["member"]) == ["'=low", "broken", "<b>mid", "high"]
    np.testing.assert_allclose(table[OUTFLOW], [3, np.nan, 7.5, 3])
    assert "permeability.scalar: must be positive" in table["cause"][1]
    assert "<b>mid" not in (out / "report.html").read_text(encoding="utf-8")

    loaded, heads = permea.load(out), [1.5, 2.5, 6]
    shape = 1 - loaded.grid.cell_centres[:, 0]
    expected = {"mean": np.mean(heads), "std": np.std(heads, ddof=1), "p90": np.percentile(heads, 90)}
    for name, factor in expected.items():
        np.testing.assert_allclose(loaded.maps[name], factor * shape)
    np.testing.assert_array_equal(meshio.read(out / "maps.vtu").cell_data["p50"][0], loaded.maps["p50"])
    assert loaded.table["member"][0] == "=low"
    assert loaded.statistics.loc[OUTFLOW, "mean"] == pytest.approx(4.5)


def test_a_table_may_hold_formulas_but_no_doubtful_number(ran, slab, tmp_path):
    (tmp_path / "rows.csv").write_text("head,k\nn/a,1\npi/2,2\n3,3\n")
    table = falling_short(slab, table=tmp_path / "rows.csv", **FV).table
    np.testing.assert_allclose(table[OUTFLOW], [np.nan, np.pi, 9])
    (tmp_path / "rows.csv").write_text("head;k\n1,5;0,25\n2.000;0,5\n")
    with pytest.raises(permea.InputError, match="line 3"):
        permea.sweep(slab, table=tmp_path / "rows.csv", **FV)


def test_a_folder_of_realisations_gives_their_harmonic_means(ran, tmp_path):
    layers = np.random.default_rng(0).lognormal(size=(3, 6))
    (tmp_path / "k").mkdir()
    for number, values in enumerate(layers):
        np.save(tmp_path / "k" / f"{number}.npy", np.tile(values[:, None], 2))
    (tmp_path / "k" / "3.npy").write_text("not an array")
    table = falling_short(layered("absent.npy"), files=tmp_path / "k").table
    np.testing.assert_allclose(table[OUTFLOW][:3], 1 / (1 / layers).mean(axis=1))
    assert table["status"][3] == "bad input" and "3.npy" in table["cause"][3]
    assert len(permea.sweep(layered("absent.npy"), files=str(tmp_path / "k" / "[01].npy")).table) == 2


def test_members_of_different_shapes_count_only_where_they_reach(ran, slab):
    result = permea.sweep(slab, table={"domain.box.0.1": [1, 0.5]}, **FV)
    np.testing.assert_allclose(result.table[OUTFLOW], [1, 2])
    np.testing.assert_array_equal(result.maps["members"], 1 + (result.grid.cell_centres[:, 0] < 0.5))


def test_an_interrupted_sweep_resumes_and_a_changed_one_runs_again(ran, slab, tmp_path):
    options = {"table": {"head": [1, 2, 3, 4]}, "out": tmp_path / "out", **FV}

    def interrupt(stage, fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        permea.sweep(slab, progress=interrupt, **options)
    assert not (tmp_path / "out").exists()
    result = permea.sweep(slab, **options)
    assert (ran, result.resumed) == (["1", "2", "3", "4"], 2)
    np.testing.assert_allclose(result.table[OUTFLOW], [1, 2, 3, 4])

    next((tmp_path / "out.members").iterdir()).write_bytes(b"PK damaged")
    assert permea.sweep(slab, **options).resumed == 3
    changed = permea.sweep(slab, overrides={"parameters.k": 2}, **options)
    assert changed.resumed == 0
    np.testing.assert_allclose(changed.table[OUTFLOW], [2, 4, 6, 8])


def test_a_member_runs_again_if_a_file_that_its_deck_includes_changes(ran, tmp_path):
    sizes = "".join(f"{keyword}\n2*1 /\n" for keyword in ("DX", "DY", "DZ", "TOPS"))
    (tmp_path / "a.DATA").write_text(f"RUNSPEC\nDIMENS\n2 1 1 /\nGRID\n{sizes}INCLUDE\n'k.inc' /\n")
    problem = {"domain": {"grid": "a.DATA"}, "boundary": layered(0)["boundary"], "parameters": {"head": 1}}
    for k in (10, 30):
        (tmp_path / "k.inc").write_text(f"PERMX\n2*{k} /\n")
        result = permea.sweep(problem, files=tmp_path / "a.DATA", out=tmp_path / "out")
        assert result.table[OUTFLOW][0] == pytest.approx(k / 2)


def test_a_process_that_dies_costs_only_the_member_that_kills_it_twice(tmp_path):
    problem = layered(fatal_cells(tmp_path, {2, 3}))
    table = falling_short(problem, table={"head": [1, 2, 3]}, workers=1).table
    assert list(table["status"]) == ["ok", "failed", "ok"]
    assert "died" in table["cause"][1]
    np.testing.assert_allclose(table[OUTFLOW], [1, np.nan, 3])


def test_a_sweep_in_which_nothing_converges_is_still_saved(ran, slab, tmp_path, monkeypatch):
    def exhausted(*arguments, **options):
        raise MemoryError("no room")

    monkeypatch.setattr("permea.api.solve.solve", exhausted)
    falling_short(slab, table={"head": [1, 2]}, out=tmp_path / "out", **FV)
    assert "MemoryError: no room" in str(permea.load(tmp_path / "out"))


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address and its two workers, all processes of this test on loopback."""
    distributed = pytest.importorskip("distributed")
    card = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def start(*arguments):
            loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen([sys.executable, "-m", "dask", *arguments, *loopback], cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", card)
        while not (card.exists() and card.read_text().rstrip().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(card.read_text())["address"]
        assert address.startswith("tcp://127.0.0.1:")
        own = ["--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
        workers = [start("worker", address, *own) for _ in range(2)]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
        yield address, workers


def test_a_cluster_that_loses_a_worker_loses_no_member_and_counts_none_twice(cluster, tmp_path):
    (address, workers), heads, fractions = cluster, np.arange(1, 13), []
    result = permea.sweep(
        layered(fatal_cells(tmp_path, {5})),
        table={"head": heads},
        scheduler=address,
        out=tmp_path / "out",
        progress=lambda stage, fraction: fractions.append(fraction) if " of 12" in stage else None,
    )
    assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    assert len(list(tmp_path.glob("read*"))) > len(heads)
    np.testing.assert_allclose(fractions, np.arange(13) / 12)
    np.testing.assert_allclose(result.table[OUTFLOW], heads)
    np.testing.assert_array_equal(result.maps["members"], len(heads))
    np.testing.assert_allclose(result.maps["mean"], heads.mean() * (1 - result.grid.cell_centres[:, 0]))


def test_a_scheduler_that_does_not_answer_is_bad_input(slab):
    dask = pytest.importorskip("dask")
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))  # ours, and never listened on
        with pytest.raises(permea.InputError, match="no Dask scheduler answers"):
            permea.sweep(
                slab, table={"head": [1]}, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}", **FV
            )


def noisy_line(slope, seed=0):
    s = np.linspace(0.05, 1, 60)
    return pd.DataFrame({"s": s, "f": slope * s + np.random.default_rng(seed).normal(0, 0.02, len(s))})


def test_each_data_file_is_fitted(ran, tmp_path):
    lines = [noisy_line(slope) for slope in (1, 3)]
    for number, line in enumerate(lines):
        line.to_csv(tmp_path / f"{number}.csv", index=False)
    permea.sweep(LINE, files=str(tmp_path / "*.csv"), out=tmp_path / "out")
    result, slopes = permea.load(tmp_path / "out"), [line.s @ line.f / (line.s @ line.s) for line in lines]
    np.testing.assert_allclose(result.table["closures.f.line.a"], slopes, rtol=5e-3)
    curve = result.curves["f"]
    np.testing.assert_allclose(curve["mean"], np.mean(slopes) * curve.index, rtol=5e-3)


def test_the_bootstrap_finds_the_standard_error_of_least_squares(ran):
    line = noisy_line(2)
    slopes = permea.sweep({**LINE, "data": {"file": line}}, bootstrap=24).table["closures.f.line.a"]
    assert slopes.std() == pytest.approx(0.02 / np.sqrt(line.s @ line.s), rel=0.4)


@pytest.mark.parametrize("runs", [2, 12])
def test_a_resample_keeps_the_size_of_the_data_and_what_is_held_out(runs):
    run_of, series = np.arange(runs).repeat(6), np.tile([0, 1], 3 * runs)
    weight, zeros = (run_of > 0).astype(float), np.zeros(6 * runs)
    seen = Observations(("a", "b"), tuple(map(str, range(runs))), series, run_of, zeros, zeros, weight)
    counts = resampled(seen, np.random.default_rng(1)).weight ** 2
    np.testing.assert_allclose(np.bincount(series, counts), np.bincount(series, weight))
    assert not counts[run_of == 0].any()
    assert np.ptp(counts.reshape(runs, 6), axis=1).any() == (runs == 2)  # many runs are drawn whole


@given(arrays(float, (6, 3), elements=st.floats(-1e3, 1e3) | st.just(np.nan)))
def test_the_spread_skips_gaps_as_pandas_does(values):
    found, frame = spread(values), pd.DataFrame(values)
    for name, expected in (("mean", frame.mean()), ("std", frame.std()), ("p10", frame.quantile(0.1))):
        np.testing.assert_allclose(found[name], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"table": {"head": [1]}, "bootstrap": 3}, "exactly one of"),
        ({"table": {"haed": [1]}}, "did you mean 'head'"),
        ({"table": {"head": [1, np.nan], "k": [1, 1]}}, "row 2: column 'head' is empty"),
        ({"table": {"head": [1, 2], "member": ["a", "a"]}}, "named twice"),
        ({"table": {"head": [1, 2], "k": [1]}}, "same length"),
        ({"table": [1, 2]}, "--table: expected"),
        ({"table": {"member": ["a"]}}, "no column sets anything"),
        ({"table": {"boundary.0.presure": [1, 2]}}, "every member has bad input.*did you mean 'pressure'"),
        ({"table": {"boundary.7.pressure": [1]}}, "list of 2"),
        ({"table": {"head": [1]}, "overrides": {"parameters.k": [1, 2]}}, "parameters.k has a range"),
        ({"table": {"k": [1]}, "overrides": {"permeability.scalar": 1}}, "no formula reads"),
        ({"table": {"head": np.arange(100_001)}}, "from 1 to 100,000"),
        ({"table": {"head": [1]}, "workers": 0}, "--workers"),
        ({"table": {"head": [1]}, "method": "tfpa"}, "did you mean 'tpfa'"),
        ({"table": {"head": [1]}, "tol": -1}, "tol"),
        ({"files": "nothing/*.npy"}, "no files found"),
        ({"files": __file__}, "the input has none of them"),
        ({"bootstrap": 3}, "is a problem file"),
    ],
)
def test_bad_input_is_refused_before_any_member_runs(ran, slab, options, message):
    with pytest.raises(permea.InputError, match=message):
        permea.sweep(slab, **options)
    assert not ran

import copy
import datetime
import re
import tomllib
from contextlib import chdir

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import permea
from permea.cli import app
from permea.errors import InputError
from permea.io.documents import MAX_BYTES, read_document
from permea.io.problem_file import read_problem

PROBLEM = """[domain]
box = [[0, 1], [0, 1]]

[permeability]
principal = [1.0, 0.1]

[[region]]
box = [[0.5, 1], [0, 1]]
permeability = { scalar = 4 }

[[boundary]]
on = "xmin"
pressure = 1

[[boundary]]
on = "xmax"
pressure = 0
"""
ENTRIES = tomllib.loads(PROBLEM)
SQUARE = "[[0,0],[1,0],[1,1],[0,1]]"


def refusal(folder, text, *overrides):
    """The message, once the command has failed cleanly."""
    (folder / "p.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    options = ["--method", "fv", "--cells", "4", *(f"--set={override}" for override in overrides)]
    with chdir(folder):
        result = CliRunner().invoke(app, ["solve", "p.toml", "--out", "out", *options])
    assert (result.exit_code, result.stdout) == (2, "") and not (folder / "out").exists()
    return result.stderr.splitlines()[-1]


def outflow(source, *overrides):
    return permea.solve(source, method="fv", cells=4, overrides=overrides).boundary_outflow["xmax"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("permeabilty.scalar=1", "unknown key 'permeabilty'; did you mean 'permeability'"),
        ("boundary.1.presure=1", "boundary.1: unknown key 'presure'; did you mean 'pressure'"),
        ("domain=3", "domain: expected a table"),
        ("domain={}", "domain: give exactly one of box, polygon, mesh, grid"),
        ("domain.mesh=a.msh", "domain: give exactly one .* not box and mesh"),
        ("domain.box=[0, 1]", r"domain.box.0: expected \[min, max\]"),
        ("domain.box=[[0, 1]]", "domain.box: expected .* 2 or 3 axes"),
        ("domain.box.1=[1, 0]", "domain.box.1: min .* less than max"),
        ("domain.box.1.1=inf", "domain.box.1.1: .*not finite"),
        ("domain.box.1.1=1e300", "domain.box.1: coordinates must lie between"),
        ("domain.box.1=[1e9, 1.000000001e9]", "domain.box: is too small"),
        ("domain.holes=[]", "domain.holes: holes need domain.polygon"),
        ("domain={polygon=[[0,0],[1,1],[1,0],[0,1]]}", "domain.polygon: edges must not cross"),
        ("domain={polygon=[[0,0],[1,1],[0,0]]}", "domain.polygon: .* three different corners"),
        (
            f"domain={{polygon={SQUARE}, holes=[[[2,2],[3,2],[3,3]]]}}",
            "domain.polygon: .* holes must lie inside",
        ),
        (
            f"domain={{polygon={SQUARE}, holes=[[[1e-8,1e-8],[1e-7,1e-8],[1e-8,1e-7]]]}}",
            "domain.holes.0: is under",
        ),
        (
            f"domain={{polygon={SQUARE}, holes=[[[0.1,1e-9],[0.5,1e-9],[0.5,2e-9]]]}}",
            "domain.holes.0: is thinner",
        ),
        ("domain={mesh='none.msh'}", "none.msh: cannot be read"),
        ("domain={grid='.'}", ".: cannot be read: it is a folder"),
        ('domain={grid="a\\u0000"}', ".*null character"),
        ("permeability.principal=[1]", "permeability.principal: expected 2 values"),
        ("permeability.principal.1=-1", "permeability.principal: must be positive"),
        ("permeability.principal.1=x - 0.2", "permeability.principal: must be positive.* at "),
        ("permeability.angle=30deg", r"permeability.angle: .*needs a \*"),
        ("permeability={scalar=1, angle=1}", "permeability.angle: this goes with principal"),
        ("permeability={tensor=[[1, 2], [2, 1]]}", "permeability.tensor: not positive definite"),
        ("permeability={tensor=[[1, 0.5], [0, 1]]}", "permeability.tensor: not symmetric"),
        ("permeability={cells='k.npy'}", "k.npy: cannot be read"),
        ("permeability={cells=[1, 2]}", "permeability.cells: expected a scalar or a 2x2 tensor"),
        ("permeability={cells=[[1, nan]]}", "permeability.cells: not finite"),
        ("region={}", r"region: .*write \[\[region\]\]"),
        ("region.1.box=[[0, 1], [0, 1]]", "region.1.permeability: this entry is required"),
        ("region.0.box.0=[0, 1e-10]", "region.0.box: must be between 1e-08 and"),
        ("region.0={group='clay', permeability={scalar=1}}", "region.0.group: unknown group"),
        (
            "region.0={circle={centre=[0,0], radius=0}, permeability={scalar=1}}",
            "region.0.circle.radius: must be",
        ),
        (
            "region.0={polygon=[[0,0],[1,0],[0,1e9]], permeability={scalar=1}}",
            "region.0.polygon: must be between",
        ),
        ("source.rate=z", "source.rate: unknown name 'z'"),
        ("source.rate=log(x - 2)", "source.rate: not finite at"),
        ("source.rate=true", "source.rate: expected a number or a formula"),
        ("well.0={at=[2, 0], rate=1}", r"well.0.at: \(2, 0\) is outside the domain"),
        ("boundary.0.on=left", "boundary.0.on: unknown boundary 'left'.*valid: all, xmin"),
        ("boundary.0.on=zmin", "boundary.0.on: unknown boundary 'zmin'"),
        ("boundary.0.outflow=1", "boundary.0: give exactly one .* not pressure and outflow"),
        ("boundary=[{on='xmin', outflow=1}]", "boundary: the fluxes cannot balance"),
        ("a." * 5000 + "a=1", "tables and lists may nest at most"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_entry_is_named_with_its_cause(tmp_path, override, message):
    assert re.match(f"error: p.toml: {message}", refusal(tmp_path, PROBLEM, override))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "domain: this entry is required"),
        (PROBLEM.partition("[perm")[0], "permeability: this table is required"),
        (PROBLEM.replace("pressure = 1", "pressure = 1 - x"), "not valid TOML.*line 13"),
        (PROBLEM.encode("utf-16"), "not UTF-8"),
        ("a = " + "[" * 10**4, "not valid TOML"),
        ("a = " + "9" * 10**4, "not valid TOML"),
        (" " * (MAX_BYTES + 1), "an input file may have at most"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, cause):
    assert re.match(f"error: p.toml: {cause}", refusal(tmp_path, text))


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("source.rate", "expected dotted.key=value"),
        ("boundary.5.pressure=1", "boundary is a list of 2, counted from 0"),
        ("boundary.pressure=1", "boundary is a list of 2"),
        ("boundary.0.on.a=1", "boundary.0.on is a value"),
    ],
)
def test_a_bad_override_is_named_with_its_cause(tmp_path, override, cause):
    assert re.match(f"error: --set .*: {cause}", refusal(tmp_path, PROBLEM, override))


@pytest.mark.parametrize(
    ("overrides", "flow"),
    [
        ([], 1.6),
        (["boundary.0.pressure=2"], 3.2),
        (["boundary.0.pressure = 5", "boundary.0.pressure=2^2 - x"], 6.4),
        (["boundary.2.on=xmax", "boundary.2.outflow=0.3"], 0.3),
        (["region=[]", "permeability={scalar=7}"], 7),
        (["parameters.k=1", "region.0.permeability.scalar=k"], 1),
        (["region.0.box=[[0.5, 1e30], [-1e9, 1e9]]"], 1.6),
        (["region.0.box.0=[5, 1e9]"], 1),
    ],
)
def test_overrides_change_the_flow_through_layers_in_series(overrides, flow):
    before = copy.deepcopy(ENTRIES)
    assert outflow(ENTRIES, *overrides) == pytest.approx(flow)
    assert before == ENTRIES


def test_a_file_saved_on_windows_finds_its_data_beside_it(tmp_path):
    (tmp_path / "case").mkdir()
    np.save(tmp_path / "case" / "k.npy", [[4.0]])
    text = PROBLEM.replace("principal = [1.0, 0.1]", 'cells = "k.npy"')
    (tmp_path / "case" / "p.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert outflow(tmp_path / "case" / "p.toml") == pytest.approx(4)


def test_the_result_records_the_input_with_its_overrides():
    solution = permea.solve(ENTRIES, method="fv", cells=4, overrides={"source.rate": np.float64(2)})
    assert solution.input == ENTRIES | {"source": {"rate": 2}}


FULL = ENTRIES | tomllib.loads(f"""parameters.a = 1
domain = {{ polygon = {SQUARE}, holes = [[[0.4, 0.4], [0.6, 0.4], [0.5, 0.6]]] }}
source.rate = "a * x"
well = [{{ at = [0.2, 0.2], rate = 1 }}]
region = [{{ circle = {{ centre = [0, 0], radius = 0.3 }}, permeability.tensor = [[1, 0], [0, 1]] }}]
""")


def keys(entries):
    for key, entry in entries.items() if isinstance(entries, dict) else enumerate(entries):
        yield str(key)
        if isinstance(entry, dict | list):
            yield from (f"{key}.{inner}" for inner in keys(entry))


VALUES = st.recursive(
    st.sampled_from([True, 10**400, "x", "xmin", datetime.date.min]) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["box", "cells", "mesh"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(st.sampled_from([(entries, key) for entries in (ENTRIES, FULL) for key in keys(entries)]), VALUES)
def test_any_value_anywhere_gives_a_problem_or_an_input_error(place, value):
    entries, key = place
    try:
        assert read_problem(read_document(entries, {key: value})).dimension in (2, 3)
    except InputError as error:
        assert str(error).startswith("input: ")

"""Fits inside a flow problem. The data are exact solutions, or were made by other solvers."""

import json

import meshio
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import permea
from permea.cli import app
from permea.io.study_file import read_study

POSITIVE = {"guess": 1, "range": [0, np.inf]}
ACROSS = [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}]
POINTS = pd.DataFrame(np.random.default_rng(0).uniform(0.05, 0.95, (30, 2)), columns=["x", "y"])
NOISE = np.random.default_rng(1).normal(size=30)


def study(constants=None, **tables):
    return {
        "kernel": {"type": "flow", "cells": 16, "constants": constants or {}},
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"scalar": 1},
        "boundary": ACROSS,
        **tables,
    }


def layers():
    """K is 3 and then 1 along the flow, which comes to 1.5."""
    region = {"box": [[0.5, 1], [0, 1]], "permeability": {"scalar": "b"}}
    data = POINTS.assign(pressure=np.interp(POINTS.x, [0, 0.5, 1], [1, 0.75, 0]))
    return study({"a": POSITIVE, "b": POSITIVE}, permeability={"scalar": "a"}, region=[region]), data


def values(result):
    return {name: x["value"] for name, x in result.constants.items()}


def test_the_zones_example_recovers_its_tensors(tmp_path):
    arguments = ["fit", str(permea.example("zones", tmp_path)), "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    found = json.loads((tmp_path / "out/summary.json").read_text(encoding="utf-8"))["constants"]
    for name, truth in {"k1": 2, "r1": 5, "a1": 0.5, "k2": 0.5, "r2": 3, "a2": -0.6}.items():
        assert abs(found[name]["value"] - truth) < 2.5 * found[name]["std"] < 0.05 * abs(truth)
    assert {"pressure", "log_k", "log_k_std"} <= set(meshio.read(tmp_path / "out/fields.vtu").cell_data)
    assert permea.load(tmp_path / "out").plot().axes[0].get_title() == "ln of the size of K"


def test_pressures_alone_do_not_fix_the_size_of_k():
    problem, data = layers()
    result = permea.fit(problem, data=data)
    assert values(result)["a"] / values(result)["b"] == pytest.approx(3, rel=1e-3)
    assert result.constants["a"]["std"] is None
    assert "cannot fix the size of K" in str(result)


def test_an_outflow_or_a_known_region_fixes_it():
    problem, data = layers()
    by_rate = permea.fit(problem, data=pd.concat([data, pd.DataFrame({"outflow_xmax": [1.5]})]))
    by_region = permea.fit(problem, data=data, overrides={"kernel.constants.b": 1})
    for result in (by_rate, by_region):
        assert values(result)["a"] == pytest.approx(3, rel=1e-3)
        assert "cannot fix" not in str(result)


def test_a_closed_field_has_its_level_fitted_in_any_units():
    boundary = [{"on": "xmin", "outflow": -1e-7}, {"on": "xmax", "outflow": 1e-7}]
    problem = study({"k": {**POSITIVE, "guess": 1e-12}}, permeability={"scalar": "k"}, boundary=boundary)
    result = permea.fit(problem, data=POINTS.assign(pressure=2e7 - 1e-7 / 3e-13 * POINTS.x + 100 * NOISE))
    assert values(result)["k"] == pytest.approx(3e-13, rel=2e-3, abs=0)
    assert result.extras["pressure"] == pytest.approx(
        2e7 - 1e-7 / 3e-13 * result.extras["centres"][:, 0], abs=300
    )


@pytest.mark.parametrize(
    ("formula", "entry", "expected"),
    [
        ("a", {"guess": 0.2, "range": [0, 3.14]}, np.pi - 0.3),
        ("a", {"guess": 1.2}, -0.3),
        ("a * pi / 180", {"guess": 0}, np.degrees(-0.3)),
    ],
)
def test_an_angle_is_found_across_the_end_of_its_range(formula, entry, expected):
    kxx, kxy = 1 + 4 * np.cos(0.3) ** 2, -2 * np.sin(0.6)
    problem = study(
        {"a": entry},
        permeability={"principal": [5, 1], "angle": formula},
        boundary=[{"on": "all", "pressure": "-x"}],
    )
    result = permea.fit(problem, data=pd.DataFrame({"outflow_xmax": [kxx], "outflow_ymax": [kxy]}))
    assert values(result)["a"] == pytest.approx(expected, rel=1e-3)


def test_four_tensors_are_found_past_a_local_minimum():
    random = np.random.default_rng(9)
    numbers = [10 ** random.uniform([-1, 0.3], [1, 1.7], (4, 2)), random.uniform(-1.5, 1.5, (4, 1))]
    entries = {"k": POSITIVE, "r": {"guess": 2, "range": [1, np.inf]}, "a": {"guess": 0}}
    constants = {f"{name}{i}": entry for i in range(4) for name, entry in entries.items()}
    boxes = [[[x, x + 0.5], [y, y + 0.5]] for x in (0, 0.5) for y in (0, 0.5)]
    laws = [{"principal": [f"k{i}", f"k{i} / r{i}"], "angle": f"a{i}"} for i in range(4)]
    problem = study(
        constants,
        region=[{"box": box, "permeability": law} for box, law in zip(boxes, laws, strict=True)],
        source={"rate": 10},
        boundary=[{"on": "all", "pressure": 0}],
        data={"noise": "1%"},
    )
    model = read_study(problem, POINTS.assign(pressure=1.0))[0]
    truth = dict(zip(constants, np.hstack(numbers).ravel(), strict=True))
    exact = model.refine({}, truth, {}).predict({}, truth)
    fitted = permea.fit(problem, data=POINTS.assign(pressure=exact)).runs.fitted
    assert fitted.to_numpy() == pytest.approx(exact, rel=0.02)


def test_standard_errors_are_those_of_linear_regression():
    boundary = [{"on": "xmin", "pressure": "p"}, {"on": "xmax", "pressure": "q"}]
    problem = study({"p": {"guess": 1}, "q": {"guess": 0}}, boundary=boundary)
    data = POINTS.assign(pressure=3 - 2 * POINTS.x + 0.05 * NOISE)
    line, found = stats.linregress(data.x, data.pressure), permea.fit(problem, data=data).constants["p"]
    assert (found["value"], found["std"]) == pytest.approx((line.intercept, line.intercept_stderr), rel=1e-2)


def test_a_grid_too_coarse_for_the_noise_is_named():
    problem = study({"q": POSITIVE}, source={"rate": "q * sin(6 * x)"}, data={"noise": 1e-6})
    exact = 1 - POINTS.x + (np.sin(6 * POINTS.x) - POINTS.x * np.sin(6)) / 36
    assert "The grid's own error is up to" in str(permea.fit(problem, data=POINTS.assign(pressure=exact)))


def test_the_aquifer_example_maps_its_field_within_the_uncertainty(tmp_path):
    maps = permea.fit(permea.example("aquifer", tmp_path)).extras
    (x, y), std = maps["centres"].T, maps["log_k_std"]
    error = maps["log_k"] - np.log(50) - 1.2 * np.sin(x / 170) * np.cos(y / 130) - 0.6 * np.sin((x + y) / 260)
    assert np.sqrt(np.mean(error**2)) < 0.12
    assert np.mean(abs(error) < 1.96 * std) > 0.9
    assert std[np.argmin(np.hypot(x - 500, y - 300))] < std.max() / 3


def test_the_swelling_example_gives_a_formula_and_an_export(tmp_path):
    result, u, scope = permea.fit(permea.example("swelling", tmp_path)), np.linspace(0, 3, 13), {}
    assert result.closures["k"]["family"] == "exponential"
    exec(permea.export(result, "python"), scope)
    assert scope["k"](u) == pytest.approx(np.exp(0.8 * u), rel=0.02)


def test_a_law_in_no_family_is_learned():
    potential = 14 / 3 * (1 - POINTS.x)
    pressure = 2 * np.sinh(np.arcsinh(1.5 * potential) / 3)  # solves u + u^3 / 3 = potential
    data = pd.concat(
        [POINTS.assign(pressure=pressure + 0.003 * NOISE), pd.DataFrame({"outflow_xmax": [14 / 3]})]
    )
    result = permea.fit(study(closure={"k": {"of": "u"}}), data=data, overrides={"boundary.0.pressure": 2})
    u = np.linspace(0.2, 2, 10)
    assert result.laws["k"](u) == pytest.approx(1 + u**2, rel=0.03)


def test_the_plume_example_gives_langmuirs_isotherm(tmp_path):
    result, c = permea.fit(permea.example("plume", tmp_path)), np.linspace(0, 1, 11)
    assert result.closures["sorbed"]["family"] == "langmuir"
    assert result.laws["sorbed"](c) == pytest.approx(0.6 * c / (1 + 2 * c), abs=0.004)
    checks = {x["name"]: x["violation"] for x in result.checks}
    assert checks["conservation of solute"] < 1e-13
    assert checks["C >= 0"] == 0


def test_a_tracers_constants_are_fitted_at_a_point():
    tracer = {"porosity": 0.25, "bulk_density": 1.5, "sorbed": "kd * C"}
    time = np.linspace(0.05, 1.5, 30)
    exact = stats.gamma(8, scale=(0.25 + 1.5 * 0.4) / 16).cdf(time)  # in the eighth of 16 cells
    data = pd.DataFrame({"x": 0.47, "y": 0.3, "time": time, "concentration": exact + 0.003 * NOISE})
    assert values(permea.fit(study({"kd": POSITIVE}, tracer=tracer), data=data))["kd"] == pytest.approx(
        0.4, rel=0.01
    )


@pytest.mark.parametrize("kind", ["field", "k", "isotherm"])
def test_derivatives_agree_with_differences(kind):
    problem = study(
        {"a": POSITIVE, "t": {"guess": 0.3}, "q": {"guess": 2}, "p": {"guess": 1}},
        permeability={"principal": ["3 * a", "1 + x"], "angle": "t"},
        source={"rate": "q * y"},
        boundary=[{"on": "xmin", "pressure": "p"}, ACROSS[1]],
    )
    data = [POINTS.assign(pressure=2 * POINTS.x), pd.DataFrame({"outflow_xmax": [1.0]})]
    if kind == "isotherm":
        problem |= {"closure": {"s": {"of": "C"}}, "tracer": {"porosity": 0.3, "bulk_density": 1}}
        data.append(pd.DataFrame({"time": [0.1, 0.2, 0.4], "concentration_xmax": 0.5}))
    problem |= {"closure": {"k": {"of": "u"}}} if kind == "k" else {}
    model = read_study(problem, pd.concat(data), {"kernel.field": kind == "field"})[0]
    random = np.random.default_rng(2)
    constants = {x.name: x.guess + (x.spread or 0) * random.normal() for x in model.constants}
    d_constants = {x.name: (x.spread or 1) * random.normal(size=1) for x in model.constants}
    tables = {name: np.log1p(knots - knots[0]) + 0.5 for name, (knots,) in model.knots.items()}
    d_tables = {name: np.cos(3 * knots)[:, None] for name, (knots,) in model.knots.items()}

    def moved(step):
        return model.predict(
            {name: x + step * d_tables[name][:, 0] for name, x in tables.items()},
            {name: x + step * d_constants[name][0] for name, x in constants.items()},
        )

    slopes = model.linearise(tables, constants, d_tables, d_constants)[1][:, 0]
    assert slopes == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=2e-3, abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "rows", "cause"),
    [
        ({}, "x,y,pressure\n0.5,0.5,1\n2,0.5,1", r"line 3: the point \(2, 0.5\) is outside"),
        ({}, "x,y,pressure\n0.5,,1", "line 2: y is empty"),
        ({}, "x,pressure\n0.5,1", "column 'y'"),
        ({}, "x,y,head\n0.5,0.5,1", "no measurements"),
        ({}, "outflow_east\n1", "unknown column 'outflow_east'"),
        ({}, "time,concentration_xmax\n1,1", "tracer: this table is required"),
        ({"well": [{"at": [0.5, 0.5], "rate": 1}]}, None, "the pressure is infinite"),
        ({"kernel.constants.c": {"guess": 1}}, None, "kernel.constants.c: no formula reads"),
        ({"kernel.constants.a": {"guess": -1}}, None, "permeability.scalar: must be positive"),
        ({"kernel.cells": 1000}, None, "at most 300,000 cells"),
        ({"kernel.field": {"length": [1, 2, 3]}}, None, "kernel.field.length"),
        ({"kernel.inputs": ["q"]}, None, "column 'q'"),
        ({"closure.k.of": "S"}, None, 'closure.k.of: expected "u"'),
        ({"closure.k": {"of": "u", "domain": [0, 0.5]}}, None, "closure.k.domain: must cover"),
        ({"closure.k.of": "u", "nonlinear.k": "u"}, None, "keep one"),
        ({"parameters.c": [0, 1]}, None, "use kernel.constants"),
        ({"data.noise": "0%"}, None, "data.noise"),
    ],
)
def test_bad_studies_are_refused(tmp_path, overrides, rows, cause):
    (tmp_path / "data.csv").write_text(rows or "x,y,pressure\n0.5,0.5,0.7", encoding="utf-8")
    with pytest.raises(permea.InputError, match=cause):
        permea.fit(layers()[0], data=tmp_path / "data.csv", overrides=overrides)

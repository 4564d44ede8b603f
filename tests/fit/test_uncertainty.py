"""Standard errors, bands, warnings and the next experiment."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import permea
from permea.closures.held_out import cross_validate
from permea.closures.learning import train_free_form
from permea.io.study_file import read_study
from permea.progress import silent

STEPS = np.arange(201)


def chain(k, m, start=1.0, steps=STEPS):
    """The exact second stock of A -> B -> out, with explicit steps of 0.1."""
    a, b = 1 - 0.1 * k, 1 - 0.1 * m
    return start * 0.1 * k * b * (a**steps - b**steps) / (a - b)


def chain_study(k=1.0, m=0.1, **data):
    kernel = {
        "dt": 0.1,
        "constants": {"k": {"guess": k, "range": [0, 9]}, "m": {"guess": m, "range": [0, 9]}},
        "stocks": {"A": [0, np.inf], "B": [0, np.inf]},
        "transfer": [{"from": "A", "to": "B", "rate": "k * A"}, {"from": "B", "rate": "m * B"}],
    }
    return {"kernel": kernel, "data": {"initial": {"A": 1}, **data}}


def chain_data(errors):
    return pd.DataFrame({"time": 0.1 * STEPS, "B": chain(0.8, 0.2) + errors * (STEPS > 0)})


WHITE = 0.01 * np.random.default_rng(0).normal(size=len(STEPS))


@pytest.mark.parametrize("guesses", [(1, 0.1), (8, 0.02), (0.08, 2)])
def test_estimates_and_errors_agree_with_scipy(guesses):
    data = chain_data(WHITE)
    result = permea.fit(chain_study(*guesses), data=data)
    values, covariance = curve_fit(lambda _, k, m: chain(k, m)[1:], STEPS[1:], data.B[1:], [1, 0.1])
    deviations = np.sqrt(covariance.diagonal())
    assert [x["value"] for x in result.constants.values()] == pytest.approx(values, rel=1e-3)
    assert [x["std"] for x in result.constants.values()] == pytest.approx(deviations, rel=0.01)
    assert result.correlations["matrix"][0][1] == pytest.approx(
        covariance[0, 1] / deviations.prod(), abs=0.01
    )
    assert result.rmse == pytest.approx(np.sqrt(np.mean((chain(*values) - data.B)[1:] ** 2)), rel=1e-4)


def test_a_stated_noise_sets_the_errors_and_exposes_a_misfit():
    estimated, stated, understated = (
        permea.fit(chain_study(**noise), data=chain_data(WHITE))
        for noise in ({}, {"noise": 0.05}, {"noise": {"B": 0.002}})
    )
    assert stated.constants["k"]["std"] == pytest.approx(5 * estimated.constants["k"]["std"], rel=0.1)
    assert understated.constants["k"]["std"] == pytest.approx(estimated.constants["k"]["std"], rel=0.01)
    assert "times its stated noise" in understated.warnings[0]


def test_errors_allow_for_noise_that_drifts():
    random, scores = np.random.default_rng(0), []
    for _ in range(40):
        result = permea.fit(
            chain_study(), data=chain_data(lfilter([0.006], [1, -0.8], random.normal(size=201)))
        )
        scores.append((result.constants["m"]["value"] - 0.2) / result.constants["m"]["std"])
    assert 0.7 < np.std(scores) < 1.5  # 3 if the noise were taken as independent
    assert "pattern in time" in result.warnings[0]


def test_constants_that_appear_only_as_a_product():
    study = chain_study()
    study["kernel"]["constants"]["j"] = {"guess": 2}
    study["kernel"]["transfer"][0]["rate"] = "j * k * A"
    result = permea.fit(study, data=chain_data(WHITE))
    assert [x["std"] is None for x in result.constants.values()] == [True, False, True]
    assert "k, j cannot be identified" in result.warnings[0]


def test_a_constant_that_only_scales_a_closure(transport, transport_runs):
    transport["kernel"]["constants"]["v"] = {"guess": 1, "range": [0, 4]}
    result = permea.fit(transport, data=transport_runs())
    assert "k_rel and v cannot be identified separately" in result.warnings[0]
    assert result.constants["v"]["std"] > 0.3
    transport["closure"]["k_rel"]["through"] = [1, 0.8]
    result = permea.fit(transport, data=transport_runs(top=1))
    assert not result.warnings and result.constants["v"]["value"] == pytest.approx(0.9, abs=0.02)


def test_the_band_covers_the_truth_without_being_idle(transport, transport_runs, corey):
    transport["closure"]["k_rel"] |= {"families": ["corey"], "search": False}
    covered = []
    for seed in range(25):
        table = permea.fit(transport, data=transport_runs(top=0.7, seed=seed)).laws["k_rel"].table
        covered.append((table["low"] <= corey(table["S"])) & (corey(table["S"]) <= table["high"]))
    within, width = (table["S"] >= 0.3) & (table["S"] <= 0.7), table["high"] - table["low"]
    assert np.mean(covered) >= 0.9 and 0.9 <= np.mean(np.array(covered)[:, within]) <= 0.99
    assert width[-1] > 20 * np.median(width[within])


def test_the_suggested_experiment_narrows_the_band(transport, transport_runs, simulate, corey):
    def width(result):
        table = result.laws["k_rel"].table
        return np.sqrt(np.mean((table["high"] - table["low"]) ** 2))

    data = transport_runs(top=0.6)
    before = permea.fit(transport, data=data)
    settings = {x.removeprefix("starting "): y for x, y in before.next_experiment["settings"].items()}
    assert settings["S"] > 0.7
    extra = simulate(transport["kernel"], {"k_rel": corey}, settings, 20, noise=0.01).assign(run=99)
    assert width(permea.fit(transport, data=pd.concat([data, extra]))) < 0.7 * width(before)


def test_cross_validation_agrees_with_refitting():
    random, starts, steps = np.random.default_rng(1), np.linspace(0.5, 2, 5), np.arange(0, 101, 20)
    runs = [
        pd.DataFrame({"run": run, "time": 0.1 * steps, "B": chain(0.8, 0.2, start, steps)}).assign(
            A=np.where(steps == 0, start, np.nan),
            B=lambda x: x.B + 0.01 * random.normal(size=6) * (steps > 0),
        )
        for run, start in enumerate(starts)
    ]
    data = pd.concat(runs)
    refitted = [
        permea.fit(chain_study(hold_out=[run], starts="exact"), data=data).series["B"]["held_out_rmse"]
        for run in range(5)
    ]
    _, trial = train_free_form(read_study(chain_study(starts="exact"), data)[0], random, silent)
    assert cross_validate(trial).rmse == pytest.approx(np.sqrt(np.mean(np.square(refitted))), rel=0.02)


@pytest.mark.parametrize("law", [lambda s: 1.2 - s, lambda s: 2.5 * (s - 0.2)], ids=["shape", "range"])
def test_data_that_contradict_a_declaration(transport, transport_runs, law):
    result = permea.fit(transport, data=transport_runs(law))
    assert any("pull k_rel beyond what it declares" in warning for warning in result.warnings)
    for column in ("value", "network"):
        values = result.laws["k_rel"].table[column]
        assert values.min() >= 0 and values.max() <= 1 and np.diff(values).min() >= -1e-10


def test_a_slip_in_the_data_is_named(transport, transport_runs):
    data = transport_runs()
    assert not permea.fit(transport, data=data).warnings
    data.loc[(data.run == 3) & (data.time == 2), "C_up"] *= 10
    assert "in run 3 at time = 2 lies far from the fit" in " ".join(permea.fit(transport, data=data).warnings)


def test_the_band_of_a_dozen_points():
    random, x, covered = np.random.default_rng(0), np.linspace(0, 1, 12), []
    study = {"closure": {"y": {"of": "x", "domain": [0, 1], "family": "table", "families": []}}}
    for _ in range(25):
        data = pd.DataFrame({"x": x, "y": np.sin(3 * x) + 0.02 * random.normal(size=12)})
        table = permea.fit(study, data=data).laws["y"].table
        covered.append((table["low"] <= np.sin(3 * table["x"])) & (np.sin(3 * table["x"]) <= table["high"]))
    assert np.mean(covered) > 0.9

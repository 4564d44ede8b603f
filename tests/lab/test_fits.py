"""Whole fits: the examples recover the laws that made their data, and public data give published values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import permea
from permea.io.study_file import read_study

STUDIES = Path(__file__).parents[2] / "benchmarks" / "studies"
TRUTHS = {
    "column": {"sorbed": ("langmuir", {"q_max": 4, "K": 0.3})},
    "coreflood": {"krw": ("corey", {"k": 0.35, "n": 2.5}), "kro": ("corey", {"k": 0.9, "n": 2})},
    "richards": {
        "theta": ("van_genuchten_mualem", {"theta_r": 0.08, "alpha": 0.02, "n": 1.8}),
        "K": ("van_genuchten_mualem", {"Ks": 1.5, "alpha": 0.02, "n": 1.8, "l": 0.5}),
    },
}


@pytest.mark.parametrize("name", TRUTHS)
def test_an_example_recovers_its_laws(example, name):
    study, data = example(name)
    fit = permea.fit(study, data=data)
    for closure, (family, parameters) in TRUTHS[name].items():
        assert fit.laws[closure].family == family
        assert fit.laws[closure].parameters == pytest.approx(parameters, rel=0.03)
    assert "cannot be identified" not in str(fit)
    if name == "coreflood":
        assert fit.extras["pc"][[0, -1]] == pytest.approx([2000 * np.log(101), -2000 * np.log(101)])


def test_two_floods_share_their_laws_and_the_band_is_wide_where_the_front_skips(example, simulate):
    study, _ = example("coreflood", pc=None, rate="60 cm3/h")
    study["experiment"] = {"light": {"oil_viscosity": "1 cP"}, "heavy": {"oil_viscosity": "2 cP"}}
    study["data"]["run"] = "oil"
    laws = {"krw": lambda s: 0.4 * ((s - 0.25) / 0.55) ** 3, "kro": lambda s: ((0.8 - s) / 0.55) ** 2.5}
    times = {"oil": np.repeat(["light", "heavy"], 50), "time [PV]": np.tile(np.geomspace(0.1, 30, 50), 2)}
    data = pd.DataFrame(times | {"oil_produced [cm3]": 0.0, "pressure_drop [mbar]": 0.0})
    exact = simulate(study, data, laws).reshape(2, 2, 50).transpose(0, 2, 1).reshape(100, 2)
    data.iloc[:, 2:] = np.random.default_rng(1).normal(exact, [0.02, 0.5])
    fit = permea.fit(study, data=data)
    assert fit.laws["krw"].parameters == pytest.approx({"k": 0.4, "n": 3}, rel=0.05)
    assert fit.laws["kro"].parameters == pytest.approx({"k": 1, "n": 2.5}, rel=0.05)
    table = fit.laws["kro"].table
    skipped, swept = np.interp([0.45, 0.73], table["Sw"], table["high"] - table["low"])
    assert skipped > 10 * swept


def test_a_sharp_front_at_a_sensor_does_not_bend_the_laws(example):
    rain = {"points": [[0, 1], [3, -0.05]], "unit": "cm/h", "time_unit": "h"}
    ends = {"top_flux": rain, "bottom": "free drainage", "bottom_head": None}
    study, _ = example("richards", length="30 cm", hydrostatic=None, initial_head="-500 cm", **ends)
    study["data"]["series"] = {"head": {"at": "3 cm"}, "water_content": {"at": "8 cm"}}

    def filled(h):
        return (1 + (0.06 * h) ** 2.5) ** -0.6

    laws = {
        "theta": lambda h: 0.08 + 0.34 * filled(h),
        "K": lambda h: 0.63 * filled(h) ** 0.5 * (1 - (1 - filled(h) ** (1 / 0.6)) ** 0.6) ** 2,
    }
    data = pd.DataFrame({"time [h]": np.linspace(0.3, 24, 80), "head [cm]": 0.0, "water_content": 0.0})
    model, _ = read_study(study, data)
    exact = model.solve({name: law(*model.knots[name]) for name, law in laws.items()}, {}, 16)[0]
    data.iloc[:, 1:] = np.random.default_rng(0).normal(exact.reshape(2, -1).T, [1, 5e-4])
    fit = permea.fit(study, data=data)
    assert fit.laws["theta"].parameters == pytest.approx({"theta_r": 0.08, "alpha": 0.06, "n": 2.5}, rel=0.05)
    assert fit.laws["K"].parameters["Ks"] == pytest.approx(0.63, rel=0.1)


@pytest.mark.parametrize("guesses", [(10, 0.7, 0.5), (150, 0.1, 9), (1.5, 0.99, 0.09)])
def test_tritium_gives_the_published_constants_from_any_guess(shared, guesses):
    overrides = {"D": f"{guesses[0]} cm2/d", "beta": guesses[1], "omega": guesses[2]}
    fit = permea.fit(
        STUDIES / "tritium.toml",
        data=shared / "data/column/glendale_tritium.csv",
        overrides={f"kernel.{name}.guess": x for name, x in overrides.items()},
    )
    assert fit.summary["rmse"] <= 0.0145
    for name, (value, error) in {
        "D": (15.57, 3.51),
        "beta": (0.8226, 0.0276),
        "omega": (0.871, 0.242),
    }.items():
        assert fit.summary["constants"][name]["value"] == pytest.approx(value, abs=error)
        assert fit.summary["constants"][name]["std"] == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize(
    "guesses", [{}, {"closure.krw.guess": {"k": 0.05, "n": 30}, "closure.kro.guess.n": 0.3}]
)
def test_sca_case_4_gives_coreys_laws(shared, guesses):
    fit = permea.fit(
        STUDIES / "sca_case4.toml", data=shared / "data/coreflood/sca2016_case4.csv", overrides=guesses
    )
    for law in fit.laws.values():
        assert law.parameters == pytest.approx({"k": 0.5, "n": 3}, rel=0.05)

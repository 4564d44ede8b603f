"""Known laws, recovered through a kernel and from direct measurements."""

import numpy as np
import pandas as pd
import pytest

import permea


def of_se(law):
    return lambda s: law((s - 0.2) / 0.8)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        ("corey", lambda s: 0.8 * s**2.3),
        ("van_genuchten_mualem", lambda s: s**0.5 * (1 - (1 - s ** (1 / 0.7)) ** 0.7) ** 2),
        ("let", lambda s: s**2.5 / (s**2.5 + 1.5 * (1 - s) ** 1.8)),
        ("expression", lambda s: 0.8 * (1 - np.exp(-4 * s)) * s + 0.1),
    ],
)
def test_laws_of_an_input(transport, transport_runs, error_of, family, law):
    result = permea.fit(transport, data=transport_runs(of_se(law), noise=0.002))
    assert result.laws["k_rel"].family == family
    assert error_of(result.laws["k_rel"], of_se(law)) < 0.01
    assert all(x["held_out_rmse"] >= x["rmse"] for x in result.closures["k_rel"]["candidates"][:1])


def test_a_law_that_no_formula_fits_is_a_table(transport, transport_runs):
    def stairs(s):
        return np.interp(s, np.linspace(0.3, 0.95, 8), [0.05, 0.3, 0.31, 0.33, 0.6, 0.62, 0.63, 0.95])

    result = permea.fit(transport, data=transport_runs(stairs, noise=0.002))
    assert result.laws["k_rel"].family == "table" and "use the table" in str(result)
    measured = np.linspace(0.3, 0.95, 8)
    np.testing.assert_allclose(result.laws["k_rel"](measured), stairs(measured), atol=0.015)


def test_rounding_does_not_buy_parameters(transport, simulate):
    settings = {"S": [0.32, 0.56, 0.84], "C_up": [0.4, 0.7, 1]}
    data = simulate(transport["kernel"], {"k_rel": of_se(lambda s: s**3)}, settings, 30).round(4)
    assert permea.fit(transport, data=data).laws["k_rel"].parameters == pytest.approx({"k": 1, "n": 3}, 1e-4)


def test_a_law_of_a_stock_with_a_guess_ten_times_off(growth, tmp_path):
    result = permea.fit(growth, data=tmp_path / "growth.csv")
    assert result.laws["mu"].family == "monod" and "langmuir" in result.closures["mu"]["indistinguishable"]
    assert result.laws["mu"].parameters == pytest.approx({"mu_max": 0.7, "K": 1.5}, rel=0.03)
    decay = result.constants["decay"]
    assert abs(decay["value"] - 0.05) < 3 * decay["std"] < 0.002


def test_a_stock_that_runs_dry_on_an_endless_domain(simulate, error_of):
    kernel = {
        "dt": 0.1,
        "inputs": {"q": [0, 1]},
        "stocks": {"h": [0, np.inf]},
        "transfer": [{"to": "h", "rate": "q"}, {"from": "h", "rate": "out(h)"}],
    }
    closure = {"of": "h", "range": [0, np.inf], "shape": "increasing", "through": [0, 0], "max_slope": 5}
    truth = {"out": lambda h: 0.3 * h**1.5}
    data = simulate(kernel, truth, {"q": [0, 0.2, 0.5, 1], "h": [4, 0, 0.5, 0]}, 100, noise=0.01)
    law = permea.fit({"kernel": kernel, "closure": {"out": closure}}, data=data).laws["out"]
    assert law.closure.domain == ((0, np.inf),) and error_of(law, truth["out"]) < 0.02


def test_si_units(simulate):
    kernel = {
        "dt": 600,
        "inputs": {"T": [275, 320]},
        "stocks": {"A": [0, np.inf]},
        "transfer": [{"from": "A", "rate": "k(T) * A"}],
    }
    truth, runs = {"k": lambda t: 3e8 * np.exp(-9000 / t)}, {"T": np.linspace(278, 318, 9), "A": 5e-9}
    study = {"kernel": kernel, "closure": {"k": {"of": "T", "range": [0, 1e-3]}}}
    law = permea.fit(study, data=simulate(kernel, truth, runs, 100, noise=0.003, every=4)).laws["k"]
    assert law.family == "arrhenius" and law.parameters["E_over_R"] == pytest.approx(9000, rel=0.01)


def decay_study(first, second, closures):
    kernel = {
        "dt": 0.2,
        "inputs": {"T": [0, 40], "W": [0, 1]},
        "stocks": {name: [0, np.inf] for name in "ABC"},
        "transfer": [{"from": "A", "to": "B", "rate": first}, {"from": "B", "to": "C", "rate": second}],
    }
    return {"kernel": kernel, "closure": {x: {"of": of, "range": [0, 2]} for x, of in closures.items()}}


LAWS = {"f": lambda t: 0.3 * 2 ** ((t - 20) / 10), "g": lambda w: 1.2 * w / (0.3 + w)}
GRID = {"T": np.repeat(np.linspace(2, 38, 6), 6), "W": np.tile(np.linspace(0.05, 1, 6), 6), "A": 1.0}


def test_two_closures_at_once(simulate, error_of):
    study = decay_study("f(T) * A", "g(W) * B", {"f": "T", "g": "W"})
    result = permea.fit(study, data=simulate(study["kernel"], LAWS, GRID, 20, noise=0.01))
    assert [law.family for law in result.laws.values()] == ["q10", "langmuir"]
    assert max(error_of(result.laws[name], LAWS[name]) for name in LAWS) < 0.02
    assert not result.warnings


def test_two_closures_that_appear_only_as_a_product(simulate):
    study = decay_study("f(T) * g(W) * A", "0.2 * B", {"f": "T", "g": "W"})
    result = permea.fit(study, data=simulate(study["kernel"], LAWS, GRID, 20, noise=0.01))
    assert "f and g cannot be identified separately: the data fix only their product" in result.warnings[0]
    table = result.laws["f"].table
    assert ((table["low"] <= LAWS["f"](table["T"])) & (LAWS["f"](table["T"]) <= table["high"])).all()


def test_a_closure_of_two_arguments(simulate, error_of):
    study = decay_study("h(T, W) * A", "0.2 * B", {"h": ["T", "W"]})
    truth = {"h": lambda t, w: LAWS["f"](t) * LAWS["g"](w)}
    result = permea.fit(study, data=simulate(study["kernel"], truth, GRID, 20, noise=0.01))
    assert error_of(result.laws["h"], truth["h"]) < 0.02
    assert list(result.laws["h"].table) == ["T", "W", "value", "low", "high", "network"]
    assert len(result.plot().axes) == 4  # the law and its band's width, each with a colour bar


def test_a_users_own_family_from_a_poor_guess():
    x = np.linspace(0, 10, 30)
    haldane = {"formula": "top * x / (K + x + x^2 / K_i)", "parameters": {"top": 20, "K": 0.2, "K_i": 30}}
    study = {"closure": {"y": {"of": "x", "formulas": {"haldane": haldane}}}}
    law = permea.fit(study, data=pd.DataFrame({"x": x, "y": 2 * x / (1.5 + x + x**2 / 3)})).laws["y"]
    assert law.family == "haldane" and law.parameters == pytest.approx({"top": 2, "K": 1.5, "K_i": 3})


def test_closures_take_up_a_shared_family_together():
    x, random = np.linspace(0.1, 1, 25), np.random.default_rng(0)
    closures = {
        name: {"of": "x", "formulas": {"pair": {"formula": text, "parameters": {"n": 1}, "shared": "n"}}}
        for name, text in {"a": "x^n", "b": "x^(2 * n + 1)"}.items()
    }
    noise = 0.005 * random.normal(size=(2, 25))
    data = pd.DataFrame({"x": x, "a": x**1.7 + noise[0], "b": x**4.4 + noise[1]})
    laws = permea.fit({"closure": closures}, data=data).laws
    assert laws["a"].parameters == laws["b"].parameters == pytest.approx({"n": 1.7}, rel=0.01)


def test_a_retention_curve_over_four_decades(tmp_path):
    law = permea.fit(permea.example("retention", tmp_path)).laws["theta"]
    truth = {"theta_r": 0.06, "theta_s": 0.42, "alpha": 0.02, "n": 1.8}
    assert law.family == "van_genuchten" and law.parameters == pytest.approx(truth, rel=0.04)


@pytest.mark.parametrize(
    ("soil", "alpha", "n"), [("hygiene_sandstone", 0.0079, 10.4), ("silt_loam_ge3", 0.00423, 2.06)]
)
def test_published_soils(shared, soil, alpha, n):
    study = {"closure": {"theta": {"of": "suction_cm"}}}
    law = permea.fit(study, data=shared / f"data/soil/{soil}_retention.csv").laws["theta"]
    assert law.family == "van_genuchten"
    assert (law.parameters["alpha"], law.parameters["n"]) == pytest.approx((alpha, n), rel=0.05)


def test_an_oscillation_from_guesses_ten_times_off(simulate):
    truth, guesses = {"a": 1.0, "b": 0.5, "c": 0.8}, {"a": 10, "b": 0.05, "c": 8}
    kernel = {
        "dt": 0.02,
        "constants": {name: {"guess": guess, "range": [0, np.inf]} for name, guess in guesses.items()},
        "stocks": {name: [-np.inf, np.inf] for name in "XY"},
        "transfer": [
            {"to": "X", "rate": "a * X"},
            {"from": "X", "to": "Y", "rate": "b * X * Y"},
            {"from": "Y", "rate": "c * Y"},
        ],
    }
    data = simulate(kernel, truth, {"X": [3, 1], "Y": [1, 0.5]}, 1000, noise=0.02, every=20)
    found = permea.fit({"kernel": kernel}, data=data).constants
    assert {name: x["value"] for name, x in found.items()} == pytest.approx(truth, rel=0.02)

"""Laws with kinks, and the band beyond the data."""

import numpy as np
import pandas as pd
import pytest
import sympy

import permea

SETTINGS = np.linspace(0.05, 1, 20)
DECAY = {
    "dt": 0.1,
    "stocks": {"A": [0, np.inf], "B": [0, np.inf]},
    "inputs": {"S": [0, 1]},
    "transfer": [{"from": "A", "to": "B", "rate": "k(S) * A"}],
}


def ramp(s):
    return np.clip(2 * (s - 0.35), 0, 0.7)


def decay_study(**closure):
    declared = {"of": "S", "domain": [0, 1], "range": [0, 1], "shape": "increasing"}
    return {"kernel": DECAY, "closure": {"k": declared | closure}}


def measured(law, first=0.5, **closure):
    """The fit of a law measured between `first` and 2, on a domain that reaches 20."""
    x = np.linspace(first, 2, 30)
    data = pd.DataFrame({"S": x, "y": law(x) + 0.002 * np.random.default_rng(0).normal(size=30)})
    declared = {"of": "S", "domain": [0, 20], "range": [0, np.inf], "search": False}
    return permea.fit({"closure": {"y": declared | closure}}, data=data)


def band(law, **closure):
    table = measured(law, **closure).laws["y"].table
    x, low, high = table["S"], table["low"], table["high"]
    assert ((low <= law(x) + 1e-9) & (law(x) - 1e-9 <= high))[(x < 0.45) | (x > 2.1)].all()
    return x, low, high


@pytest.mark.parametrize("end", [20, 1000])
def test_a_rising_law_may_level_off_or_soar_beyond_the_data(end):
    x, low, high = band(lambda s: 0.3 * s**2, domain=[0, end], shape="increasing", family="table")
    assert low[x > 2] == pytest.approx(1.2, abs=0.02) and np.isfinite(high).all()
    assert low[0] == 0 and high[0] == pytest.approx(0.075, abs=0.02)


def test_only_the_declarations_hold_the_band_beyond_the_data():
    x, low, high = band(lambda s: np.sqrt(s) / 5, range=[0, 3])
    assert (low[x > 3] == 0).all() and (high[x > 3] == 3).all()
    x, low, high = band(lambda s: np.sqrt(s) / 5, max_slope=1)
    assert high[-1] == pytest.approx(np.sqrt(2) / 5 + 18, abs=0.1)
    x, low, high = band(lambda s: np.sqrt(s) / 5, shape="increasing", through=[[9, 0.6]])
    assert high[(x > 3) & (x < 9)] == pytest.approx(0.6) and low[x > 9] == pytest.approx(0.6)
    x, low, high = band(lambda s: np.sqrt(s) / 5, shape=["increasing", "concave"])
    assert low[-1] == pytest.approx(np.sqrt(2) / 5, abs=0.01) and 1.5 < high[-1] < 2.2  # the tangent: 1.56
    x, low, high = band(lambda s: 0.3 * s**2, shape="convex")
    assert 19 < low[-1] < 23  # the tangent: 22.8


@pytest.mark.parametrize(("lift", "noise"), [(0, 0), (0.1, 0), (0, 0.01)])
def test_a_kinked_law_is_recovered_without_false_alarms(simulate, error_of, lift, noise):
    def truth(s):
        return lift + ramp(s)

    result = permea.fit(
        decay_study(), data=simulate(DECAY, {"k": truth}, {"S": SETTINGS, "A": 1}, 40, noise, 4)
    )
    law, true = result.laws["k"], truth(result.laws["k"].table["S"])
    assert error_of(law, truth) < (0.02 if noise else 0.005)
    assert np.mean((law.table["low"] - 1e-6 <= true) & (true <= law.table["high"] + 1e-6)) >= 0.9
    assert result.summary["starts"] == "exact"
    assert not any("beyond what it declares" in x or "slip" in x for x in result.warnings)


def test_a_step_contradicts_no_declaration(simulate):
    def truth(s):
        return np.where(s > 0.52, 0.6, 0.1) + 0.1 * s

    data = simulate(DECAY, {"k": truth}, {"S": SETTINGS, "A": 1}, 40, 0.01, 4)
    result = permea.fit(decay_study(family="table"), data=data)
    assert result.laws["k"](SETTINGS) == pytest.approx(truth(SETTINGS), abs=0.012)
    assert not result.warnings


def test_patterned_residuals_do_not_excuse_a_much_worse_formula(simulate, monkeypatch):
    monkeypatch.setattr("permea.closures.sharpening._ROUNDS", 0)  # so that the free-form law misfits
    result = permea.fit(decay_study(), data=simulate(DECAY, {"k": ramp}, {"S": SETTINGS, "A": 1}, 40, 0, 4))
    assert result.loss < 1.5 * result.summary["network_loss"]
    assert not any("slip" in x for x in result.warnings)


def test_a_formula_in_s_is_read_by_sympy_as_documented():
    formula, s = measured(lambda s: 0.3 * s**2).closures["y"]["formula"], sympy.Symbol("S")
    assert float(sympy.sympify(formula, locals={"S": s}).subs(s, 1)) == pytest.approx(0.3, abs=0.005)

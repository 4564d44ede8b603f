"""Runs as they are really recorded, and studies that are wrong."""

import numpy as np
import pandas as pd
import pytest

import permea
from permea.closures import learning


def test_gaps_unequal_lengths_and_shuffled_rows(transport, transport_runs, corey, error_of):
    data, random = transport_runs(noise=0), np.random.default_rng(0)
    data = data[(data.time == 0) | ((random.random(len(data)) < 0.6) & (data.time <= 2 + data.run))].copy()
    for stock in ("C_up", "C_down", "C_sorb"):
        data.loc[(data.time > 0) & (random.random(len(data)) < 0.3), stock] = np.nan
    data["time"] += 100 * data.run  # each run has its own clock
    result = permea.fit(transport, data=data.sample(frac=1, random_state=0))
    assert result.loss < 1e-15 and error_of(result.laws["k_rel"], corey) < 1e-7


def test_times_between_steps_are_interpolated(transport, transport_runs, corey, error_of):
    data = transport_runs(noise=0)
    between = (0.7 * data + 0.3 * data.shift(-1)).assign(run=data.run, S=data.S)[data.time < 5]
    result = permea.fit(transport, data=pd.concat([data[data.time == 0], between]))
    assert error_of(result.laws["k_rel"], corey) < 1e-7


def test_an_unobserved_stock_with_an_unknown_start(transport, transport_runs, corey, error_of):
    result = permea.fit(transport, data=transport_runs(noise=0.002).drop(columns="C_up"))
    assert error_of(result.laws["k_rel"], corey) < 0.02


@pytest.mark.parametrize("noisy", [False, True])
def test_noisy_starts_are_noticed(transport, transport_runs, corey, error_of, noisy):
    data = transport_runs(noisy_starts=noisy)
    data.loc[data.time == 0, ["C_down", "C_sorb"]] = 0
    result = permea.fit(transport, data=data)
    assert result.starts == ("noisy" if noisy else "exact")
    assert error_of(result.laws["k_rel"], corey) < 0.02


def test_each_column_has_its_own_noise(transport, transport_runs, corey, error_of):
    data, random = transport_runs(noise=0), np.random.default_rng(0)
    levels = {"C_up": 0.1, "C_down": 1e-4, "C_sorb": 0.01}
    for stock, level in levels.items():
        data[stock] += level * random.normal(size=len(data)) * (data.time > 0)
    result = permea.fit(transport, data=data)
    assert {name: x["noise"] for name, x in result.series.items()} == pytest.approx(levels, rel=0.2)
    assert error_of(result.laws["k_rel"], corey) < 3e-4


def test_a_large_study_starts_on_some_of_its_runs(transport, simulate, corey, error_of, monkeypatch):
    monkeypatch.setattr(learning, "_SUBSET", 600)
    settings = {"S": np.linspace(0.3, 0.95, 150), "C_up": 0.8}
    data = simulate(transport["kernel"], {"k_rel": corey}, settings, 10, noise=0.01, noisy_starts=True)
    result = permea.fit(transport, data=data)
    assert result.observations == 150 * 10 * 3 and error_of(result.laws["k_rel"], corey) < 0.01


def test_files_as_people_save_them(tmp_path):
    study = permea.example("saturation", tmp_path)
    clean = permea.fit(study)
    data = pd.read_csv(tmp_path / "saturation.csv").sample(frac=1, random_state=0)
    data.columns = ["Run", " Time (d)", "s [-]", "C up [mol/L]", "c_down", "C_SORB"]
    text = "Column test; March\n\n" + data.to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "saved.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    data.to_excel(tmp_path / "saved.xlsx", index=False, startrow=2)
    for name in ("saved.csv", "saved.xlsx"):
        result = permea.fit(study, data=tmp_path / name)
        assert result.closures["k_rel"]["formula"] == clean.closures["k_rel"]["formula"]
        assert result.observations == clean.observations and result.loss < 1e-20


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: x.drop(columns="S"), "unknown column 'S'"),
        (lambda x: x.rename(columns={"C_down": "C_dwon"}), "unknown column 'C_down'; did you mean 'C_dwon'"),
        (lambda x: x.assign(S=100 * x.S), "row 1: S is outside kernel.inputs.S"),
        (lambda x: x.assign(S=x.S + 1e-3 * x.time), "row 2: the input S changes within a run"),
        (lambda x: x.drop(columns="run"), "run"),
        (lambda x: x.assign(time=1e9 * x.time), "dt and the data's times share a unit"),
        (lambda x: x[x.time == 0], "no stock is observed after the start"),
        (lambda x: x.astype({"C_up": object}).replace({"C_up": {0.4: "<LOD"}}), "row 1: .* is not a number"),
    ],
)
def test_bad_data(transport, transport_runs, edit, message):
    with pytest.raises(permea.InputError, match=message):
        permea.fit(transport, data=edit(transport_runs()))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("closure.k_rel.shap=increasing", "unknown key 'shap'; did you mean 'shape'"),
        ("closure.k_rel.shape=rising", "unknown shape 'rising'"),
        ("closure.k_rel.through=[[0.3, 0.9], [0.8, 0.1]]", "no smooth law passes `through`"),
        ("closure.k_rel.through=[2, 0]", "outside the declared domain"),
        ("closure.k_rel.family=cory", "did you mean 'corey'"),
        ("closure.other.of=S", "closure.other: no transfer's rate calls it"),
        ("kernel.dt=0", "kernel.dt: input should be greater than 0"),
        ("kernel.transfer.0.to=C_dn", "kernel.transfer.0.to: unknown stock"),
        ("kernel.transfer.0.rate=__import__('os')", "not mathematics"),
        ("kernel.transfer.1.rate=log(-C_up)", "no finite result"),
        ("kernel.constants.v={guess = 5, range = [0, 1]}", "the guess 5 must lie in"),
        ("kernel.constants.S=1", "already a name"),
        ("data.noise.C_x=1", "data.noise: unknown observed series"),
    ],
)
def test_bad_studies(transport, transport_runs, override, message):
    with pytest.raises(permea.InputError, match=message):
        permea.fit(transport, data=transport_runs(), overrides=[override])


def test_noisy_starts_of_an_empty_stock_bias_nothing(transport, simulate, corey):
    transport["kernel"]["constants"]["k_ads"] = {"guess": 1, "range": [0, 2]}
    transport["closure"]["k_rel"] |= {"families": "corey", "search": False}
    settings, truth = {"S": np.linspace(0.3, 0.95, 150), "C_up": 0.8}, {"k_rel": corey, "k_ads": 0.35}
    data = simulate(transport["kernel"], truth, settings, 10, noise=0.02, noisy_starts=True)
    found = permea.fit(transport, data=data).constants["k_ads"]
    assert abs(found["value"] - 0.35) < 3 * found["std"]


def test_runs_that_the_proofs_do_not_cover_are_named(transport, transport_runs):
    result = permea.fit(transport, data=transport_runs(), overrides={"kernel.total": [0, 0.5]})
    assert "start outside kernel.total" in str(result)

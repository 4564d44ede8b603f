"""Verdicts on kernels whose answers are known by hand; counterexamples are replayed without permea."""

import json
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import permea
from permea.cli import app
from permea.expressions import parse
from permea.io.study_file import read_kernel
from permea.kernels.proofs.fitted import prove_fitted

POSITIVE = [0, inf]


def study(stocks, transfers, dt=0.1, closure=None, **kernel):
    transfer = [{k: v for k, v in zip(("from", "to", "rate"), t, strict=True) if v} for t in transfers]
    stocks = dict.fromkeys(stocks, POSITIVE) if isinstance(stocks, str) else stocks
    return {"kernel": {"dt": dt, "stocks": stocks, "transfer": transfer, **kernel}, "closure": closure or {}}


def column(dt=0.25):
    return study(
        {"A": POSITIVE, "B": POSITIVE, "Q": [0, "cap"]},
        [("A", "B", "0.9 * k(S) * A"), ("B", "Q", "0.35 * B * (cap - Q)")],
        dt,
        {"k": {"of": "S", "domain": [0.2, 1], "range": [0, 1], "shape": "increasing"}},
        constants={"cap": 0.6},
        inputs={"S": [0.2, 1]},
        total=[0, 1],
    )


def monod(dt=0.1, **declared):
    closure = {"mu": {"of": "C", "domain": [0, 2], "range": [0, 1], "shape": "increasing", **declared}}
    return study("CB", [("C", "B", "mu(C) * B")], dt, closure, total=[0, 2])


def verified(source, **options):
    try:
        return permea.verify(source, **options)
    except permea.NotConverged as error:
        return error.result


def failures(result):
    return {i["name"]: i for i in result.invariants if i["status"] != "proved"}


def replay(source, run):
    """The stocks that a counterexample reaches, by Python's own arithmetic."""
    scope = {**run["stocks"], **run["inputs"], **run["constants"], **vars(np), "min": min, "max": max}
    for name, points in run["closures"].items():
        scope[name] = lambda x, points=points: np.interp(x, *np.transpose(points))
    for step in range(1, run["steps"] + 1):
        for index, transfer in enumerate(source["kernel"]["transfer"]):
            if (step, index) == (run["steps"], run["before_transfer"]):
                break
            amount = eval(transfer["rate"].replace("^", "**"), scope) * run["dt"]
            for end, sign in (("from", -1), ("to", 1)):
                if end in transfer:
                    scope[transfer[end]] += sign * amount
    return {name: scope[name] for name in run["stocks"]}


SAFE = {
    "column": (column(), 1 / 0.9),
    "monod": (monod(through=[[0, 0]], max_slope=4), 1 / 8),
    "endless domain": (monod(through=[[0, 0]], max_slope=4, domain=POSITIVE), 1 / 8),
    "convex under its chord": (monod(through=[[0, 0]], shape="convex"), 1),
    "exchange": (study("AB", [("A", "B", "2*A - B")]), 0.5),
    "inflow and decay": (study({"A": [0, 3]}, [(None, "A", "1"), ("A", None, "A/2")]), 2),
    "logistic": (study({"N": [0, 5]}, [(None, "N", "2*N*(1 - N/5)")]), 0.5),
    "michaelis-menten": (study("SP", [("S", "P", "3*S/(0.5 + S)")]), 1 / 6),
    "second order": (study("AB", [("A", "B", "A^2")], total=[0, 4]), 1 / 4),
    "power": (study("AB", [("A", "B", "A^1.5")], total=[0, 4]), 1 / 2),
    "epidemic": (study("SIR", [("S", "I", "3*S*I"), ("I", "R", "I")], total=[0, 1]), 1 / 3),
    "arrhenius": (study("AB", [("A", "B", "exp(20 - 6000/T)*A")], inputs={"T": [280, 300]}), 1),
    "fitted constant": (
        study("AB", [("A", "B", "k*A")], constants={"k": {"guess": 1, "range": [0, 5]}}),
        0.2,
    ),
    "overdrawn and refilled": (study("A", [("A", None, "1"), (None, "A", "1")]), None),
    "source only": (study("A", [(None, "A", "1 + A")]), None),
}


@pytest.mark.parametrize("name", SAFE)
def test_safe_kernels_are_proved_up_to_their_largest_step(name):
    source, max_dt = SAFE[name]
    result = permea.verify(source)
    assert {i["status"] for i in result.invariants} == {"proved"}
    if max_dt is None:
        assert result.max_dt is None
    else:
        assert max_dt * (1 - 1e-3) <= result.max_dt <= max_dt * (1 + 1e-12)


UNSAFE = {
    "long step": (column(dt=1.2), "A", 0, inf),
    "barely too long": (column(dt=1.1112), "A", 0, inf),
    "monod undeclared": (monod(), "C", 0, inf),
    "no total": (study("AB", [("A", "B", "A*B")]), "A", 0, inf),
    "root": (study("AB", [("A", "B", "sqrt(A)")], total=[0, 1]), "A", 0, inf),
    "narrow window": (study("AB", [("A", "B", "where(0.31234 < A < 0.31235, 20, 1)*A")]), "A", 0, inf),
    "slow filling": (study({"A": [0, 1e6]}, [(None, "A", "1e-3")]), "A", 0, 1e6),
    "tiny units": (study("AB", [("A", "B", "11*A")], total=[0, 1e-12]), "A", 0, inf),
    "late": (study("AB", [(None, "B", "1"), ("A", None, "A*B")], total=[0, 1]), "A", 0, inf),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_counterexamples_replay(name):
    source, stock, low, high = UNSAFE[name]
    invariant = next(i for key, i in failures(verified(source)).items() if key.startswith(stock))
    run = invariant["counterexample"]
    assert invariant["status"] == "refuted"
    assert low <= run["stocks"][stock] <= high
    assert sum(run["stocks"].values()) <= source["kernel"].get("total", POSITIVE)[1]
    assert not low <= replay(source, run)[stock] <= high


def test_what_a_refutation_suggests_does_prove_it():
    result = verified(monod())
    advice = failures(result)["C >= 0 (non-negativity)"]["suggestions"][0]
    assert result.max_dt == 0
    assert "through = [[0, 0]] and max_slope = 5 " in advice
    assert permea.verify(monod(through=[[0, 0]], max_slope=5)).converged


def test_leaving_a_domain_and_dividing_by_zero_are_refuted():
    narrow = verified(monod(through=[[0, 0]], max_slope=4, domain=[0, 1.5]))
    assert failures(narrow)["the arguments of mu stay in its domain"]["counterexample"]["stocks"]["C"] > 1.5
    ratio = verified(study("AB", [("A", "B", "A*A/(A + B)")]))
    assert failures(ratio)["rates are defined"]["counterexample"]["stocks"] == {"A": 0, "B": 0}


def test_a_break_at_every_step_size_gives_no_largest_step():
    result = verified(study({"A": [0, 1]}, [(None, "A", "1")]))
    assert (result.max_dt, result.max_dt_timed_out) == (0, False)


def test_nothing_is_proved_without_time():
    assert {i["status"] for i in verified(column(), time_limit=1e-9).invariants} == {"unknown"}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (study({"A": [2, 3]}, [("A", None, "A")], total=[0, 1]), "no start lies"),
        (monod(through=[[0, 0], [1, 1]], max_slope=0.5), "no law has"),
    ],
)
def test_declarations_that_nothing_meets_are_refused(source, cause):
    with pytest.raises(permea.InputError, match=cause):
        permea.verify(source)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.permutations("ABC"), st.integers(1, 9), st.booleans()), min_size=1, max_size=3))
def test_random_kernels_never_break_what_is_proved(links):
    transfers = [(a, b, f"{k}*{a}" + f"*{c}" * bilinear) for (a, b, c), k, bilinear in links]
    source = study("ABC", transfers, dt=0.3, total=[0, 2])
    kernel, _ = read_kernel(source)
    invariants = {i.name[0]: i for i in prove_fitted(kernel, {}, {}, seconds=4)}
    starts = 2 * np.random.default_rng(0).dirichlet([0.3] * 4, 500).T
    for steps in (1, 2, 3):
        run = {"stocks": dict(zip("ABC", starts.copy(), strict=False)), "steps": steps, "dt": 0.3}
        reached = replay(
            source, {**run, "inputs": {}, "constants": {}, "closures": {}, "before_transfer": None}
        )
        assert all(reached[name].min() > -1e-9 for name in "ABC" if invariants[name].status == "proved")
    for name in "ABC":
        if invariants[name].status == "refuted":
            assert replay(source, invariants[name].counterexample)[name] < 0


@pytest.mark.parametrize(
    ("source", "law", "status"),
    [
        (column(), "((S - 0.2)/0.8)^3", "proved"),
        (column(dt=2), "0.5*((S - 0.2)/0.8)^2.4", "proved"),
        (column(dt=1), "1.2*((S - 0.2)/0.8)^3", "refuted"),  # the declared range must not be trusted
        (monod(), "0.8*C/(0.2 + C)", "proved"),
        (monod(domain=POSITIVE), "0.8*C/(0.2 + C)", "proved"),
        (monod(), "0.8*(1 - exp(-5*C))", "proved"),
        (monod(), "0.8*C^1.7/(0.3 + C^1.7)", "proved"),
        (monod(), "where(C < 0.2, 4*C, 0.8)", "proved"),
        (monod(), "0.8*C/(0.1 + C)", "refuted"),
        (monod(through=[[0, 0]], max_slope=4), "0.5*C^0.5", "refuted"),
    ],
)
def test_the_fitted_law_decides(source, law, status):
    kernel, _ = read_kernel(source)
    closure = kernel.closures[0]
    invariants = prove_fitted(kernel, {}, {closure.name: parse(law, "law", closure.arguments)})
    assert invariants[1].status == status
    assert status == "refuted" or {i.status for i in invariants} == {"proved"}


def test_a_fitted_law_that_does_not_stop_is_told_what_to_declare():
    kernel, _ = read_kernel(monod())
    refuted = prove_fitted(kernel, {}, {"mu": parse("0.1 + 0.2*C", "law", ["C"])})[1]
    assert "[closure.mu] declare through = [[0, 0]]" in refuted.suggestions[0]


def test_the_command_on_the_notebook(shared, tmp_path):
    command = ["verify", str(shared / "cases/notebook.toml"), "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert permea.load(tmp_path / "out").max_dt == pytest.approx(1.111, abs=2e-4)
    refuted = CliRunner().invoke(app, [*command, "--set", "kernel.dt=1.2"])
    assert refuted.exit_code == 3
    assert "refuted  C_up >= 0" in refuted.stdout
    assert not json.loads((tmp_path / "out/summary.json").read_text())["converged"]

import tomllib

import numpy as np
import pandas as pd
import pytest

import permea


def _simulate(kernel, truth, runs, steps, noise=0.0, every=1, noisy_starts=False, seed=0):
    """A long table of runs, stepped by Python itself and so independent of the rollout."""
    count, random = max(map(np.size, runs.values())), np.random.default_rng(seed)
    scope = kernel.get("constants", {}) | truth | {name: np.zeros(count) for name in kernel["stocks"]}
    scope |= {name: np.zeros(count) + value for name, value in runs.items()}
    history = [dict(scope)]
    for _ in range(steps):
        for transfer in kernel["transfer"]:
            amount = kernel["dt"] * eval(transfer["rate"], {}, scope)
            for end, sign in (("from", -1), ("to", 1)):
                if end in transfer:
                    scope[transfer[end]] = scope[transfer[end]] + sign * amount
        history.append(dict(scope))
    times = kernel["dt"] * np.arange(steps + 1)[::every]
    table = {"run": np.repeat(np.arange(count), len(times)), "time": np.tile(times, count)}
    table |= {name: np.repeat(scope[name], len(times)) for name in kernel.get("inputs", {})}
    for name in kernel["stocks"]:
        exact = np.array([state[name] for state in history[::every]]).T
        errors = noise * np.abs(exact).max() * random.normal(size=exact.shape)
        errors[:, 0] *= noisy_starts
        table[name] = (exact + errors).ravel()
    return pd.DataFrame(table)


@pytest.fixture(scope="session")
def simulate():
    return _simulate


def _example(name, folder):
    study = tomllib.loads(permea.example(name, folder).read_text())
    del study["data"]["file"]
    return study


@pytest.fixture
def transport(tmp_path):
    """The bundled study of a law of an input, without its data."""
    return _example("saturation", tmp_path)


@pytest.fixture
def growth(tmp_path):
    """The bundled study of a law of a stock and an unknown constant, without its data."""
    return _example("growth", tmp_path)


@pytest.fixture(scope="session")
def corey():
    return lambda s: 0.8 * ((s - 0.2) / 0.8) ** 2.3


@pytest.fixture
def transport_runs(transport, corey):
    """Makes eight runs of one shape, so that the tests share a compiled rollout."""

    def runs(law=corey, noise=0.01, top=0.95, **options):
        settings = {"S": np.linspace(0.3, top, 8), "C_up": np.linspace(0.4, 1, 8)}
        truth = {"k_rel": law, "v": 0.9, "k_ads": 0.35, "Q_max": 0.6}
        return _simulate(transport["kernel"], truth, settings, 20, noise, **options)

    return runs


@pytest.fixture(scope="session")
def error_of():
    """A law's largest error over the data, as a share of its range there."""

    def error(law, truth):
        points = np.meshgrid(*(np.linspace(*ends, 40) for ends in law.data_range))
        return np.abs(law(*points) - truth(*points)).max() / np.ptp(truth(*points))

    return error

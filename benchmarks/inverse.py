"""Fits inside a flow problem, beside the classical way, on data from independent solvers.

python benchmarks/inverse.py [zones field closure tracer isotherm coverage]

Times are in seconds. `isotherm` (3 minutes) and `coverage` (6 minutes) run only if named.
`tracer` and `isotherm` read the SPE10 layer from ../shared.
"""

import argparse
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from inverse_peers import Elements, Upwind, rotated
from scipy.interpolate import RBFInterpolator
from scipy.optimize import least_squares
from timing import timed

import permea

Random = np.random.Generator
LAYER = Path(__file__).resolve().parents[2] / "shared/data/spe10_model2/layer_permx.txt"
UNIT = (1.0, 1.0)


def example(name: str) -> tuple[dict[str, Any], pd.DataFrame]:
    with tempfile.TemporaryDirectory() as folder:
        path = permea.example(name, folder)
        return tomllib.loads(path.read_text(encoding="utf-8")), pd.read_csv(path.with_suffix(".csv"))


def row(job: str, measure: str, peer: str, ours: tuple[float, float], theirs: tuple[float, float]) -> str:
    """Each pair is an error and a time."""
    figures = f"{ours[0]:.2g} | {ours[1]:.1f} | {peer} | {theirs[0]:.2g} | {theirs[1]:.1f}"
    return f"| {job} | {measure} | {figures} | {theirs[1] / ours[1]:.2g} |"


def bell(mesh: Elements, x: float, y: float, width: float) -> np.ndarray:
    return np.exp(-((mesh.x - x) ** 2 + (mesh.y - y) ** 2) / width)


def zone_pressures(mesh: Elements, numbers: np.ndarray) -> np.ndarray:
    """Of the `zones` example, for its six constants."""
    size, ratio, angle = np.moveaxis(numbers.reshape(2, 3)[(mesh.x > 0.5).astype(int)], -1, 0)
    load = mesh.load(100 * bell(mesh, 0.3, 0.4, 0.01) + 50 * bell(mesh, 0.7, 0.6, 0.01))
    return mesh.solve(rotated(size, size / ratio, angle), load)


def zones() -> Iterator[str]:
    (study, data), truth = example("zones"), np.array([2, 5, 0.5, 0.5, 3, -0.6])

    def classical() -> np.ndarray:
        mesh, lowest = Elements(UNIT, (128, 128)), [0, 1, -np.inf] * 2
        probes, measured = mesh.probes(data[["x", "y"]].to_numpy()), data.pressure.to_numpy()
        start, options = [1.0, 2.0, 0.0] * 2, {"bounds": (lowest, np.inf), "ftol": 1e-4}
        return least_squares(lambda x: probes @ zone_pressures(mesh, x) / measured - 1, start, **options).x

    def ours() -> np.ndarray:
        return np.array([x["value"] for x in permea.fit(study, data=data).constants.values()])

    results = [(abs(found / truth - 1).max(), seconds) for found, seconds in map(timed, (ours, classical))]
    yield row("K in two regions, 128x128", "worst relative error", "least squares, scikit-fem", *results)


def aquifer_pressures(mesh: Elements, log_k: np.ndarray) -> np.ndarray:
    """Of the `aquifer` example's three tests."""
    wells, x = np.array([[250.0, 400], [500, 150], [750, 400]]), mesh.basis.doflocs[0]
    given = np.select([x == 0, x == 1000], [20, 15], np.nan)
    return mesh.solve(rotated(np.exp(log_k), np.exp(log_k), 0), -300 * mesh.probes(wells).toarray(), given)


def field() -> Iterator[str]:
    study, data = example("aquifer")
    result, seconds = timed(lambda: permea.fit(study, data=data))
    centres = result.extras["centres"]
    x, y = centres.T
    truth = np.log(50) + 1.2 * np.sin(x / 170) * np.cos(y / 130) + 0.6 * np.sin((x + y) / 260)

    def pilot_points() -> np.ndarray:
        mesh = Elements((1000, 600), (100, 60))
        pilots = np.stack(np.meshgrid(np.linspace(0, 1000, 7), np.linspace(0, 600, 5)), -1).reshape(-1, 2)
        spread = RBFInterpolator(pilots, np.eye(len(pilots)))
        shapes = spread(np.column_stack([mesh.x.ravel(), mesh.y.ravel()])).reshape(*mesh.x.shape, -1)
        probes = mesh.probes(data[["x", "y"]].to_numpy()[: len(data) // 3])

        def residual(values: np.ndarray) -> np.ndarray:
            predicted = (aquifer_pressures(mesh, shapes @ values) @ probes.T).ravel()
            return np.append((predicted - data.pressure) / 0.02, values - values.mean())

        return spread(centres) @ least_squares(residual, np.full(len(pilots), np.log(20)), ftol=1e-2).x

    found, their_seconds = timed(pilot_points)
    errors = [np.sqrt(np.mean((log_k - truth) ** 2)) for log_k in (result.extras["log_k"], found)]
    peer = "35 pilot points, scikit-fem"
    yield row(
        "Smooth field, 100x60", "RMS error of ln K", peer, (errors[0], seconds), (errors[1], their_seconds)
    )


def swelling_pressures(mesh: Elements, rate: float, k: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    tensors = rotated(1, 0.1, np.full(mesh.x.shape, np.pi / 6))
    return mesh.picard(tensors, mesh.load(rate * bell(mesh, 0.5, 0.5, 0.02)), k)


def closure() -> Iterator[str]:
    (study, data), u = example("swelling"), np.linspace(0, 3, 61)
    study["kernel"]["cells"] = 48

    def classical() -> np.ndarray:
        mesh = Elements(UNIT, (48, 48))
        runs = [(q, mesh.probes(run[["x", "y"]].to_numpy())) for q, run in data.groupby("q")]

        def residual(x: np.ndarray) -> np.ndarray:
            found = [at @ swelling_pressures(mesh, q, lambda u: np.exp(x[0] + x[1] * u)) for q, at in runs]
            return np.concatenate(found) / data.pressure - 1

        level, slope = least_squares(residual, [0.5, 0.5], ftol=1e-3, diff_step=1e-4).x
        return np.exp(level + slope * u)

    found = map(timed, (lambda: permea.fit(study, data=data).laws["k"](u), classical))
    results = [(abs(k / np.exp(0.8 * u) - 1).max(), seconds) for k, seconds in found]
    yield row(
        "Learning k(u), 48x48", "worst relative error", "least squares on Picard, told the family", *results
    )


def langmuir(concentration: np.ndarray, slope: float = 0.6, affinity: float = 2.0) -> np.ndarray:
    return slope * concentration / (1 + affinity * concentration)


class Layer:
    """A pulse through a layer of SPE10's second model."""

    def __init__(self) -> None:
        k = np.array(LAYER.read_text(encoding="utf-8").split(), dtype=float).reshape(220, 60).T
        self.peer, self.times = Upwind(k, (1200, 2200)), np.linspace(0, 30_000, 101)[1:]
        self.problem: dict[str, Any] = {
            "domain": {"box": [[0, 1200], [0, 2200]]},
            "permeability": {"cells": k},
            "boundary": [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}],
            "tracer": {"porosity": 0.2, "bulk_density": 1.6, "inlet": [[0, 1], [8000, 0]], "until": 30_000},
        }

    def explicit(self, *isotherm: float, courant: float = 1.0) -> np.ndarray:
        return self.peer.breakthrough(0.2, lambda c: 1.6 * langmuir(c, *isotherm), 8000, self.times, courant)


def tracer() -> Iterator[str]:
    layer, known = Layer(), {"tracer.sorbed": "0.6 * C / (1 + 2 * C)"}
    (theirs, their_seconds), halved = timed(layer.explicit), layer.explicit(courant=0.5)
    result, seconds = timed(lambda: permea.solve(layer.problem, overrides=known))
    ours = np.interp(layer.times, result.breakthrough.time, result.breakthrough.concentration_xmax)
    errors = [abs(curve - (2 * halved - theirs)).max() for curve in (ours, theirs)]
    results = zip(errors, (seconds, their_seconds), strict=True)
    yield row("Breakthrough, SPE10 layer", "worst error in C, from time steps", "explicit upwind", *results)


def isotherm() -> Iterator[str]:
    layer, c = Layer(), np.linspace(0, 1, 101)
    measured = np.random.default_rng(0).normal(layer.explicit(), 0.005)
    study = {**layer.problem, "kernel": {"type": "flow"}, "closure": {"sorbed": {"of": "C"}}}
    data = pd.DataFrame({"time": layer.times, "concentration_xmax": measured})

    def classical() -> np.ndarray:
        options = {"ftol": 1e-2, "diff_step": 1e-3, "bounds": (0, 5)}
        return langmuir(c, *least_squares(lambda x: layer.explicit(*x) - measured, [1, 1], **options).x)

    found = map(timed, (lambda: permea.fit(study, data=data).laws["sorbed"](c), classical))
    results = [(abs(law - langmuir(c)).max() / langmuir(c).max(), seconds) for law, seconds in found]
    peer = "least squares on explicit upwind, told the family"
    yield row("Learning an isotherm, SPE10 layer", "worst error over greatest value", peer, *results)


def zones_covered(random: Random) -> np.ndarray:
    """New constants, points and noise."""
    truth = np.column_stack(
        [3 ** random.uniform(-1, 1, 2), random.uniform(2, 10, 2), random.uniform(-1.2, 1.2, 2)]
    )
    mesh, points = Elements(UNIT, (64, 64), quadratic=True), random.uniform(0.05, 0.95, (30, 2))
    pressure = mesh.probes(points) @ zone_pressures(mesh, truth) * random.normal(1, 0.01, 30)
    data = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "pressure": pressure})
    found = pd.DataFrame(permea.fit(example("zones")[0], data=data).constants).T
    errors = found["value"].to_numpy(float).reshape(2, 3) - truth
    errors[:, 2] = (errors[:, 2] + np.pi / 2) % np.pi - np.pi / 2
    return abs(errors.ravel()) <= 1.96 * found["std"].to_numpy(float)


def field_covered(random: Random) -> np.ndarray:
    """A new field with a Gaussian covariance, which is not the one that the fit assumes."""
    waves, phases = (
        random.normal(0, 1 / random.uniform(100, 300), (2, 100)),
        random.uniform(0, 2 * np.pi, 100),
    )

    def truth(points: np.ndarray) -> np.ndarray:
        return np.log(50) + 0.8 * np.sqrt(2 / 100) * np.cos(points @ waves + phases).sum(axis=-1)

    (study, data), mesh = example("aquifer"), Elements((1000, 600), (60, 36), quadratic=True)
    probes = mesh.probes(data[["x", "y"]].to_numpy()[: len(data) // 3])
    exact = (aquifer_pressures(mesh, truth(np.stack([mesh.x, mesh.y], axis=-1))) @ probes.T).ravel()
    maps = permea.fit(study, data=data.assign(pressure=random.normal(exact, 0.02))).extras
    return abs(maps["log_k"] - truth(maps["centres"])) <= 1.96 * maps["log_k_std"]


def band_covers(study: dict[str, Any], data: pd.DataFrame, truth: Callable[..., np.ndarray]) -> np.ndarray:
    (law,) = permea.fit(study, data=data).laws.values()
    x = law.table[law.closure.arguments[0]]
    inside = (law.table["low"] <= truth(x)) & (truth(x) <= law.table["high"])
    return inside[(x > law.data_range[0][0]) & (x <= law.data_range[0][1])]


def closure_covered(random: Random) -> np.ndarray:
    a, b, n = random.uniform([0.8, 1, 1], [2, 2, 2])
    (study, data), mesh = example("swelling"), Elements(UNIT, (32, 32), quadratic=True)
    study["closure"]["k"].pop("domain")

    def truth(u: np.ndarray) -> np.ndarray:
        return a + b * abs(u) ** n

    runs = data.groupby("q")
    exact = [mesh.probes(run[["x", "y"]].to_numpy()) @ swelling_pressures(mesh, q, truth) for q, run in runs]
    noisy = np.concatenate(exact) * random.normal(1, 0.01, len(data))
    return band_covers(study, data.assign(pressure=noisy), truth)


def isotherm_covered(random: Random) -> np.ndarray:
    isotherm, (study, data) = random.uniform([0.2, 0.5], [1, 5]), example("plume")
    x, y = (np.indices((60, 30)) + 0.5) / 3
    peer = Upwind(5 * np.exp(1.5 * np.sin(x / 2) * np.cos(y) + np.sin(y / 1.5)), (20, 10))
    exact = peer.breakthrough(0.25, lambda c: 1.6 * langmuir(c, *isotherm), 60, data.time.to_numpy(), 0.05)
    noisy = data.assign(concentration_xmax=random.normal(exact, 0.005))
    return band_covers(study, noisy, lambda c: langmuir(c, *isotherm))


def coverage() -> Iterator[str]:
    trials = {
        "constants of two regions": (zones_covered, 50),
        "ln K, cell by cell": (field_covered, 20),
        "k(u)": (closure_covered, 20),
        "isotherm": (isotherm_covered, 20),
    }
    for name, (trial, repeats) in trials.items():
        shares, refused = [], 0
        for seed in range(repeats):
            try:
                shares.append(trial(np.random.default_rng(seed)).mean())
            except permea.NotConverged:
                refused += 1
        yield f"| {name} | {len(shares)} | {refused} | {np.mean(shares):.1%} |"


def main() -> None:
    jobs = {job.__name__: job for job in (zones, field, closure, tracer, isotherm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["zones", "field", "closure", *["tracer"] * LAYER.exists()]
    )
    arguments = parser.parse_args()
    if chosen := [jobs[name] for name in arguments.parts if name != "coverage"]:
        print("| job | error is | our error | our time | peer | its error | its time | its time over ours |")
        print("|---" * 8 + "|")
        for job in chosen:
            print(*job(), sep="\n", flush=True)
    if "coverage" in arguments.parts:
        print("\n| 95% intervals of | fits | not converged | hold the truth |\n|---|---|---|---|")
        for line in coverage():
            print(line, flush=True)


if __name__ == "__main__":
    main()

"""How often `fit` recovers a law from runs with 1% noise, and how often its band covers the truth.

python benchmarks/discovery.py [--first SEED] [--full]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

import permea

Law = Callable[[np.ndarray], np.ndarray]
Random = np.random.Generator
STEPS, DT, NOISE = 30, 0.25, 0.01


@dataclass(frozen=True)
class Case:
    """A flows to B at `rate(law)`, and B to C at 0.3 B. The law's argument is an input, or A itself."""

    name: str
    law: Law
    closure: dict[str, Any]
    settings: np.ndarray  # the input or the starting A, by run

    def study(self) -> dict[str, Any]:
        argument = self.closure["of"]
        kernel = {
            "dt": DT,
            "stocks": {name: [0, np.inf] for name in "ABC"},
            "inputs": {} if argument == "A" else {argument: self.closure["domain"]},
            "total": [0, 10],
            "transfer": [
                {"from": "A", "to": "B", "rate": "f(A)" if argument == "A" else f"f({argument}) * A"},
                {"from": "B", "to": "C", "rate": "0.3 * B"},
            ],
        }
        return {"kernel": kernel, "closure": {"f": self.closure}}

    def data(self, random: Random, proportional: bool, noisy_starts: bool) -> pd.DataFrame:
        argument, count = self.closure["of"], len(self.settings)
        a, b, c = (self.settings if argument == "A" else np.ones(count)), np.zeros(count), np.zeros(count)
        states = [(a, b, c)]
        for _ in range(STEPS):
            moved = DT * (self.law(a) if argument == "A" else self.law(self.settings) * a)
            onward = DT * 0.3 * (b + moved)
            a, b, c = a - moved, b + moved - onward, c + onward
            states.append((a, b, c))
        exact = np.array(states).transpose(1, 2, 0)
        size = exact if proportional else exact.max(axis=(1, 2), keepdims=True)
        errors = NOISE * size * random.normal(size=exact.shape)
        errors[:, :, 0] *= noisy_starts
        index = {
            "run": np.repeat(np.arange(count), STEPS + 1),
            "time": np.tile(DT * np.arange(STEPS + 1), count),
        }
        stocks = dict(zip("ABC", (exact + errors).reshape(3, -1), strict=True))
        return pd.DataFrame({**index, argument: np.repeat(self.settings, STEPS + 1), **stocks})


def saturation(name: str, law: Law, random: Random, shape: str | None = "increasing") -> Case:
    closure = {"of": "S", "domain": [0.2, 1.0], "range": [0, 1], **({"shape": shape} if shape else {})}
    settings = np.linspace(random.uniform(0.22, 0.35), random.uniform(0.85, 1.0), random.integers(10, 20))
    return Case(name, lambda s: law((s - 0.2) / 0.8), closure, settings)


def uptake(name: str, law: Law, shape: str | None = "increasing") -> Case:
    closure = {"of": "A", "domain": [0, 10], "range": [0, 3], "through": [[0, 0]], "max_slope": 4}
    return Case(name, law, closure | ({"shape": shape} if shape else {}), np.linspace(1, 8, 8))


def thermal(name: str, law: Law, shape: str | None = "increasing") -> Case:
    closure = {"of": "T", "domain": [0, 45], "range": [0, 3], **({"shape": shape} if shape else {})}
    return Case(name, law, closure, np.linspace(3, 40, 14))


def in_families(random: Random) -> list[Case]:
    k, n, m, half, q = (
        random.uniform(*ends) for ends in [(0.5, 1), (1.5, 4), (0.4, 0.8), (0.7, 3), (1.5, 2.6)]
    )
    return [
        saturation("corey", lambda s: k * s**n, random),
        saturation("brooks_corey", lambda s: s ** (3 + 2 / n), random),
        saturation("van_genuchten_mualem", lambda s: s**0.5 * (1 - (1 - s ** (1 / m)) ** m) ** 2, random),
        saturation("let", lambda s: k * s**n / (s**n + half * (1 - s) ** q), random),
        saturation("linear", lambda s: 0.1 + 0.8 * k * s, random),
        saturation("falling corey", lambda s: k * (1 - s) ** n, random, "decreasing"),
        uptake("monod", lambda a: k * a / (half + a)),
        uptake("hill", lambda a: k * a**n / (half**n + a**n)),
        uptake("freundlich", lambda a: 0.1 * k * a ** (0.7 + m)),
        thermal("q10", lambda t: 0.2 * k * q ** ((t - 20) / 10)),
        thermal("arrhenius", lambda t: 0.2 * k * np.exp(2000 * n * (1 / 293.15 - 1 / (t + 273.15)))),
    ]


def in_no_family(random: Random) -> list[Case]:
    k, n, c, half = (random.uniform(*ends) for ends in [(0.5, 0.95), (1.5, 4), (0.35, 0.65), (0.7, 3)])
    return [
        saturation(
            "two steps", lambda s: k * (2 + np.tanh(9 * (s - 0.25)) + np.tanh(9 * (s - 0.7))) / 4, random
        ),
        saturation("wavy", lambda s: k * (s + 0.12 * np.sin(2 * np.pi * s)), random),
        saturation("hump", lambda s: k * 4 * s * (1 - s) * np.exp(-c * s), random, None),
        saturation("threshold", lambda s: k * np.maximum(s - c / 2, 0) ** 1.2, random),
        saturation("weibull", lambda s: k * (1 - np.exp(-((s / c) ** n))), random),
        uptake("haldane", lambda a: 2 * k * a / (half + a + a**2 / n), None),
        uptake("two sites", lambda a: k * a / (0.4 + a) + 0.01 * n * a**2),
        uptake("tanh", lambda a: k * np.tanh(a / half)),
        thermal("optimum", lambda t: k * np.exp(-(((t - 50 * c) / 11) ** 2)), None),
        thermal("cardinal", lambda t: k * (t / 30) ** 2 * (1 - np.exp(0.1 * n * (t - 45))), None),
    ]


def fitted(case: Case, data: pd.DataFrame) -> Any:
    try:
        return permea.fit(case.study(), data=data)
    except permea.NotConverged as shortfall:
        return shortfall.result


def recovery(seeds: range) -> Iterator[str]:
    yield (
        "| seed | law | recommended | error over the data, % of range | converged | CPU s |\n"
        + "|---" * 6
        + "|"
    )
    recovered = 0
    for seed in seeds:
        random = np.random.default_rng(seed)
        cases = in_no_family(random) if seed % 3 == 2 else in_families(random)
        case = cases[(seed // 3 if seed % 3 == 2 else seed - seed // 3) % len(cases)]
        data, start = (
            case.data(random, proportional=seed % 2 == 1, noisy_starts=seed % 4 > 1),
            time.process_time(),
        )
        result, seconds = fitted(case, data), time.process_time() - start
        law = result.laws["f"]
        x = np.linspace(*law.data_range[0], 200)
        error = np.abs(law(x) - case.law(x)).max() / np.ptp(case.law(x))
        recovered += error <= 0.02
        cells = seed, case.name, law.family, f"{100 * error:.2f}", result.converged, f"{seconds:.1f}"
        yield f"| {' | '.join(map(str, cells))} |"
    yield f"\n{recovered} of {len(seeds)} are within 2%.\n"


def coverage(repeats: int, first: int) -> Iterator[str]:
    yield "| law | runs | whole domain | range of the data | measured settings | Corey's n |"
    yield "|---" * 6 + "|"
    random = np.random.default_rng(first)
    families, others = in_families(random), in_no_family(random)
    few = [replace(families[0], settings=0.32 + 0.52 * np.linspace(0, 1, count)) for count in (3, 8)]
    for case in (*few, families[0], families[6], others[1]):
        shares, argument = [], case.closure["of"]
        exponent = np.log2(case.law(1.0) / case.law(0.6))
        for repeat in range(repeats):
            result = fitted(case, case.data(random, proportional=repeat % 2 == 1, noisy_starts=False))
            law, error = result.laws["f"], result.closures["f"]["parameter_std"].get("n")
            x, ((low, high),) = law.table[argument], law.data_range
            covered = (law.table["low"] - 1e-12 <= case.law(x)) & (case.law(x) <= law.table["high"] + 1e-12)
            measured = np.abs(x[:, None] - case.settings).argmin(axis=0)
            inside = law.family == case.name == "corey" and abs(law.parameters["n"] - exponent) < 1.96 * error
            shares.append(
                [np.mean(y) for y in (covered, covered[(x >= low) & (x <= high)], covered[measured], inside)]
            )
        cells = [f"{share:.1%}" if share else "" for share in np.mean(shares, axis=0)]
        yield f"| {case.name} | {len(case.settings)} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first of the 20 seeds")
    parser.add_argument(
        "--full", action="store_true", help="also measure coverage, over 200 repeats of five studies"
    )
    options = parser.parse_args()
    for line in recovery(range(options.first, options.first + 20)):
        print(line, flush=True)
    for line in coverage(200, options.first) if options.full else ():
        print(line, flush=True)

"""The time and memory of `permea fit`, each a whole command in a new process.

python benchmarks/fitting.py [--full]
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from timing import command, timed

import permea
from permea.closures.learning import train_free_form
from permea.io.study_file import read_study
from permea.progress import silent

NOTEBOOK_SECONDS, NOTEBOOK_TRAINING_SECONDS = 42.0, 38.0  # the notebook's own, on two cores
STEPS = 100


def measured(study: Path, cache: Path, *options: str) -> tuple[str, float]:
    """Cells of a table's row, and the wall time."""
    out = study.parent / "out"
    run = command("fit", study, "--out", out, *options, JAX_COMPILATION_CACHE_DIR=str(cache))
    (law,) = json.loads((out / "summary.json").read_text())["closures"].values()
    shutil.rmtree(out)
    return f"{run.seconds:.1f} | {run.gigabytes:.2f} | {run.status} | `{law['formula'][:60]}`", run.seconds


def saturation_runs(count: int, random: np.random.Generator) -> tuple[dict[str, np.ndarray], Callable]:
    saturation = random.uniform(0.25, 0.98, count)

    def step(up: np.ndarray, down: np.ndarray, sorbed: np.ndarray) -> tuple[np.ndarray, ...]:
        moved = 0.25 * 0.9 * ((saturation - 0.2) / 0.8) ** 3 * up
        held = 0.25 * 0.35 * (down + moved) * (0.6 - sorbed)
        return up - moved, down + moved - held, sorbed + held

    starts = {"C_up": random.uniform(0.3, 1, count), "C_down": np.zeros(count), "C_sorb": np.zeros(count)}
    return {"S": saturation, **starts}, step


def growth_runs(count: int, random: np.random.Generator) -> tuple[dict[str, np.ndarray], Callable]:
    def step(food: np.ndarray, biomass: np.ndarray, dead: np.ndarray) -> tuple[np.ndarray, ...]:
        eaten = 0.1 * 0.7 * food / (1.5 + food) * biomass
        died = 0.1 * 0.05 * (biomass + eaten)
        return food - eaten, biomass + eaten - died, dead + died

    starts = {"C": random.uniform(1, 9, count), "B": random.uniform(0.1, 0.5, count)}
    return {**starts, "dead": np.zeros(count)}, step


def write_runs(path: Path, example: str, count: int, noise: float, noisy_starts: bool) -> None:
    random = np.random.default_rng(0)
    make, dt = {"saturation": (saturation_runs, 0.25), "growth": (growth_runs, 0.1)}[example]
    columns, step = make(count, random)
    stocks = list(columns)[-3:]
    states = [tuple(columns[name] for name in stocks)]
    for _ in range(STEPS):
        states.append(step(*states[-1]))
    exact = np.array(states).transpose(1, 2, 0)
    errors = noise * exact.max(axis=(1, 2), keepdims=True) * random.normal(size=exact.shape)
    errors[:, :, 0] *= noisy_starts
    table = {"run": np.repeat(np.arange(count), STEPS + 1), "time": np.tile(dt * np.arange(STEPS + 1), count)}
    table |= {name: np.repeat(x, STEPS + 1) for name, x in columns.items()}
    table |= dict(zip(stocks, (exact + errors).reshape(3, -1), strict=True))
    pd.DataFrame(table).to_csv(path, index=False, float_format="%.12g")


def training_seconds(study: Path) -> float:
    """Of the free-form law, once the rollout is compiled."""
    model = read_study(study)[0]
    return timed(lambda: train_free_form(model, np.random.default_rng(0), silent), repeats=4)[1]


def report(folder: Path, full: bool) -> Iterator[str]:
    studies = {name: permea.example(name, folder) for name in ("saturation", "growth")}
    yield "| fit | seconds | peak GB | exit | law |\n" + "|---" * 5 + "|"
    cells, cold = measured(studies["saturation"], folder / "kept")
    yield f"| the notebook's case, cold cache | {cells} |"
    yield f"| the same, warm cache | {measured(studies['saturation'], folder / 'kept')[0]} |"
    cases = [("saturation", 1000, 0.01, False), ("saturation", 10_000, 0.01, False)]
    more = [("saturation", 10_000, 0.0, False), ("saturation", 10_000, 0.01, True)]
    more += [("growth", 10_000, 0.01, False), ("growth", 10_000, 0.01, True)]
    for index, (example, count, noise, noisy_starts) in enumerate(cases + more * full):
        write_runs(folder / "runs.csv", example, count, noise, noisy_starts)
        cells, _ = measured(studies[example], folder / f"cold{index}", "--data", str(folder / "runs.csv"))
        title = f"{example}, {count:,} runs of {STEPS} steps, {noise:.0%} noise"
        yield f"| {title}{', noisy starts' * noisy_starts} | {cells} |"
    training = training_seconds(studies["saturation"])
    yield (
        f"\nThe cold command is {NOTEBOOK_SECONDS / cold:.1f} times as fast as the notebook's "
        f"{NOTEBOOK_SECONDS:g} s. Training takes {training:.3f} s once compiled, "
        f"{NOTEBOOK_TRAINING_SECONDS / training:.0f} times as fast as its {NOTEBOOK_TRAINING_SECONDS:g} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="more kinds of study with 10,000 runs")
    with tempfile.TemporaryDirectory() as scratch:
        for line in report(Path(scratch), parser.parse_args().full):
            print(line, flush=True)

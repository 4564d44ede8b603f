"""Error against wall time for permea and its peers, one process after another.

python benchmarks/peers                      case 1b, one seed, two minutes
python benchmarks/peers --full               the four smooth cases and two moved ones, three seeds, hours
python benchmarks/peers --random 10          pinn against jinns on random problems

Every time counts from the launch of the process, so with imports and compilation, and from an empty
compilation cache unless it says "warm". The peers are told where the sources are, and the true error
stops their training; permea is told neither.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import results
import sympy
from task import GRIDS, Problem, centres

from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.referee import Referee

CENTRED = [(0.5, 0.5, 0.02, 1000.0)]
CASES = {
    problem.name: problem
    for problem in (
        Problem("1a", 1e-3, 0.0, CENTRED),
        Problem("1b", 1e-3, np.pi / 6, CENTRED),
        Problem("2a", 0.1, None, CENTRED),
        Problem("2b", 1e-3, None, CENTRED),
        Problem("1-moved", 1e-3, 1.9, [(0.37, 0.61, 0.02, 1000.0)]),
        Problem("2-moved", 1e-3, None, [(0.62, 0.33, 0.02, 1000.0)]),
    )
}
PEERS = ("pinn", "pinn-warm", "jinns", "jinns-decay", "deepxde", "torch", "pinn-mono", "skfem", "fipy", "fv")
UNSEEDED = ("torch", "pinn-mono", "skfem", "fipy", "fv")  # their time does not depend on the seed


def random_problem(number: int) -> Problem:
    """Any angle or the rotating field, ratios from 10 to 1000, and one or two sources or sinks."""
    random = np.random.default_rng([8, number])
    sources = []
    for sign in (1, random.choice([-1, 1]))[: random.integers(1, 3)]:
        width = random.uniform(0.02, 0.06)
        sources.append((*random.uniform(0.25, 0.75, 2).tolist(), width, float(sign * 0.4 / width**2)))
    angle = random.uniform(0, np.pi) if random.random() < 0.7 else None
    return Problem(f"random {number}", 10 ** random.uniform(-3, -1), angle, sources)


def entries_of(problem: Problem) -> dict[str, Any]:
    x, y = sympy.symbols("x y")
    xx, xy, yy = map(str, problem.tensor(x, y))
    return {
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"tensor": [[xx, xy], [xy, yy]]},
        "source": {"rate": str(problem.source(x, y, lambda power: sympy.exp(power, evaluate=False)))},
        "boundary": [{"on": "all", "pressure": 0}],
    }


def save_truth(problem: Problem, path: Path) -> None:
    referee = Referee(read_problem(read_document(entries_of(problem))), 1e-6)
    if not referee.sharpen(1e-6):
        print(f"{problem.name}: the truth is good to {referee.bracket.gap:.0e} only\n")
    pressure = referee.bracket.pressure()
    np.savez(path, **{str(cells): pressure(centres(cells)).ravel() for cells in GRIDS})


def jobs(peer: str, options: argparse.Namespace) -> list[tuple[str, str, Any]]:
    """The label, script and setting of each of a peer's runs."""
    if peer in ("pinn", "pinn-warm"):
        tolerances = [options.target] if options.random or peer == "pinn-warm" else [1e-4, options.target]
        return [
            (f"--tol {tol:.0e}", "permea", {"method": "pinn", "tol": tol})
            for tol in dict.fromkeys(tolerances)
        ]
    if peer == "fv":
        return [(f"{n}x{n}", "permea", {"method": "fv", "cells": n}) for n in GRIDS[1 : 3 + options.full]]
    if peer == "skfem":
        meshes = [(2, 128), (4, 64), (4, 128)] + [(4, 256)] * options.full
        return [(f"P{degree}, {n}x{n}", peer, (degree, n)) for degree, n in meshes]
    if peer == "fipy":
        return [(f"{n}x{n}", peer, n) for n in GRIDS[: 1 + 2 * options.full]]
    if peer in ("torch", "pinn-mono"):
        label = f"{options.epochs} epochs" if options.epochs else "whole schedule"
        return [(label, "torch" if peer == "torch" else "recipe", options.epochs)]
    if peer == "jinns":
        return [("ridge 1e-7", "jinns", 1e-7)]
    if peer == "jinns-decay":
        return [("ridge from 1e-2 to 1e-7", "jinns", 1e-2)]
    return [("Adam, L-BFGS", peer, None)]


def launch(script: str, cache: Path, **task: Any) -> list[dict[str, float]]:
    environment = os.environ | {
        "JAX_ENABLE_COMPILATION_CACHE": str(script == "permea"),
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, Path(__file__).with_name(f"with_{script}.py")]
    given = json.dumps(task | {"launched": time.time()})
    done = subprocess.run([*command, given], capture_output=True, text=True, env=environment)
    if done.returncode:
        print(f"{script} failed:\n{done.stderr[-2000:]}", file=sys.stderr)
    return [json.loads(line[7:]) for line in done.stdout.splitlines() if line.startswith("record ")]


def race(problem: Problem, options: argparse.Namespace, scratch: Path) -> list[dict[str, Any]]:
    save_truth(problem, truth := scratch / "truth.npz")
    given = {"problem": asdict(problem), "entries": entries_of(problem), "truth": str(truth)}
    records = []
    for seed in options.seeds:
        patience = np.inf
        for peer in (peer for peer in PEERS if peer in options.peers):
            if seed != options.seeds[0] and peer in UNSEEDED:
                continue
            for label, script, setting in jobs(peer, options):
                print(f"{problem.name}, seed {seed}: {peer} {label}", file=sys.stderr)
                cache = scratch / f"{seed} {peer.removesuffix('-warm')} {label}"
                budget = min(options.budget / (1 if script == "jinns" else 4), patience)
                task = {"setting": setting, "seed": seed, "target": options.target, "budget": budget}
                found = launch(script, cache, **given, **task)
                if peer == "pinn" and found:
                    patience = options.patience * found[-1]["seconds"]
                run = {"problem": problem.name, "peer": peer, "setting": label, "seed": seed}
                records += [run | record for record in found]
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--full", action="store_true", help="all cases, three seeds, finer grids, a budget of 720 s")
    add("--random", type=int, default=0, metavar="N", help="N random problems, in place of the cases")
    add("--first", type=int, default=0, metavar="N", help="the number of the first random problem")
    add("--peers", nargs="+", choices=PEERS)
    add("--cases", nargs="+", choices=CASES)
    add("--seeds", nargs="+", type=int)
    add("--target", type=float, default=1e-5, help="the relative L2 error that is raced to")
    add("--budget", type=float, help="seconds for jinns (default 45); DeepXDE and FiPy get a quarter")
    add("--patience", type=float, default=np.inf, help="stop those three at this multiple of pinn's time")
    add("--epochs", type=int, default=40, help="of the paper's recipe to time; 0 runs its whole schedule")
    add("--out", type=Path, default=Path("peers"), help="writes OUT.png and OUT.csv")
    options = parser.parse_args()
    options.peers = options.peers or (("pinn", "jinns-decay") if options.random else PEERS)
    options.seeds = options.seeds or ([0, 1, 2] if options.full else [0])
    options.budget = options.budget or (720 if options.full else 45)
    if "pinn-warm" in options.peers and "pinn" not in options.peers:
        parser.error("pinn-warm needs pinn, which fills its cache")
    problems = [random_problem(options.first + number) for number in range(options.random)]
    problems = problems or [CASES[name] for name in options.cases or (CASES if options.full else ["1b"])]

    records = []
    for problem in problems:
        with tempfile.TemporaryDirectory() as scratch:
            records += race(problem, options, Path(scratch))
        pd.DataFrame(records).to_csv(options.out.with_suffix(".csv"), index=False)
    results.show(pd.DataFrame(records), options.target, options.epochs, options.out.with_suffix(".png"))


main()

"""Whole commands by network, beside the classical solve that referees them. Needs ../shared."""

import json
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import command, timed

import permea
from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.referee import FLOW_GAP, Referee

SHARED = Path(__file__).resolve().parents[2] / "shared"
CENTRES = (np.argwhere(np.ones((256, 256))) + 0.5) / 256
ACROSS = '[[boundary]]\non = "xmin"\npressure = 1\n[[boundary]]\non = "xmax"\npressure = 0\n'
SINES = "sin(pi*x) * sin(pi*y)"


def written(folder: Path) -> dict[str, Path]:
    """Cell data, a manufactured solution and a 3D box."""
    random = np.random.default_rng(0)
    angles, sizes = random.uniform(0, np.pi, (8, 8)), 30 ** random.random((8, 8, 1, 1))
    along = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    np.save(folder / "8x8.npy", sizes * (0.1 * np.eye(2) + 0.9 * along[..., None] * along[..., None, :]))
    deck = re.sub("--.*", "", (SHARED / "data/spe10_model1/PERM_SPE10MODEL1.INC").read_text())
    np.save(
        folder / "spe10.npy", np.array(deck.split("PERMX")[1].split("/")[0].split(), float).reshape(20, 100).T
    )
    walls = '[[boundary]]\non = "all"\npressure = 0\n[source]\nrate = '
    rock = {
        "8x8 tensors": ([[0, 1]] * 2, 'cells = "8x8.npy"', ACROSS),
        "SPE10 model 1": ([[0, 2500], [0, 50]], 'cells = "spe10.npy"', ACROSS),
        "sines": (
            [[0, 1]] * 2,
            "tensor = [[1, 0.3], [0.3, 0.1]]",
            f'{walls}"pi^2 * (1.1 * {SINES} - 0.6 * cos(pi*x) * cos(pi*y))"',
        ),
        "3D": (
            [[0, 1]] * 3,
            "principal = [1, 0.1, 0.01]\nangle = 0.5",
            f'{walls}"exp(-((x-0.5)^2 + (y-0.5)^2 + (z-0.5)^2) / 0.02)"',
        ),
    }
    for name, (box, law, rest) in rock.items():
        (folder / f"{name}.toml").write_text(f"[domain]\nbox = {box}\n[permeability]\n{law}\n{rest}\n")
    return {name: folder / f"{name}.toml" for name in rock}


def referee_alone(path: Path, tolerance: float) -> None:
    Referee(read_problem(read_document(path)), tolerance).sharpen(tolerance, FLOW_GAP)


def truths() -> dict[str, np.ndarray]:
    with np.load(SHARED / "reference/paper_cases.npz") as cases:
        found = {name: cases[name].ravel() for name in cases}
    return found | {
        "hole": np.load(SHARED / "reference/hole.npy").ravel(),
        "sines": np.sin(np.pi * CENTRES).prod(1),
    }


def main(folder: Path) -> None:
    paper = {name: SHARED / f"cases/paper_{name}.toml" for name in ("1a", "1b", "2a", "2b", "3a", "3b")}
    files = {**paper, "hole": SHARED / "cases/hole.toml", **written(folder)}
    jobs: list[tuple[str, Any]] = [(name, None) for name in files if name not in ("sines", "3D")]
    jobs += [(name, 1e-5) for name in list(paper)[:4]] + [
        ("3a", 5e-4),
        ("3b", 5e-4),
        ("sines", 1e-7),
        ("3D", 1e-3),
    ]
    runs = [
        command(
            "solve",
            files[name],
            "--out",
            folder / str(i),
            "--method",
            "pinn",
            *(["--tol", tol] if tol else []),
        )
        for i, (name, tol) in enumerate(jobs)
    ]
    header = (
        "case | tolerance | exit | network | error | estimate | command, s | GB | solve, s | referee alone, s"
    )
    print(f"| {header} |\n" + "|---" * 10 + "|")
    known = truths()
    for i, ((name, _), run) in enumerate(zip(jobs, runs, strict=True)):
        solution, error = permea.load(folder / str(i)), ""
        if name in known:
            inside = np.isfinite(known[name])
            truth = known[name][inside]
            misfit = solution.pressure_at(CENTRES[inside]) - truth
            error = f"{np.sqrt(np.mean(misfit**2)) / truth.std():.1e}"
        elif name.startswith("SPE10"):
            error = f"k_x = {50 * solution.boundary_outflow['xmax']:.1f} mD"
        classical = timed(partial(referee_alone, files[name], solution.tol))[1]
        print(
            f"| {name} | {solution.tol:.0e} | {run.status} | {solution.field.network.kind} | {error} "
            f"| {solution.error_estimate:.1e} | {run.seconds:.1f} | {run.gigabytes:.1f} "
            f"| {solution.seconds:.1f} | {classical:.1f} |"
        )
    points = np.random.default_rng(0).random((1_000_000, 2))
    sampling = {
        jobs[i][0]: round(timed(partial(permea.load(folder / str(i)).sample, points), 2)[1], 2)
        for i in (1, 3, 5)
    }
    print(f"\nA million points, pressure and flux, in seconds: {json.dumps(sampling)}.")
    print(f"`permea --help`: {timed(partial(command, '--help'), 3)[1]:.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

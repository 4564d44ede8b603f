"""Finite volumes: speed against FiPy, growth with size and a million-cell reservoir; or --accuracy."""

import argparse
import multiprocessing
import resource
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import gaussian_filter
from timing import timed

import permea

Entries = dict[str, Any]
SHARED = Path(__file__).resolve().parents[2] / "shared"
SCHEMES = ("tpfa", "mpfa", "mfd", "ntpfa", "fv")
SPE10_SHAPE, SPE10_CELL, SPE10_RANGE = (60, 220, 85), (20, 10, 2), (7e-4, 2e4)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def spot(angle: float) -> Entries:
    """The paper's first case: a narrow source in rock 1000 times more permeable along one direction."""
    return {
        "domain": {"box": [[0, 1], [0, 1]]},
        "permeability": {"principal": [1, 1e-3], "angle": angle},
        "source": {"rate": "1000 * exp(-((x-0.5)^2 + (y-0.5)^2) / (2*0.02^2))"},
        "boundary": [{"on": "all", "pressure": 0}],
    }


def spot_by_fipy(n: int, by_faces: bool) -> np.ndarray:
    """`spot(0)` in permea's order of cells. FiPy gets K as a tensor, or already projected on each face."""
    import fipy

    mesh = fipy.Grid2D(nx=n, ny=n, dx=1 / n, dy=1 / n)
    pressure, (x, y) = fipy.CellVariable(mesh, value=0.0), mesh.cellCenters.value
    pressure.constrain(0.0, mesh.exteriorFaces)
    source = fipy.CellVariable(mesh, value=1000 * np.exp(-((x - 0.5) ** 2 + (y - 0.5) ** 2) / (2 * 0.02**2)))
    principal = np.array([1, 1e-3])
    k = fipy.FaceVariable(mesh, value=principal @ mesh.faceNormals**2) if by_faces else np.diag(principal)
    (fipy.DiffusionTerm([k]) + source).solve(pressure)
    return pressure.value.reshape(n, n).T.ravel()


def rock(n: int) -> np.ndarray:
    """Correlated log-normal permeability over about ten decades."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((n, n)), 2)
    return 10 ** (1.2 * noise / noise.std())


def across(box: Sequence[Sequence[float]], cells: np.ndarray) -> Entries:
    return {
        "domain": {"box": box},
        "permeability": {"cells": cells},
        "boundary": [{"on": "xmin", "pressure": 1}, {"on": "xmax", "pressure": 0}],
    }


def across_by_fipy(cells: np.ndarray) -> np.ndarray:
    import fipy

    n = len(cells)
    mesh = fipy.Grid2D(nx=n, ny=n, dx=1 / n, dy=1 / n)
    pressure = fipy.CellVariable(mesh, value=0.0)
    pressure.constrain(1.0, mesh.facesLeft)
    pressure.constrain(0.0, mesh.facesRight)
    fipy.DiffusionTerm(fipy.CellVariable(mesh, value=cells.T.ravel()).harmonicFaceValue).solve(pressure)
    return pressure.value.reshape(n, n).T.ravel()


def against_fipy(sizes: Iterable[int]) -> Iterator[Sequence[object]]:
    for n in sizes:
        repeats, cells = 5 if n <= 256 else 1, rock(n)
        for name, problem, peer in (
            ("uniform; FiPy gets the tensor", spot(0), partial(spot_by_fipy, n, False)),
            ("uniform; FiPy gets K on each face", spot(0), partial(spot_by_fipy, n, True)),
            ("rough", across([[0, 1]] * 2, cells), partial(across_by_fipy, cells)),
        ):
            solution, ours = timed(partial(permea.solve, problem, method="tpfa", cells=n), repeats)
            pressure, theirs = timed(peer, repeats)
            np.testing.assert_allclose(solution.pressure, pressure, atol=1e-8)
            yield f"{n}x{n}", name, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}x"


def oblique_cube() -> Entries:
    """A narrow source in rock 1000 times more permeable along a direction oblique to every axis."""
    along = np.array([3, np.sqrt(3), 2]) / 4
    return {
        "domain": {"box": [[0, 1]] * 3},
        "permeability": {"tensor": (1e-3 * np.eye(3) + 0.999 * np.outer(along, along)).tolist()},
        "source": {"rate": "1000 * exp(-((x-0.5)^2 + (y-0.5)^2 + (z-0.5)^2) / (2*0.05^2))"},
        "boundary": [{"on": "all", "pressure": 0}],
    }


def growth(method: str, problem: Entries, sizes: Sequence[int]) -> Sequence[object]:
    solve = partial(permea.solve, problem, method=method)
    times = np.array([timed(partial(solve, cells=n), 2)[1] for n in sizes])
    return method, *(f"{t:.2f} s" for t in times), ", ".join(f"{r:.0f}x" for r in times[1:] / times[:-1])


def reservoir(shape: tuple[int, ...]) -> Sequence[object]:
    """Correlated log-normal rock with the cells and the range of SPE10 model 2; k_z is a tenth of k_x."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal(shape), (2, 4, 0.5))
    sizes = np.clip(10 ** (0.5 + 1.6 * noise / noise.std()), *SPE10_RANGE)
    box = [[0, n * side] for n, side in zip(shape, SPE10_CELL, strict=True)]
    problem = across(box, sizes[..., None, None] * np.diag([1, 1, 0.1]))
    solution, seconds = timed(partial(permea.solve, problem), 1)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    balance = solution.summary["mass_imbalance"]
    return "x".join(map(str, shape)), f"{seconds:.1f} s", f"{memory:.1f} GB", f"{balance:.0e}"


def speed(full: bool) -> None:
    print("Times are the wall times of `permea.solve`, from the problem's entries to its result in memory.")
    # First, and each in a process of its own, so that the peak memory is that run's.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = pool.imap(reservoir, [(28, 102, 39), SPE10_SHAPE])
        table("A reservoir with SPE10's contrast", ["cells", "time", "peak memory", "imbalance"], runs)
    rows = against_fipy([256, 512, 1024] if full else [256, 512])
    table("TPFA against FiPy", ["cells", "rock", "permea", "FiPy", "ratio"], rows)
    methods = SCHEMES if full else SCHEMES[:3]
    rows = (growth(m, spot(0 if m == "tpfa" else np.pi / 6), (81, 256, 810)) for m in methods)
    table("Growth with size", ["method", "81x81", "256x256", "810x810", "for 10x the cells"], rows)
    if full:
        rows = (growth(method, oblique_cube(), (30, 64)) for method in ("mpfa", "mfd", "fv"))
        table("Growth in 3D", ["method", "30x30x30", "64x64x64", "for 10x the cells"], rows)


def errors(name: str, reference: np.ndarray) -> Sequence[object]:
    path = SHARED / "cases" / ("hole.toml" if name == "hole" else f"paper_{name}.toml")
    centres = [(np.arange(n) + 0.5) / n for n in reference.shape]
    truth = RegularGridInterpolator(centres, reference, bounds_error=False, fill_value=None)
    row = [name]
    for method in SCHEMES:
        try:
            solution = permea.solve(tomllib.loads(path.read_text()), method=method)
        except permea.InputError:
            row.append("refused")
            continue
        pressure, exact = solution.pressure, truth(solution.grid.cell_centres)
        known = np.isfinite(exact)
        error = np.linalg.norm((pressure - exact)[known]) / np.linalg.norm(exact[known])
        row.append(f"{error:.1e} ({pressure.min():.0e} to {pressure.max():.5g})")
    return row


def accuracy() -> None:
    with np.load(SHARED / "reference" / "paper_cases.npz") as file:
        references = {**file, "hole": np.load(SHARED / "reference" / "hole.npy")}
    rows = (errors(name, reference) for name, reference in references.items())
    table("Relative L2 error on 256x256 cells, and the range of the pressure", ["case", *SCHEMES], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accuracy", action="store_true", help="errors against the references in ../shared")
    parser.add_argument("--full", action="store_true", help="add 1024x1024 cells, NTPFA, fv and 3D")
    arguments = parser.parse_args()
    accuracy() if arguments.accuracy else speed(arguments.full)

"""The bundled family: its error on unseen members, and when it overtakes repeated finite-volume solves.

    python benchmarks/family.py [--members 20] [--seed 0]

The reference is a Legendre-Galerkin solve that shares no code with permea. Each peer gets, for each member,
the smallest size of a ladder that meets the error; the search for it is not charged to the peer.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.sparse.linalg import spsolve
from timing import timed

import permea
from permea.api.family import solve_family
from permea.fv.meshing import mesh_problem
from permea.fv.solve import solve_cells
from permea.io.documents import read_document
from permea.io.problem_file import read_problem

TARGET = 5e-3
CELLS, DEGREES = (24, 32, 48, 64, 96, 128, 192, 256, 384, 512), tuple(range(16, 129, 8))
DEGREE, SAMPLED = 140, 128
Member = dict[str, float]
Peer = Callable[[Member, int], tuple[np.ndarray, int]]  # gives the pressure at n x n centres, and n
Reference = Callable[[int], np.ndarray]  # the pressure at the centres of n x n cells


def reference(angle: float, ratio: float, degree: int = DEGREE) -> Reference:
    """In the basis `L[k] - L[k + 2]`, which vanishes on the boundary and makes the matrices banded."""
    basis = np.eye(degree + 1, degree - 1) - np.eye(degree + 1, degree - 1, -2)
    nodes, weights = legendre.leggauss(2 * degree)
    values, slopes = legendre.legval(nodes, basis), 2 * legendre.legval(nodes, legendre.legder(basis))
    products = [(a * weights / 2) @ b.T for a, b in ((values, values), (values, slopes), (slopes, slopes))]
    mass, mixed, stiff = (sparse.csr_array(np.triu(np.tril(product, 2), -2)) for product in products)
    along = np.array([np.cos(angle), np.sin(angle)])
    k = np.eye(2) / ratio + (1 - 1 / ratio) * np.outer(along, along)
    matrix = k[0, 0] * sparse.kron(stiff, mass) + k[1, 1] * sparse.kron(mass, stiff)
    matrix += 2 * k[0, 1] * sparse.kron(mixed, mixed.T)
    load = values @ (weights / 2 * np.exp(-((nodes / 2) ** 2) / (2 * 0.05**2)))
    solved = spsolve(matrix.tocsc(), 1000 * np.kron(load, load)).reshape(len(load), -1)

    def at_centres(cells: int) -> np.ndarray:
        table = legendre.legval(2 * (np.arange(cells) + 0.5) / cells - 1, basis)
        return (table.T @ solved @ table).ravel()

    return at_centres


def error(found: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact - exact.mean()))


def finite_volumes(path: Path, member: Member, cells: int) -> tuple[np.ndarray, int]:
    problem = read_problem(read_document(path, {"parameters": member}))
    return solve_cells(mesh_problem(problem, (cells, cells))).pressure, cells


def spectral(member: Member, degree: int) -> tuple[np.ndarray, int]:
    return reference(**member, degree=degree)(SAMPLED), SAMPLED


def climb(peer: Peer, sizes: tuple[int, ...], member: Member, exact: Reference, goal: float) -> np.ndarray:
    """Rows of the size, the error and the seconds, up to the first that meets the goal."""
    rungs = []
    for size in sizes:
        (pressure, cells), seconds = timed(partial(peer, member, size))
        rungs.append((size, error(pressure, exact(cells)), seconds))
        if rungs[-1][1] <= goal:
            break
    return np.array(rungs)


def main(count: int, seed: int, path: Path) -> None:
    family, training = timed(lambda: solve_family(read_document(path), seed=seed))
    pairs = np.random.default_rng(1000 + seed).uniform([0, 1], [np.pi / 2, 100], (count, 2))
    members = [{"angle": angle, "ratio": ratio} for angle, ratio in pairs]
    references = [reference(**member) for member in members]
    ticks = (np.arange(SAMPLED) + 0.5) / SAMPLED
    points = np.stack(np.meshgrid(ticks, ticks, indexing="ij"), axis=-1).reshape(-1, 2)
    family.pressure(points, **members[0])
    fields, seconds = timed(lambda: [family.pressure(points, **member) for member in members])
    errors = [error(field, exact(SAMPLED)) for field, exact in zip(fields, references, strict=True)]
    worst, query = int(np.argmax(errors)), seconds / count
    doubt = error(references[worst](SAMPLED), reference(**members[worst], degree=DEGREE + 40)(SAMPLED))
    many = np.random.default_rng(seed).uniform([0, 0, 0, 1], [1, 1, np.pi / 2, 100], (10_000, 4))

    print(f"| network: {family.network.describe()} | |\n|---|---|")
    print(f"| training and its checks | {training:.1f} s |")
    print(f"| worst error over {count} unseen members (target {TARGET:g}) | {errors[worst]:.1e} |")
    print(f"| median error | {np.median(errors):.1e} |")
    print(f"| its own estimate | {family.error_estimate:.1e} |")
    print(f"| the reference's change at a higher degree | {doubt:.0e} |")
    print(f"| one member at {SAMPLED}x{SAMPLED} points | {1e3 * query:.1f} ms |")
    print(f"| 10,000 members at a point each | {timed(lambda: family.pressure(many))[1]:.2f} s |")

    print("\n| peer | to an error of | size | a solve | over a query | overtaken after |")
    print("|---|---|---|---|---|---|")
    goals = TARGET, errors[worst]
    peers: list[tuple[str, Peer, tuple[int, ...], str]] = [
        ("finite volumes", partial(finite_volumes, path), CELLS, "cells per axis"),
        ("Legendre-Galerkin", spectral, DEGREES, "degrees"),
    ]
    for name, peer, sizes, unit in peers:
        peer(members[0], sizes[0])  # pays for the imports
        ladders = [climb(peer, sizes, *pair, min(goals)) for pair in zip(members, references, strict=True)]
        for goal in goals:
            chosen = np.array([next(iter(rungs[rungs[:, 1] <= goal]), rungs[-1]) for rungs in ladders])
            size, each = f"{min(chosen[:, 0]):.0f} to {max(chosen[:, 0]):.0f} {unit}", chosen[:, 2].mean()
            missed = f" ({short} still short)" if (short := (chosen[:, 1] > goal).sum()) else ""
            after = f"{np.ceil(training / (each - query)):.0f} queries" if each > query else "never"
            print(f"| {name} | {goal:.0e} | {size}{missed} | {each:.3f} s | {each / query:.1f}x | {after} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.members, arguments.seed, permea.example("family", folder))

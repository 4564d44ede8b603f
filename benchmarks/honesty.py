"""Does the network know how wrong it is? Seeded random problems, solved with default settings.

Every third problem has an exact solution. The others are judged by adaptive finite elements at a
twentieth of the tolerance; one whose judge does not get within a fifth of it is listed, and not counted.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

import permea
from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.referee import Referee

SIDES = ["xmin", "xmax", "ymin", "ymax"]
Pressure = Callable[[np.ndarray], np.ndarray]


def rock(random: np.random.Generator, size: float) -> dict[str, Any]:
    return {"principal": [size, size * 10 ** -random.uniform(0, 4)], "angle": random.uniform(0, np.pi)}


def bump(random: np.random.Generator, width: float) -> str:
    x, y = random.uniform(0.15, 0.85, 2) * [width, 1]
    return f"exp(-((x - {x})**2 + (y - {y})**2) / {2 * 10 ** random.uniform(-4, -1.5)})"


def region(random: np.random.Generator, width: float) -> dict[str, Any]:
    centre, reach = random.uniform(0.2, 0.8, 2) * [width, 1], random.uniform(0.1, 0.4)
    turns = random.uniform(0, 2) + np.arange(corners := random.integers(3, 6)) * 2 * np.pi / corners
    shapes = [
        {"box": (centre[:, None] + reach * np.array([[-1, 1], [-0.6, 0.6]])).tolist()},
        {"polygon": (centre + reach * np.column_stack([np.cos(turns), np.sin(turns)])).tolist()},
        {"circle": {"centre": centre.tolist(), "radius": reach / 2}},
    ]
    return {**shapes[random.integers(3)], "permeability": rock(random, 10 ** random.uniform(-3, 3))}


def random_problem(seed: int) -> tuple[str, dict[str, Any], Pressure | None]:
    """Its kind, the problem, and the exact solution if there is one."""
    random = np.random.default_rng(seed)
    width = random.uniform(0.7, 2)
    problem: dict[str, Any] = {"domain": {"box": [[0, width], [0, 1]]}, "permeability": rock(random, 1.0)}
    if seed % 3 == 0:
        axes, (a, b, c) = sympy.symbols("x y"), random.uniform(-5, 5, 3)
        text = f"sin({a}*x + {b}*y) + {c} * {bump(random, width)}"
        tensor = sympy.Matrix(read_problem(read_document(problem)).tensor_at(np.zeros((1, 2)))[0])
        pressure = sympy.sympify(text)
        flux = -tensor * sympy.Matrix([pressure.diff(axis) for axis in axes])
        problem["source"] = {"rate": str(flux[0].diff(axes[0]) + flux[1].diff(axes[1]))}
        problem["boundary"] = [{"on": "all", "pressure": text}]
        problem["boundary"] += [{"on": "xmax", "outflow": str(flux[0])}] * random.integers(2)
        exact = sympy.lambdify(axes, pressure)
        return "exact", problem, lambda points: exact(*points.T)
    rates = [f"{random.choice([-100, 100])} * {bump(random, width)}" for _ in range(random.integers(1, 4))]
    problem["source"] = {"rate": " + ".join(rates)}
    sides = random.permutation(SIDES).tolist()
    problem["boundary"] = [
        {"on": sides[: random.integers(1, 5)], "pressure": f"{random.uniform(-1, 1)} * (x + y^2)"},
        *[{"on": sides[3], "outflow": random.uniform(-0.1, 0.1)}] * random.integers(2),
    ]
    if seed % 3 == 1:
        return "smooth K", problem, None
    problem["region"] = [region(random, width) for _ in range(random.integers(1, 4))]
    return "regions", problem, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    print("| seed | kind | network | exit | tolerance | error | estimate | seconds |\n" + "|---" * 8 + "|")
    rows = []
    for seed in range(options.first, options.first + options.count):
        kind, problem, truth = random_problem(seed)
        start = time.perf_counter()
        try:
            solution = permea.solve(problem)
        except permea.NotConverged as shortfall:
            solution = shortfall.result
        seconds, judged = time.perf_counter() - start, True
        points = np.random.default_rng(seed).uniform(*np.transpose(problem["domain"]["box"]), (200_000, 2))
        if truth is None:
            judge = Referee(read_problem(read_document(problem)), solution.tol / 20)
            judge.sharpen(solution.tol / 20)
            expected, judged = judge.bracket.pressure()(points)[:, 0], judge.own_error <= solution.tol / 5
        else:
            expected = truth(points)
        error = np.linalg.norm(solution.pressure_at(points) - expected) / np.linalg.norm(
            expected - expected.mean()
        )
        gaussian = solution.field.network.kind == "gaussian"
        rows.append(
            (
                solution.converged,
                gaussian,
                judged,
                error / solution.tol,
                solution.error_estimate / error,
                seconds,
            )
        )
        print(
            f"| {seed} | {kind} | {solution.field.network.kind} | {0 if solution.converged else 3} "
            f"| {solution.tol:g} | {error:.1e}{'' if judged else ' (unsure)'} "
            f"| {solution.error_estimate:.1e} | {seconds:.1f} |",
            flush=True,
        )
    converged, gaussian, judged, misses, ratios, times = np.transpose(rows)
    print(
        f"\n{converged.sum():.0f} of {len(rows)} converged, {gaussian.sum():.0f} by Gaussian units; "
        f"{judged.sum():.0f} were judged. With exit 0 the error is at most "
        f"{misses[converged * judged > 0].max():.2f} of the tolerance. The estimate is "
        f"{ratios[judged > 0].min():.2f} to {ratios[judged > 0].max():.2f} times the error. "
        f"The median solve took {np.median(times):.1f} s, and the longest {times.max():.1f} s."
    )


if __name__ == "__main__":
    main()

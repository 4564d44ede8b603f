"""Why a positive last layer trains badly: each head as published, with a lower floor, and with firmer walls.

The problem is the paper's first, with a source twice as wide. A 2x12 network and Levenberg-Marquardt reach
the paper's accuracy in seconds.
"""

import argparse
from dataclasses import replace

import numpy as np

from permea.fv.meshing import mesh_problem
from permea.fv.solve import solve_cells
from permea.io.documents import read_document
from permea.io.problem_file import read_problem
from permea.pinn.network import Network
from permea.pinn.recipes import training
from permea.pinn.recipes.presets import IDENTITY, RELU, SOFTPLUS, SQUARE, Adam, LevenbergMarquardt, Recipe

PROBLEM = read_problem(
    read_document(
        {
            "domain": {"box": [[0, 1], [0, 1]]},
            "permeability": {"principal": [1, 1e-3]},
            "source": {"rate": "500 * exp(-((x-0.5)^2 + (y-0.5)^2) / (2*0.04^2))"},
            "boundary": [{"on": "all", "pressure": 0}],
        }
    )
)
PLAIN = Recipe(
    hidden=(12, 12),
    interior_points=1200,
    boundary_points=200,
    stages=(Adam(500, 1e-2), LevenbergMarquardt(200)),
)
HEADS = {"identity": IDENTITY, "ReLU": RELU, "softplus": SOFTPLUS, "square": SQUARE}
LOWERED = {
    "ReLU": "max(u, -3)",
    "softplus": f"{SOFTPLUS.replace('u', '(u + 3)')} - 3",
    "square": "(u + 3^0.5)^2 - 3",
}
RECIPES = {
    **{name: replace(PLAIN, head=head) for name, head in HEADS.items()},
    **{f"{name}, floor at -3": replace(PLAIN, head=head) for name, head in LOWERED.items()},
    **{
        f"{name}, wall weight 100": replace(PLAIN, head=head, boundary_weight=100)
        for name, head in HEADS.items()
    },
}
CELLS = mesh_problem(PROBLEM, (192,))


def measure(network: Network, truth: np.ndarray) -> list[float]:
    """The error; the same less the wall pressure's effect; that pressure; the outflow."""
    grid, walls = CELLS.grid, CELLS.grid.boundary_faces
    on_walls = np.zeros(grid.face_count)
    on_walls[walls] = network.pressure(grid.face_centres[walls])
    from_walls = solve_cells(
        replace(CELLS, sources=0 * CELLS.sources, face_values=on_walls, pressure_range=None), "tpfa"
    )
    error = network.pressure(grid.cell_centres) - truth
    sizes = np.linalg.norm([error, error - from_walls.pressure], axis=1) / np.linalg.norm(truth)
    return [*sizes, abs(on_walls).max(), 100 * outflow(network) / CELLS.sources.sum()]


def outflow(network: Network, step: float = 1e-5) -> float:
    """The network's own flow through the four walls."""
    along, total = (np.arange(1000) + 0.5) / 1000, 0.0
    for axis, permeability in enumerate((1, 1e-3)):
        for wall, inner in ((0, step), (1, 1 - step)):
            at, beside = (np.insert(along[:, None], axis, place, axis=1) for place in (wall, inner))
            total += permeability * np.mean(network.pressure(beside) - network.pressure(at)) / step
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="the median of three seeds")
    seeds = range(3 if parser.parse_args().full else 1)
    training.MAX_DRAWS = 1  # a head that dies is a result here
    truth = solve_cells(CELLS, "tpfa").pressure
    print("| head | final loss | relative L2 | less the walls' effect | wall pressure | outflow / source |")
    print("|---" * 6 + "|")
    for name, recipe in RECIPES.items():
        runs = [training.train(PROBLEM, recipe, seed=seed) for seed in seeds]
        loss, error, rest, wall, flow = np.median(
            [[run.history[-1], *measure(run.network, truth)] for run in runs], axis=0
        )
        print(f"| {name} | {loss:.1e} | {error:.1e} | {rest:.1e} | {wall:.2g} | {flow:.0f}% |", flush=True)


if __name__ == "__main__":
    main()

"""One method on one case. Each run is kept in a folder, so that an interrupted reproduction goes on."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from permea import __version__
from permea.api.solve import solve
from permea.errors import NotConverged
from permea.io.checkpoint import CheckpointFile
from permea.pinn.recipes.presets import RECIPES, Recipe, settled
from permea.pinn.recipes.training import train
from permea.pinn.referee import Referee
from permea.problem.problem import Problem
from permea.progress import Progress
from permea.reproduce.paper.cases import Case

CELLS = 256  # along each axis, as in the paper
CONVERGED = "converged"  # the name of the run that the others are measured against
_SMOOTH_GAP, _JUMP_GAP = 1e-6, 1e-4  # how far apart its two finite-element solutions may be
_STEP = 1e-4  # of the differences that give a network's residual

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Run:
    """Fields are at the cells' centres, indexed [ix, iy]."""

    pressure: np.ndarray
    clocks: np.ndarray  # seconds of wall time and of processor time, over all sittings
    note: str  # what it was given, or why it fell short
    sound: bool  # false if it broke down or missed its tolerance
    losses: np.ndarray | None  # of a recipe
    residual: np.ndarray | None  # of a recipe, on half as many cells
    reused: bool

    def distance_to(self, other: "Run") -> float:
        """Relative L2, as the paper defines it."""
        return float(np.linalg.norm(self.pressure - other.pressure) / np.linalg.norm(other.pressure))


def centres(cells: int) -> np.ndarray:
    """Points (cells^2, 2) whose values, reshaped to a square, are indexed [ix, iy]."""
    return (np.indices((cells, cells)).reshape(2, -1).T + 0.5) / cells


def run(case: Case, method: str, folder: Path, fraction: float, seed: int, progress: Progress) -> Run:
    """Read the run from `folder`, or finish it. A recipe takes `fraction` of its steps."""
    settings = f"-x{fraction:g}" * (method in RECIPES) + f"-seed{seed}" * method.startswith("pinn")
    file = CheckpointFile(folder / __version__ / f"{case.name}-{method}{settings}.npz")
    saved = file.load() or {}  # the state of its training, until it is finished
    if not (reused := "pressure" in saved):
        timed = _Timed(file, saved.get("clocks", np.zeros(2)))
        if method in RECIPES:
            saved = _trained(case.problem, RECIPES[method].shortened(fraction), seed, timed, progress)
        else:
            saved = _converged(case.problem) if method == CONVERGED else _solved(case, method, seed, progress)
        saved.setdefault("clocks", timed.clocks())
        file.save(saved)
    note, sound, losses = str(saved["note"]), bool(saved["sound"]), saved.get("losses")
    return Run(saved["pressure"], saved["clocks"], note, sound, losses, saved.get("residual"), reused)


class _Timed:
    """A checkpoint that also counts the time spent."""

    def __init__(self, file: CheckpointFile, spent: np.ndarray) -> None:
        self._file, self._origin, self.load = file, self._now() - spent, file.load

    def save(self, state: Mapping[str, np.ndarray]) -> None:
        self._file.save({**state, "clocks": self.clocks()})

    def clocks(self) -> np.ndarray:
        return np.asarray(self._now() - self._origin)

    @staticmethod
    def _now() -> np.ndarray:
        return np.array([time.monotonic(), time.process_time()])


def _trained(problem: Problem, recipe: Recipe, seed: int, timed: _Timed, progress: Progress) -> Arrays:
    trained = train(problem, recipe, seed=seed, progress=progress, checkpoint=timed)
    clocks, pressure = timed.clocks(), trained.network.pressure
    steps = sum(stage.steps for stage in settled(RECIPES[recipe.name], bool(problem.regions)).stages)
    remarks = [note.rstrip(".") for note in trained.notes if not note.startswith("Resumed")]
    note = ". ".join([f"{len(trained.history)} of {steps} steps", *remarks])
    residual = _residual(problem, pressure, centres(CELLS // 2)).reshape(CELLS // 2, -1)
    return _arrays(pressure, note, trained.finished) | {
        "clocks": clocks,
        "losses": trained.history,
        "residual": residual,
    }


def _solved(case: Case, method: str, seed: int, progress: Progress) -> Arrays:
    cells = None if method == "pinn" else CELLS
    try:
        solution = solve(case.entries, method=method, cells=cells, seed=seed, progress=progress)
    except NotConverged as error:
        return _arrays(error.result.pressure_at, str(error), sound=False)
    return _arrays(solution.pressure_at, f"{cells}x{cells} cells" if cells else solution.network, True)


def _converged(problem: Problem) -> Arrays:
    gap = _JUMP_GAP if problem.regions else _SMOOTH_GAP
    referee = Referee(problem, gap)
    sound = referee.sharpen(gap)
    note = f"finite elements, to about {referee.bracket.gap:.0e}"
    return _arrays(referee.bracket.pressure(), note, sound)


def _arrays(pressure: Callable[[np.ndarray], np.ndarray], note: str, sound: bool) -> Arrays:
    field = pressure(centres(CELLS)).reshape(CELLS, CELLS)
    return {"pressure": field, "note": np.array(note), "sound": np.array(sound)}


def _residual(
    problem: Problem, pressure: Callable[[np.ndarray], np.ndarray], points: np.ndarray
) -> np.ndarray:
    """-div(K grad u) - q, by central differences."""
    residual, steps = -problem.source(points), _STEP * np.eye(2)
    for axis, sign in product(range(2), (-1, 1)):
        face = points + sign * steps[axis]
        gradient = np.stack([pressure(face + step) - pressure(face - step) for step in steps], axis=1)
        residual -= sign * (problem.tensor_at(face)[:, axis] * gradient).sum(axis=1) / (2 * _STEP) ** 2
    return np.asarray(residual)

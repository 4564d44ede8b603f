"""What every solver is given: a problem on the unit square with zero pressure around it, and a stopwatch.

Only NumPy is imported here, so that no solver pays for another's imports.
"""

import json
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

SAMPLED = 128  # a continuous solution is measured at the centres of so many cells along each axis
GRIDS = (64, SAMPLED, 256, 512)


@dataclass(frozen=True)
class Problem:
    """Coordinates may be arrays or symbols of any library."""

    name: str
    least: float  # K's lesser principal value, over its greater
    angle: float | None  # None for the paper's rotating field
    sources: list[tuple[float, float, float, float]]  # Gaussians: x, y, width, height

    def tensor(self, x: Any, y: Any) -> tuple[Any, Any, Any]:
        """K's entries xx, xy and yy."""
        c, s = (y, -x) if self.angle is None else (float(np.cos(self.angle)), float(np.sin(self.angle)))
        return c * c + self.least * s * s, (1 - self.least) * c * s, s * s + self.least * c * c

    def source(self, x: Any, y: Any, exp: Any = np.exp) -> Any:
        return sum(h * exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * w**2)) for a, b, w, h in self.sources)

    def flux(self, x: Any, y: Any, along_x: Any, along_y: Any) -> tuple[Any, Any]:
        """K times a gradient."""
        xx, xy, yy = self.tensor(x, y)
        return xx * along_x + xy * along_y, xy * along_x + yy * along_y

    def clustered(self, count: int, seed: int) -> np.ndarray:
        """Training points as an expert would place them: a third are around the sources."""
        from scipy.stats import qmc

        random = np.random.default_rng(seed)
        near = [
            random.normal((a, b), 2.5 * w, (count // 3 // len(self.sources), 2))
            for a, b, w, _ in self.sources
        ]
        points = np.concatenate(near)
        points = points[(abs(points - 0.5) < 0.5).all(axis=1)]
        return np.concatenate([points, qmc.Halton(2, seed=seed).random(count - len(points))])


def centres(cells: int) -> np.ndarray:
    return (np.indices((cells, cells)).reshape(2, -1).T + 0.5) / cells


@dataclass
class Task:
    """One process's job. It arrives as JSON in the first argument; each record leaves as a line of JSON."""

    problem: Problem
    entries: dict[str, Any]  # the same, as in a problem file
    setting: Any
    seed: int
    truth: str  # a file with the converged pressure at the centres of each of GRIDS
    target: float  # a training may stop at this error
    budget: float  # or after these seconds
    launched: float  # when the driver started this process

    @classmethod
    def received(cls) -> "Task":
        fields = json.loads(sys.argv[1])
        return cls(**fields | {"problem": Problem(**fields["problem"])})

    def record(self, pressure: Any, cells: int = SAMPLED, **more: float) -> bool:
        """Measure `pressure(points)`, with the clock stopped. Returns whether the work may end."""
        stopped = time.time()
        with np.load(self.truth) as truths:
            truth = truths[str(cells)]
        error = float(np.linalg.norm(np.ravel(pressure(centres(cells))) - truth) / np.linalg.norm(truth))
        seconds = stopped - self.launched
        print("record", json.dumps({"seconds": seconds, "error": error, **more}), flush=True)
        self.launched += time.time() - stopped
        return error <= self.target or seconds >= self.budget

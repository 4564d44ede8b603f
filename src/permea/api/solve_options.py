"""The options of a solve, checked before any work is done."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any

from permea.errors import InputError, unknown_name
from permea.pinn.network import Checkpoint
from permea.progress import Progress

Cells = int | str | Sequence[int] | None
SCHEMES = ("fv", "tpfa", "mpfa", "mfd", "ntpfa")
PUBLISHED = ("pinn-mse", "pinn-mono", "pinn-relu", "pinn-softplus", "pinn-square")
METHODS = ("auto", "pinn", *SCHEMES, *PUBLISHED)
FINER = "finer"


@dataclass(frozen=True)
class Options:
    cells: tuple[int, ...] | None
    tol: float | None
    seed: int
    deadline: float  # on the monotonic clock
    progress: Progress
    checkpoint: Checkpoint | None = None


def parse_cells(cells: Cells) -> tuple[int, ...] | None:
    """From `256`, `"256x128"` or `(256, 128)`."""
    if cells is None:
        return None
    counts: Any = [cells] if isinstance(cells, Integral) else cells
    if isinstance(cells, str) and re.fullmatch(r"\s*\d{1,9}(\s*[xX,]\s*\d{1,9})*\s*", cells):
        counts = [int(count) for count in re.findall(r"\d+", cells)]
    if not (isinstance(counts, list | tuple) and counts and all(isinstance(n, Integral) for n in counts)):
        raise InputError(f"cells: expected counts along each axis, such as 256x256, got {cells!r:.60}")
    return tuple(map(int, counts))


def checked_method(key: str, method: Any, *others: str) -> Any:
    """A method's name, or a `Recipe`."""
    if isinstance(method, str):
        if method.lower() not in (*METHODS, *others):
            raise InputError(f"{key}: {unknown_name('method', method, (*METHODS, *others))}")
        return method.lower()
    from permea.pinn.recipes.presets import Recipe

    if not isinstance(method, Recipe):
        raise InputError(f"{key}: expected a method's name or a Recipe, got {method!r:.60}")
    return method


def check_numbers(tol: Any, time_limit: Any, seed: Any) -> None:
    for key, value in (("tol", tol), ("time-limit", time_limit)):
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < inf):
            raise InputError(f"{key}: expected a positive number, got {value!r:.60}")
    if not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"seed: expected a whole number of at least 0, got {seed!r:.60}")

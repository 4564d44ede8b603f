"""A grid saved as plain arrays in a .npz file."""

import zipfile
from pathlib import Path

import numpy as np

from permea.errors import InputError
from permea.grids.arrays import from_arrays, to_arrays
from permea.grids.grid import Grid


def save_grid(path: Path, grid: Grid) -> None:
    with Path(path).open("wb") as file:
        np.savez(file, **to_arrays(grid))


def load_grid(path: Path) -> Grid:
    try:
        with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return from_arrays(stored)
    except (OSError, EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: the saved grid is missing or damaged ({error})") from error

"""A grid saved as plain arrays in a .npz file."""

import zipfile
from pathlib import Path

from permea.errors import InputError
from permea.grids.arrays import from_arrays, to_arrays
from permea.grids.grid import Grid
from permea.io.npz import read_arrays, write_arrays


def save_grid(path: Path, grid: Grid) -> None:
    with Path(path).open("wb") as file:
        write_arrays(file, to_arrays(grid))


def load_grid(path: Path) -> Grid:
    try:
        return from_arrays(read_arrays(Path(path)))
    except (OSError, EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: the saved grid is missing or damaged ({error})") from error

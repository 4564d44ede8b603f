"""A grid saved as plain arrays in a .npz file."""

import zipfile
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from permea.errors import InputError
from permea.grids.cartesian import cartesian_grid
from permea.grids.grid import Grid, Ragged

_RAGGED = ("face_nodes", "cell_nodes")
_NAMED = ("boundaries", "cell_groups")
_NOT_IMPLIED_BY_AXES = (*_NAMED, "face_multipliers", "axes")


def save_grid(path: Path, grid: Grid) -> None:
    """A Cartesian grid is saved as its axes and labels alone."""
    arrays: dict[str, Any] = {}
    for name in _NOT_IMPLIED_BY_AXES if grid.axes else [field.name for field in fields(Grid)]:
        value = getattr(grid, name)
        if isinstance(value, np.ndarray):
            arrays[name] = value
            continue
        if isinstance(value, Ragged):
            value = (value.offsets, value.values)
        elif isinstance(value, Mapping):
            value = (np.array(list(value), dtype=str), *value.values())
        arrays.update({f"{name}.{index}": part for index, part in enumerate(value or ())})
    with Path(path).open("wb") as file:
        np.savez(file, **arrays)


def load_grid(path: Path) -> Grid:
    try:
        with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as stored:
            return _assemble(stored)
    except (OSError, EOFError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: the saved grid is missing or damaged ({error})") from error


def _assemble(stored: Mapping[str, np.ndarray]) -> Grid:
    entries: dict[str, Any] = {}
    for key, array in stored.items():
        name, _, index = key.partition(".")
        entries[name] = (*entries.get(name, ()), array) if index else array
    for name in _NAMED:
        labels, *members = entries[name]
        entries[name] = dict(zip(labels.tolist(), members, strict=True))
    if "axes" in entries:
        return replace(cartesian_grid(entries["axes"]), **entries)
    return Grid(**entries | {name: Ragged(*entries[name]) for name in _RAGGED if name in entries})

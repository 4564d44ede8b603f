"""A grid as named plain arrays, for saving."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from permea.grids.cartesian import cartesian_grid
from permea.grids.grid import Grid, Ragged

_RAGGED = ("face_nodes", "cell_nodes")
_NAMED = ("boundaries", "cell_groups")
_NOT_IMPLIED_BY_AXES = (*_NAMED, "face_multipliers", "axes")
_ALL = tuple(field.name for field in fields(Grid))


def to_arrays(grid: Grid) -> dict[str, Any]:
    """A Cartesian grid gives its axes and labels alone."""
    arrays = {}
    for name in _NOT_IMPLIED_BY_AXES if grid.axes else _ALL:
        value = getattr(grid, name)
        if isinstance(value, np.ndarray):
            arrays[name] = value
            continue
        if isinstance(value, Ragged):
            value = (value.offsets, value.values)
        elif isinstance(value, Mapping):
            value = (np.array(list(value), dtype=str), *value.values())
        arrays.update({f"{name}.{index}": part for index, part in enumerate(value or ())})
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Grid:
    """The grid from what `to_arrays` gave, in the same order; arrays with other names are ignored."""
    entries: dict[str, Any] = {}
    for key in arrays:
        name, _, index = key.partition(".")
        if name in _ALL:
            entries[name] = (*entries.get(name, ()), arrays[key]) if index else arrays[key]
    for name in _NAMED:
        labels, *members = entries[name]
        entries[name] = dict(zip(labels.tolist(), members, strict=True))
    if "axes" in entries:
        return replace(cartesian_grid(entries["axes"]), **entries)
    for name in entries.keys() & _RAGGED:
        entries[name] = Ragged(*entries[name])
    return Grid(**entries)

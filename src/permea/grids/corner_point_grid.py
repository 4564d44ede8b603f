"""The cells and faces of a corner-point model, with its faults and pinch-outs."""

from dataclasses import dataclass, replace

import numpy as np

from permea.errors import InputError
from permea.grids.cartesian import cartesian_grid
from permea.grids.corner_point import CornerPoint
from permea.grids.elements import split_edges
from permea.grids.faults import Bands, overlaps
from permea.grids.grid import OUTSIDE, Grid, Ragged

_SAME_DEPTH = 1e-11  # of the largest |z|
_AROUND = [0, 1, 1, 0], [0, 0, 1, 1]  # the sides in i and in j of a cell's pillars, in turn


@dataclass(frozen=True)
class _Faces:
    """Faces across one of i, j and k, whose nodes turn about that direction."""

    axis: int
    cells: np.ndarray  # (faces, 2): before and after; either may be OUTSIDE
    rings: Ragged


def corner_point_grid(model: CornerPoint) -> Grid:
    """The active cells, numbered as `model.active` is flattened.

    The names xmin to zmax go to the outermost planes of i, j and k that hold an active cell.
    """
    if (axes := model.axes()) is not None:
        return cartesian_grid(axes)
    indices = np.argwhere(model.active)
    nodes, corners = _pillar_nodes(model)
    parts, splits = [], []
    for axis in (0, 1):
        walls, crossings = _wall_faces(model, indices, corners, axis, len(nodes))
        new_nodes, shares = _crossing_points(nodes, crossings)
        numbers = np.arange(len(nodes), len(nodes) + len(new_nodes))
        splits.append((crossings.reshape(-1, 2), numbers.repeat(2), shares.repeat(2)))
        nodes = np.concatenate([nodes, new_nodes])
        parts += walls
    floors, gaps = _floor_faces(model, indices, corners, nodes)
    parts.append(
        replace(floors, rings=split_edges(floors.rings, *map(np.concatenate, zip(*splits, strict=True))))
    )

    directions = _mean_directions(nodes, corners)
    mirrored = bool(np.linalg.det(directions) < 0)
    cells = np.concatenate([part.cells for part in parts])
    backward = cells[:, 0] == OUTSIDE
    cells[backward] = cells[backward, ::-1]
    rings = Ragged.from_lengths(
        np.concatenate([part.rings.lengths for part in parts]),
        np.concatenate([part.rings.values for part in parts]),
    )
    across = np.repeat([part.axis for part in parts], [len(part.cells) for part in parts])
    layers = corners[:, *_AROUND].swapaxes(1, 2)
    grid = Grid.from_faces(
        nodes,
        _reversed(rings, backward != mirrored),
        cells,
        boundaries=_sides(model, indices, cells, across, backward, directions),
        cell_nodes=Ragged.from_table((layers[:, ::-1] if mirrored else layers).reshape(-1, 8)),
        face_gaps=np.pad(gaps, [(len(cells) - len(gaps), 0), (0, 0)]) if gaps.any() else None,
    )
    _check_volumes(grid, indices)
    return grid


def _pillar_nodes(model: CornerPoint) -> tuple[np.ndarray, np.ndarray]:
    """The distinct corners, numbered pillar by pillar in the direction of k, and each active cell's eight."""
    nx, ny, nz = model.active.shape
    downward = np.sign(model.thicknesses[model.active].sum())
    depths = np.where(model.active[..., None, None, None], downward * model.depths, np.nan)
    on_pillars = np.full((nx + 1, ny + 1, 2, 2, nz, 2), np.nan)
    for i, j in zip(*_AROUND, strict=True):
        on_pillars[i : nx + i, j : ny + j, i, j] = depths[:, :, :, i, j]
    levels = on_pillars.reshape(-1, 8 * nz)
    order = np.argsort(levels, axis=1)
    levels = np.take_along_axis(levels, order, axis=1)
    new = np.diff(levels, axis=1, prepend=-np.inf) > _SAME_DEPTH * np.nanmax(abs(levels))
    numbers = np.empty(on_pillars.shape, dtype=np.int32)
    np.put_along_axis(
        numbers.reshape(levels.shape), order, new.cumsum(dtype=np.int32).reshape(new.shape) - 1, 1
    )
    corners = np.empty(depths.shape, dtype=np.int32)
    for i, j in zip(*_AROUND, strict=True):
        corners[:, :, :, i, j] = numbers[i : nx + i, j : ny + j, i, j]
    z = downward * levels[new][:, None]
    pillars = model.pillars.reshape(-1, 2, 2).repeat(new.sum(axis=1), axis=0)
    return np.concatenate([pillars[:, 0] + pillars[:, 1] * z, z], axis=1), corners[model.active]


def _wall_faces(
    model: CornerPoint, indices: np.ndarray, corners: np.ndarray, axis: int, node_count: int
) -> tuple[list[_Faces], np.ndarray]:
    """The faces across i or j, and the pairs of lines whose crossings they number from `node_count`."""
    # Indexed [cell, before or after it, pillar a or b, top or bottom].
    sides = corners if axis == 0 else corners.swapaxes(1, 2)[:, :, ::-1]
    numbers: np.ndarray = np.full(np.add(model.active.shape, 1), OUTSIDE)
    numbers[*indices.T] = np.arange(len(indices))
    step = np.eye(3, dtype=int)[axis]
    following = numbers[*(indices + step).T]
    matched = (following != OUTSIDE) & (sides[:, 1] == sides[following, 0]).all(axis=(1, 2))
    unmatched_before = np.ones(len(indices), dtype=bool)
    unmatched_before[following[matched]] = False

    def bands(cells: np.ndarray, side: int) -> Bands:
        i, j, _ = (indices[cells] + side * step).T
        return Bands(i * numbers.shape[1] + j, cells, sides[cells, side, :, 0], sides[cells, side, :, 1])

    faulted = overlaps(
        bands(np.flatnonzero(~matched), 1), bands(np.flatnonzero(unmatched_before), 0), node_count
    )
    whole = np.flatnonzero(matched)
    return [
        _proper_faces(axis, np.c_[whole, following[whole]], sides[whole, 1][:, *_AROUND]),
        _proper_faces(axis, faulted.cells, faulted.rings),
    ], faulted.crossings


def _proper_faces(axis: int, cells: np.ndarray, table: np.ndarray) -> _Faces:
    """Drop the padding, the corners that a pinched side repeats, and the sides pinched to a line."""
    kept = (table >= 0) & (table != np.roll(table, 1, axis=1))
    lengths = kept.sum(axis=1)
    proper = lengths >= 3
    values = table[kept & proper[:, None]].astype(np.int32)
    return _Faces(axis, cells[proper], Ragged.from_lengths(lengths[proper], values))


def _crossing_points(nodes: np.ndarray, crossings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each pair of lines is equally deep, and how far that is from pillar a to pillar b."""
    ends = nodes[crossings]
    at_a, at_b = (ends[:, 0, :, 2] - ends[:, 1, :, 2]).T
    shares = at_a / (at_a - at_b)
    start, end = ends.mean(axis=1).swapaxes(0, 1)
    return start + shares[:, None] * (end - start), shares


def _floor_faces(
    model: CornerPoint, indices: np.ndarray, corners: np.ndarray, nodes: np.ndarray
) -> tuple[_Faces, np.ndarray]:
    """The faces across k, and the gap that each spans."""
    cells = np.arange(len(indices))
    tops, bottoms = np.moveaxis(corners[:, *_AROUND], 2, 0)
    joined = model.joined[model.active] & np.append((indices[1:, :2] == indices[:-1, :2]).all(axis=1), False)
    bare = np.flatnonzero(~np.roll(joined, 1))
    pairs = np.concatenate(
        [np.c_[cells, np.where(joined, cells + 1, OUTSIDE)], np.c_[np.full_like(bare, OUTSIDE), bare]]
    )
    apart = np.flatnonzero(joined[:-1] & (bottoms[:-1] != tops[1:]).any(axis=1))
    gaps = np.zeros((len(pairs), 3))
    gaps[apart] = (nodes[tops[apart + 1]] - nodes[bottoms[apart]]).mean(axis=1)
    return _Faces(2, pairs, Ragged.from_table(np.concatenate([bottoms, tops[bare]]))), gaps


def _mean_directions(nodes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The typical edge along i, j and k."""
    places = nodes[corners[:: 1 + len(corners) // 10_000]]
    return np.array([np.diff(places, axis=axis).reshape(-1, 3).mean(axis=0) for axis in (1, 2, 3)])


def _reversed(rings: Ragged, which: np.ndarray) -> Ragged:
    rows = np.flatnonzero(which)
    places = Ragged(rings.offsets, np.arange(len(rings.values))).take(rows)
    values = rings.values.copy()
    values[places.values] = rings.values[
        (rings.offsets[rows] + rings.offsets[rows + 1] - 1)[places.rows] - places.values
    ]
    return Ragged(rings.offsets, values)


def _sides(
    model: CornerPoint,
    indices: np.ndarray,
    cells: np.ndarray,
    axis: np.ndarray,
    backward: np.ndarray,
    directions: np.ndarray,
) -> dict[str, np.ndarray]:
    outer = np.flatnonzero(cells[:, 1] == OUTSIDE)
    places = indices[cells[outer, 0]]
    low, high = indices.min(axis=0), indices.max(axis=0)
    at_start, at_end = places == low, places == high
    # A cell with nothing but collapsed cells beyond it is at the top or the bottom too.
    solid = (model.active | (model.thicknesses != 0))[..., low[2] : high[2] + 1]
    at_start[:, 2] = places[:, 2] == low[2] + solid.argmax(axis=2)[*places.T[:2]]
    at_end[:, 2] = places[:, 2] == high[2] - solid[..., ::-1].argmax(axis=2)[*places.T[:2]]
    turned = abs(directions[0, 1] * directions[1, 0]) > abs(directions[0, 0] * directions[1, 1])
    sides = {}
    for along, logical in enumerate((1, 0, 2) if turned else (0, 1, 2)):
        across = axis[outer] == logical
        ends = [
            across & backward[outer] & at_start[:, logical],
            across & ~backward[outer] & at_end[:, logical],
        ]
        for name, on_side in zip(
            ("min", "max"), ends[:: 1 if directions[logical, along] > 0 else -1], strict=True
        ):
            sides["xyz"[along] + name] = outer[on_side]
    return {name: faces for name, faces in sides.items() if len(faces)}


def _check_volumes(grid: Grid, indices: np.ndarray) -> None:
    bad = ~(grid.cell_volumes > 0)
    bad[grid.face_cells[grid.face_areas == 0, 0]] = True
    if bad.any():
        raise InputError(
            f"cell {tuple((indices[bad.argmax()] + 1).tolist())} is inside out or has pillars that coincide; "
            "mend COORD, or switch the cell off with ACTNUM"
        )

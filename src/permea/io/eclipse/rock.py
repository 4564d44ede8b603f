"""A deck's permeability and transmissibility multipliers, on the cells and faces of its grid."""

from collections.abc import Sequence

import numpy as np

from permea.grids.corner_point import CornerPoint
from permea.grids.grid import Grid
from permea.io.eclipse import vocabulary
from permea.io.eclipse.contents import Contents, item
from permea.io.eclipse.region_multipliers import RegionMultipliers

_DIAGONAL = ("PERMX", "PERMY", "PERMZ")


def read_tensors(contents: Contents, active: np.ndarray) -> np.ndarray | None:
    """(nx, ny, nz, 3, 3) along I, J and K, with NTG applied; None if the deck has no permeability."""
    if not contents.arrays.keys() & {*_DIAGONAL, *vocabulary.OFF_DIAGONAL}:
        if "NTG" in contents.arrays:
            contents.notes.append("NTG is not applied, as the deck has no permeability for it to scale.")
        return None
    tensors = np.zeros((*contents.shape, 3, 3))
    for axis, name in enumerate(_DIAGONAL):
        values = contents.values(name if name in contents.arrays else "PERMX")
        contents.require(name, ~active | ~np.isnan(values), "has no value")
        contents.require(name, ~active | (values >= 0), "is negative")
        tensors[..., axis, axis] = np.where(active, values, 0)
    if missing := [name for name in _DIAGONAL if name not in contents.arrays]:
        contents.notes.append(f"The deck has no {' or '.join(missing)}; PERMX is used instead.")
    if given := sorted(contents.arrays.keys() & vocabulary.OFF_DIAGONAL):
        for name in given:
            row, column = vocabulary.OFF_DIAGONAL[name]
            tensors[..., row, column] = tensors[..., column, row] = np.where(active, contents.values(name), 0)
        least, _, greatest = np.moveaxis(np.linalg.eigvalsh(tensors), -1, 0)
        diagonal = np.count_nonzero(tensors, axis=(3, 4)) == np.count_nonzero(
            tensors * np.eye(3), axis=(3, 4)
        )
        contents.require(given[0], diagonal | (least > 1e-14 * greatest), "makes K not positive definite")
    if "NTG" in contents.arrays:  # it narrows the faces across I and J only
        net = np.where(active, contents.values("NTG"), 0)[..., None, None]
        tensors *= net ** np.add.outer([0.5, 0.5, 0], [0.5, 0.5, 0])
    return tensors


def in_space(tensors: np.ndarray, model: CornerPoint, has_corners: bool) -> np.ndarray:
    """The active cells' tensors in x, y and z, from those along I, J and K.

    A corner-point cell's tensor is turned to lie in its layer. A block is sheared to follow the dip, and
    its tensor with it, which leaves the transmissibilities of a block-centred simulator.
    """
    frames = _unit(model.edges()[model.active])
    if has_corners:
        along_i, along_j, along_k = frames.swapaxes(0, 1)
        between, across = _unit(along_i + along_j), _unit(along_i - along_j)
        normal = np.cross(across, between)
        normal *= np.where(np.einsum("ci,ci->c", normal, along_k) < 0, -1, 1)[:, None]
        frames = np.stack([_unit(between + across), _unit(between - across), normal], axis=1)
    turned = frames.swapaxes(1, 2) @ tensors @ frames
    return np.asarray((turned + turned.swapaxes(1, 2)) / 2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def face_multipliers(
    contents: Contents,
    regions: RegionMultipliers | None,
    grid: Grid,
    parents: np.ndarray,
    factors: Sequence[int],
) -> np.ndarray | None:
    """`parents` (cells, 3) are the deck's cells, each of which the grid splits `factors` ways."""
    if not contents.multipliers and not regions and ("NONNC" not in contents.options or grid.axes):
        return None
    faces = grid.interior_faces
    before, after = parents[grid.face_cells[faces].T]
    crossing = before != after
    axes = np.where(crossing.any(axis=1), crossing.argmax(axis=1), -1)
    values = regions.between(before, after, axes) if regions else np.ones(len(faces))
    pinch = contents.options.get("PINCH")
    for name, cells in contents.multipliers.items():
        contents.require(name, cells >= 0, "is negative")
        across = np.flatnonzero(axes == "XYZ".index(name[4]))
        if name == "MULTZ" and pinch and item(pinch.records[0], 4).upper() == "ALL":
            values[across] *= _least_down_to(cells, before[across], after[across])
        else:
            values[across] *= cells[*(after if name.endswith("-") else before)[across].T]
    if "NONNC" in contents.options:
        values[abs(after - before).sum(axis=1) > 1] = 0
    # A multiplier below 1 stands for a thin barrier, whose resistance must not shrink with the cells.
    values /= np.where(values < 1, values + (1 - values) * np.take(factors, axes), 1)
    multipliers = np.ones(grid.face_count)
    multipliers[faces] = values
    return multipliers if (values != 1).any() else None


def _least_down_to(cells: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The least value in a column, from each cell of `before` to the one above its cell of `after`."""
    ends = np.stack([np.ravel_multi_index(tuple(end.T), cells.shape) for end in (before, after)], axis=1)
    return np.minimum.reduceat(cells.ravel(), ends.ravel())[::2]

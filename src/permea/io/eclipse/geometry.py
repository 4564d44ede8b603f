"""A deck's cells: where they lie, which are active, and which connect across a pinch-out."""

from dataclasses import replace

import numpy as np

from permea.errors import InputError
from permea.grids.corner_point import CornerPoint
from permea.io.eclipse.contents import Contents, item, number

_ROUND_OFF = 1e-10  # of the largest depth: a cell no thicker than this has collapsed
_TYPED_PRECISION = 1e-3  # of a cell's size, in numbers that were rounded for the file
_CUBIC_FEET_PER_BARREL = 5.614583


def read_geometry(contents: Contents) -> CornerPoint:
    actnum = contents.values("ACTNUM")
    contents.require("ACTNUM", (actnum == 0) | (actnum == 1), "must be 0 or 1")
    listed = actnum == 1
    pillars, depths = _corner_points(contents, listed) if contents.has_corners else _blocks(contents)
    model = CornerPoint(pillars, depths, listed, listed)
    solid = listed & (abs(model.thicknesses) > _ROUND_OFF * abs(depths[listed]).max(initial=0))
    if not contents.has_corners:
        solid &= contents.arrays["DZ"] > 0
    porous = _has_pore_volume(contents, model)
    if (count := np.count_nonzero(solid & ~porous)) > 0:
        contents.notes.append(f"{count:,} cells have no pore volume, or less than MINPV, and are inactive.")
    active = solid & porous
    if not active.any():
        raise InputError("no cell is active: see ACTNUM, PORO, NTG, MINPV and the cells' thickness")
    model = replace(model, active=active)
    return replace(model, joined=_joined(contents, model, listed))


def _corner_points(contents: Contents, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    for name in ("COORD", "ZCORN"):
        if name not in contents.arrays:
            raise InputError(f"{name} is missing; a corner-point grid needs both COORD and ZCORN")
    nx, ny, nz = contents.shape
    start, end = contents.arrays["COORD"].reshape(ny + 1, nx + 1, 2, 3).transpose(2, 1, 0, 3)
    heights = (end - start)[..., 2:]
    slopes = (end - start)[..., :2] / np.where(heights == 0, np.inf, heights)
    pillars = np.stack([start[..., :2] - slopes * start[..., 2:], slopes], axis=2)
    depths = contents.arrays["ZCORN"].reshape(nz, 2, ny, 2, nx, 2).transpose(4, 2, 0, 5, 3, 1)
    return pillars, _without_overlaps(contents, np.ascontiguousarray(depths), listed)


def _without_overlaps(contents: Contents, depths: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Along each pillar of a column, a corner that lies above the one before it moves down to that one."""
    thicknesses = (depths[..., 1] - depths[..., 0])[listed]
    downward = -1 if thicknesses.sum() < 0 else 1
    inside = listed[..., None, None, None]
    columns = np.where(inside, downward * depths, -np.inf).transpose(0, 1, 3, 4, 2, 5)
    levels = np.maximum.accumulate(columns.reshape(*columns.shape[:4], -1), axis=-1).reshape(columns.shape)
    mended = np.where(inside, downward * levels.transpose(0, 1, 4, 2, 3, 5), depths)
    moves = abs(mended - depths).reshape(*listed.shape, 8)
    if moves.any():
        typical = abs(thicknesses).mean()
        contents.require(
            "ZCORN", moves.mean(axis=3) <= typical / 4, "is inside out, or overlaps the cell above"
        )
        contents.notes.append(f"Corners of overlapping cells were moved, by up to {moves.max():.3g}.")
    return mended


def _blocks(contents: Contents) -> tuple[np.ndarray, np.ndarray]:
    """Blocks connect to their neighbours in I and J at any depth, so their layers are made continuous."""
    for name in ("DX", "DY", "DZ"):
        if name not in contents.arrays:
            raise InputError(f"{name} is missing; a grid needs DX, DY and DZ, or COORD and ZCORN")
        sizes = contents.arrays[name]
        for layer in np.flatnonzero(np.isnan(sizes[..., 1:]).any(axis=(0, 1))) + 1:
            np.copyto(sizes[..., layer], sizes[..., layer - 1], where=np.isnan(sizes[..., layer]))
        contents.require(name, ~np.isnan(sizes), "has no value")
        contents.require(name, sizes >= 0 if name == "DZ" else sizes > 0, "must be positive")
    dx, dy, dz = (contents.arrays[name] for name in ("DX", "DY", "DZ"))
    for name, sizes, first in (("DX", dx, dx[:, :1, :1]), ("DY", dy, dy[:1, :, :1])):
        fault = "differs from the rest of its row, so the blocks do not fit together; use COORD and ZCORN"
        contents.require(name, abs(sizes - first) <= 1e-6 * first, fault)
    x, y = np.append(0, dx[:, 0, 0].cumsum()), np.append(0, dy[0, :, 0].cumsum())
    pillars = np.zeros((len(x), len(y), 2, 2))
    pillars[:, :, 0] = np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)

    top, gaps = _tops(contents, dz)
    steps = np.stack([gaps, dz], axis=-1).reshape(*top.shape, -1)
    if np.ptp(top) or np.ptp(steps, axis=(0, 1)).any():
        contents.notes.append("Each block connects to its neighbours in its own layer, whatever their depth.")
    surface = _at_pillars(top[..., None], x, y, beyond_ends=True)
    levels = (surface + _at_pillars(steps, x, y, beyond_ends=False).cumsum(axis=2)).reshape(
        len(x), len(y), -1, 2
    )
    windows = np.lib.stride_tricks.sliding_window_view(levels, (2, 2), axis=(0, 1))
    return pillars, np.ascontiguousarray(np.moveaxis(windows, 3, -1))


def _tops(contents: Contents, dz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The depth of the top layer, and the gap above each block. Blocks that overlap are stacked."""
    tops = contents.arrays.get("TOPS", np.zeros(dz.shape))
    contents.require("TOPS", ~np.isnan(tops[..., :1]), "has no value")
    raised = np.fmax.accumulate(tops - (dz.cumsum(axis=2) - dz), axis=2)
    gaps = np.diff(raised, axis=2, prepend=raised[..., :1])
    return tops[..., 0], np.where(gaps > _TYPED_PRECISION * dz.mean(), gaps, 0)


def _at_pillars(values: np.ndarray, x: np.ndarray, y: np.ndarray, beyond_ends: bool) -> np.ndarray:
    """Interpolate from the columns' centres to their corners; a slope goes on `beyond_ends`, if asked."""
    for ticks in (x, y):
        centres = (ticks[:-1] + ticks[1:]) / 2
        after = np.clip(np.arange(len(ticks)), 1, len(centres) - 1)
        before = np.maximum(after - 1, 0)
        shares = (ticks - centres[before]) / np.where(
            after > before, centres[after] - centres[before], np.inf
        )
        shares = shares if beyond_ends else shares.clip(0, 1)
        values = (values[before] + shares[:, None, None] * (values[after] - values[before])).swapaxes(0, 1)
    return values


def _has_pore_volume(contents: Contents, model: CornerPoint) -> np.ndarray:
    share = np.ones(contents.shape)
    for name in ("PORO", "NTG", "MULTPV"):
        values = contents.values(name)
        contents.require(name, ~(model.active & (values < 0)), "is negative")
        share *= np.nan_to_num(values, nan=1.0)
    least = contents.values("MINPVV")
    if keyword := contents.options.get("MINPV"):
        least = np.maximum(least, number(keyword, keyword.records[0], 0, 1e-6))
    if not least.any():
        return share > 0
    contents.require("PORO", ~(model.active & np.isnan(contents.values("PORO"))), "has no value for MINPV")
    volumes = abs(np.linalg.det(model.edges())) / (
        _CUBIC_FEET_PER_BARREL if "FIELD" in contents.options else 1
    )
    return np.asarray((share > 0) & (share * volumes >= least))


def _joined(contents: Contents, model: CornerPoint, listed: np.ndarray) -> np.ndarray:
    """Cells join if they follow each other in K, if they touch, or if PINCH bridges what is between them."""
    i, j, k = np.nonzero(model.active)
    joined = np.ones(contents.shape, dtype=bool)
    apart = np.flatnonzero((np.diff(i) == 0) & (np.diff(j) == 0) & (np.diff(k) > 1))
    if not len(apart):
        return joined
    i, j, upper, lower = i[apart], j[apart], k[apart], k[apart + 1]

    def between(values: np.ndarray) -> np.ndarray:
        totals = values.cumsum(axis=2)
        return np.asarray(totals[i, j, lower - 1] - totals[i, j, upper])

    gaps = abs(model.depths[i, j, lower, ..., 0] - model.depths[i, j, upper, ..., 1]).mean(axis=(1, 2))
    joins = touching = gaps <= _ROUND_OFF * abs(model.depths[model.active]).max()
    if keyword := contents.options.get("PINCH"):
        record, thicknesses = keyword.records[0], abs(model.thicknesses)
        threshold = number(keyword, record, 0, 0.001)
        thin = between(thicknesses) <= threshold
        if item(record, 1, "GAP").upper() == "GAP":  # cells that MINPV removes may be of any thickness
            thin |= (between(~listed * thicknesses) <= threshold) & (between(listed) > 0)
        joins = touching | (thin & (gaps - between(thicknesses) <= number(keyword, record, 2, 1e20)))
        if item(record, 3, "TOPBOT").upper() != "TOPBOT" and (joins & ~touching).any():
            raise keyword.error(f"item 4 must be TOPBOT; {item(record, 3)[:40]} is not supported")
    elif touching.any() and "NONNC" not in contents.options:
        contents.notes.append("Cells that touch across a collapsed layer connect, as they would with PINCH.")
    joined[i, j, upper] = joins
    return joined

"""The faces between two columns of cells that share a pair of pillars but not their corners.

A line joins a node of pillar a to a node of pillar b. Nodes are numbered downward along each pillar, so
which line is above which, and which lines cross, follows exactly from the numbers. Each column is a stack
of bands between lines, and a face is where a band of one stack overlaps a band of the other.
"""

from dataclasses import dataclass

import numpy as np

from permea.grids.elements import number_rows, ranges
from permea.grids.grid import OUTSIDE


@dataclass(frozen=True)
class Bands:
    """The sides that cells turn to the walls between columns, sorted by wall and then downward."""

    walls: np.ndarray
    cells: np.ndarray
    tops: np.ndarray  # (bands, 2): the node on pillar a and on pillar b
    bottoms: np.ndarray


@dataclass(frozen=True)
class Overlaps:
    cells: np.ndarray  # (faces, 2): left and right, either of which may be OUTSIDE
    rings: np.ndarray  # (faces, 6): from the top of a, over to b and down; -1 pads
    crossings: np.ndarray  # (new nodes, 2, 2): the two lines that cross at each


def overlaps(left: Bands, right: Bands, first_new_node: int) -> Overlaps:
    """All faces of the given sides. The nodes where lines cross are numbered from `first_new_node`."""
    walls = np.union1d(left.walls, right.walls)
    stride = first_new_node + 2
    left, right = _stack(left, walls, stride), _stack(right, walls, stride)
    first = np.minimum(*(np.searchsorted(right.bottoms[:, p], left.tops[:, p], "right") for p in (0, 1)))
    last = np.maximum(*(np.searchsorted(right.tops[:, p], left.bottoms[:, p]) for p in (0, 1)))
    on_left, on_right = ranges(first, last)
    solid = (left.cells[on_left] != OUTSIDE) | (right.cells[on_right] != OUTSIDE)
    on_left, on_right = on_left[solid], on_right[solid]
    shift = (left.walls[on_left] * stride + 1)[:, None, None]
    tops = np.stack([left.tops[on_left], right.tops[on_right]], axis=1) - shift
    bottoms = np.stack([left.bottoms[on_left], right.bottoms[on_right]], axis=1) - shift
    cells = np.stack([left.cells[on_left], right.cells[on_right]], axis=1)
    return Overlaps(cells, *_outlines(tops, bottoms, first_new_node))


def _stack(bands: Bands, walls: np.ndarray, stride: int) -> Bands:
    """Fill the gaps with OUTSIDE bands, and shift the nodes so that one sorted array holds all walls."""
    shift = bands.walls[:, None] * stride + 1
    tops, bottoms = bands.tops + shift, bands.bottoms + shift
    sky = np.repeat(walls[:, None] * stride, 2, axis=1)
    gap_tops = np.sort(np.concatenate([sky, bottoms]), axis=0)
    gap_bottoms = np.sort(np.concatenate([tops, sky + stride - 1]), axis=0)
    tops, bottoms = np.concatenate([tops, gap_tops]), np.concatenate([bottoms, gap_bottoms])
    cells = np.concatenate([bands.cells, np.full(len(gap_tops), OUTSIDE)])
    order = np.argsort((tops + bottoms).sum(axis=1))
    order = order[(tops != bottoms).any(axis=1)[order]]
    return Bands(tops[order, 0] // stride, cells[order], tops[order], bottoms[order])


def _outlines(tops: np.ndarray, bottoms: np.ndarray, first_new_node: int) -> tuple[np.ndarray, np.ndarray]:
    """Rings and crossings, from each face's lines, indexed [face, left or right, pillar]."""
    upper, lower = tops.max(axis=1), bottoms.min(axis=1)
    blank = np.full(len(tops), -1)
    rings = np.stack([upper[:, 0], blank, upper[:, 1], lower[:, 1], blank, lower[:, 0]], axis=1)
    faces, slots, lines = [], [], []

    def cross(where: np.ndarray, slot: int, on_left: np.ndarray, on_right: np.ndarray) -> None:
        faces.append(np.flatnonzero(where))
        slots.append(np.full(where.sum(), slot))
        lines.append(np.concatenate([on_left[where, 0], on_right[where, 1]], axis=1))

    for slot, pair in ((1, tops), (4, bottoms)):
        cross(np.sign(pair[:, 0] - pair[:, 1]).prod(axis=1) < 0, slot, pair, pair)
    for pillar, slot in ((0, 0), (1, 2)):  # a face that does not reach a pillar ends in a tip
        rings[upper[:, pillar] > lower[:, pillar], 5 - slot] = -1
        cross(tops[:, 0, pillar] > bottoms[:, 1, pillar], slot, tops, bottoms)
        cross(tops[:, 1, pillar] > bottoms[:, 0, pillar], slot, bottoms, tops)
    crossed = np.concatenate(lines)
    numbers, count = number_rows(crossed)
    rings[np.concatenate(faces), np.concatenate(slots)] = first_new_node + numbers
    crossings = np.empty((count, 4), dtype=np.int64)
    crossings[numbers] = crossed
    return rings, crossings.reshape(-1, 2, 2)

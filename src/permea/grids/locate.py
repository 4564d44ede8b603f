"""The cell that holds a point.

Each point walks from a nearby cell through the face that it lies furthest beyond. The few whose walk
leaves the grid or does not end (holes, faults, cells that are not convex) are searched for exhaustively.
"""

import numpy as np
from scipy.spatial import KDTree

from permea.grids.grid import OUTSIDE, Grid, Ragged

_TOLERANCE = 2e-9  # of the grid's extent: a point this close to the boundary is on it
_MAX_STEPS = 64
_BATCH = 1 << 15


def locate(grid: Grid, points: np.ndarray) -> np.ndarray:
    """The cell of each point, or OUTSIDE. A point on a face gets one of the cells that meet there."""
    points = np.asarray(points, dtype=float)
    if grid.axes is not None:
        return _locate_on_axes(grid.axes, points)
    cells = np.full(len(points), OUTSIDE)
    margin = _margin(grid.nodes)
    low, high = grid.nodes.min(axis=0) - margin, grid.nodes.max(axis=0) + margin
    near = np.flatnonzero(((points >= low) & (points <= high)).all(axis=1))
    if len(near):
        sides = _sides(grid)
        cells[near] = _walk(grid, sides, points[near], _nearby_cells(grid, points[near]))
        lost = near[cells[near] == OUTSIDE]
        if len(lost):
            found, holders = _search(grid, sides, points[lost], margin)
            cells[lost[found]] = holders
    return cells


def _margin(places: np.ndarray) -> np.ndarray:
    return np.asarray(_TOLERANCE * np.ptp(places, axis=0) + 4 * np.spacing(abs(places).max(axis=0)))


def _locate_on_axes(axes: tuple[np.ndarray, ...], points: np.ndarray) -> np.ndarray:
    cells, inside = np.zeros(len(points), dtype=np.int64), np.ones(len(points), dtype=bool)
    for ticks, along in zip(axes, points.T, strict=True):
        inside &= (along >= ticks[0] - _margin(ticks)) & (along <= ticks[-1] + _margin(ticks))
        cells = cells * (len(ticks) - 1) + np.searchsorted(ticks[1:-1], along, side="right")
    return np.where(inside, cells, OUTSIDE)


def _sides(grid: Grid) -> Ragged:
    """For each cell, its places in the flattened `face_cells`: twice the face, plus 1 if it is second."""
    by_cell = Ragged.grouping(grid.face_cells.ravel() + 1, grid.cell_count + 1)  # OUTSIDE comes first
    return Ragged(by_cell.offsets[1:] - by_cell.offsets[1], by_cell.values[by_cell.offsets[1] :])


def _nearby_cells(grid: Grid, points: np.ndarray) -> np.ndarray:
    """The nearest centre to one point of each box of a lattice that is about as fine as the grid."""
    sample = slice(None, None, 1 + grid.face_count // 10_000)
    reach = abs(grid.face_centres[sample] - grid.cell_centres[grid.face_cells[sample, 0]]).mean(axis=0)
    low, extent = grid.nodes.min(axis=0), np.ptp(grid.nodes, axis=0)
    reach = np.maximum(reach, 1e-9 * extent)
    spacing = reach * (np.prod(extent / reach) / (2 * grid.cell_count)) ** (1 / grid.dimension)
    shape = (extent / spacing).astype(int) + 1
    boxes = np.ravel_multi_index(tuple(((points - low) / spacing).astype(int).T), shape, mode="clip")
    table = np.full(shape.prod(), -1)
    table[boxes] = np.arange(len(points))
    used = table >= 0
    tree = KDTree(grid.cell_centres / reach, balanced_tree=False, compact_nodes=False)
    table[used] = tree.query(points[table[used]] / reach)[1]
    return table[boxes]


def _walk(grid: Grid, sides: Ragged, points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    faces, second = np.divmod(sides.values, 2)
    normals = grid.face_normals[faces] * (1 - 2 * second)[:, None]
    levels = np.einsum("si,si->s", normals, grid.face_centres[faces] - grid.nodes[0])
    neighbours, lengths = grid.face_cells[faces, 1 - second], sides.lengths
    found = np.full(len(points), OUTSIDE)
    order = np.argsort(starts)  # neighbouring points then read neighbouring memory
    for walkers in np.array_split(order, 1 + len(order) // _BATCH):
        cells, places = starts[walkers], points[walkers] - grid.nodes[0]
        for _ in range(_MAX_STEPS):
            first, counts = sides.offsets[cells], lengths[cells]
            furthest, exits = np.zeros(len(cells)), np.full(len(cells), -1)
            for slot in range(counts.max(initial=0)):
                rows = slice(None) if slot < counts.min() else np.flatnonzero(counts > slot)
                side = first[rows] + slot
                beyond = np.einsum("pi,pi->p", normals.take(side, axis=0), places[rows]) - levels[side]
                exits[rows] = np.where(beyond > furthest[rows], side, exits[rows])
                furthest[rows] = np.maximum(beyond, furthest[rows])
            found[walkers[exits < 0]] = cells[exits < 0]
            going = np.flatnonzero((exits >= 0) & (neighbours[exits] != OUTSIDE))
            if not len(going):
                break
            walkers, cells, places = walkers[going], neighbours[exits[going]], places[going]
    return found


def _search(
    grid: Grid, sides: Ragged, points: np.ndarray, margin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Descend a tree of bounding boxes, then test the cells at its leaves."""
    order = KDTree(grid.cell_centres, leafsize=2, compact_nodes=False).indices
    tree = _box_tree(grid, sides, order, margin)
    pairs = []
    for owners in np.array_split(np.arange(len(points)), 1 + 16 * len(points) // _BATCH):
        boxes = np.zeros(len(owners), dtype=int)
        for low, high in tree:
            owners, boxes = owners.repeat(2), (2 * boxes[:, None] + [0, 1]).ravel()
            places = points.take(owners, axis=0)
            hit = ((places >= low.take(boxes, axis=0)) & (places <= high.take(boxes, axis=0))).all(axis=1)
            owners, boxes = owners[hit], boxes[hit]
        inside = _contains(grid, sides, order[boxes], points[owners], margin)
        pairs.append([owners[inside], order[boxes[inside]]])
    found, cells = np.concatenate(pairs, axis=1)
    return found, cells


def _box_tree(
    grid: Grid, sides: Ragged, order: np.ndarray, margin: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Bounding boxes, from the root's children to the cells; box i holds 2i and 2i + 1 of the next level."""
    corners = grid.cell_nodes
    if corners is None:
        around = grid.face_nodes.take(sides.values // 2)
        corners = Ragged(around.offsets[sides.offsets], around.values)
    places = grid.nodes[corners.values]
    low, high = (f.reduceat(places, corners.offsets[:-1])[order] for f in (np.minimum, np.maximum))
    low, high = low - margin, high + margin
    levels: list[tuple[np.ndarray, np.ndarray]] = []
    while len(low) > 1 or not levels:
        padding = [(0, len(low) % 2), (0, 0)]
        low, high = (
            np.pad(low, padding, constant_values=np.inf),
            np.pad(high, padding, constant_values=-np.inf),
        )
        levels.append((low, high))
        low, high = np.minimum(low[::2], low[1::2]), np.maximum(high[::2], high[1::2])
    return levels[::-1]


def _contains(
    grid: Grid, sides: Ragged, cells: np.ndarray, points: np.ndarray, margin: np.ndarray
) -> np.ndarray:
    """Whether each point lies in one of the simplices that join its cell's centre to the cell's surface."""
    around = sides.take(cells)
    pairs, rings = around.rows, grid.face_nodes.take(around.values // 2)
    if grid.dimension == 2:
        bases = grid.nodes[rings.values.reshape(-1, 2)]
    else:
        hubs = np.add.reduceat(grid.nodes[rings.values], rings.offsets[:-1]) / rings.lengths[:, None]
        bases = np.stack([hubs[rings.rows], grid.nodes[rings.values], grid.nodes[rings.successors]], axis=1)
        pairs = pairs[rings.rows]
    tips = grid.cell_centres[cells[pairs]]
    edges = bases - tips[:, None]
    if grid.dimension == 2:
        duals = edges[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
    else:
        duals = np.cross(edges[:, [1, 2, 0]], edges[:, [2, 0, 1]])
    sizes = np.einsum("si,si->s", duals[:, 0], edges[:, 0])
    solid = abs(sizes) > _TOLERANCE * grid.cell_volumes[cells[pairs]]
    duals /= np.where(solid, sizes, 1)[:, None, None]
    weights = np.einsum("sji,si->sj", duals, points[pairs] - tips)
    slack = abs(duals.sum(axis=1)) @ margin
    inside = solid & (weights >= -_TOLERANCE).all(axis=1) & (weights.sum(axis=1) <= 1 + slack)
    return np.bincount(pairs[inside], minlength=len(cells)) > 0

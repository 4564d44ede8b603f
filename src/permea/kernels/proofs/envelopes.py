"""Linear bounds that wrap a known function cell by cell, for a solver that knows only polynomials."""

from dataclasses import dataclass

import numpy as np

from permea.kernels.model import Range
from permea.kernels.proofs.enclosures import Piece, lattice, spread
from permea.kernels.proofs.laws import Law


@dataclass(frozen=True)
class Ramp:
    """Along one axis of a cell: bounds on the values on its two faces, and on the slope between them."""

    faces: tuple[Range, Range]
    slope: Range


@dataclass(frozen=True)
class Patch:
    box: tuple[Range, ...]
    value: Range
    ramps: tuple[Ramp, ...]


def envelope(law: Law, cells: int) -> list[Patch]:
    """About `cells` patches that cover the law's domain."""
    dimension = len(law.closure.domain)
    coarse = [_edges(law, axis, round(cells ** (1 / dimension))) for axis in range(dimension)]
    fine = [_refined(edges, dimension) for edges in coarse]
    low, high = lattice([edges[:-1] for edges in fine]), lattice([edges[1:] for edges in fine])
    values = _bounds(law, low, high)
    slopes = [_bounds(law, low, high, axis) for axis in range(dimension)]
    poles = np.isinf(values).any(0) & np.isfinite(high - low).all(0)  # across which a slope bounds nothing
    slopes = [np.where(poles, [[-np.inf], [np.inf]], slope) for slope in slopes]
    faces = [[_bounds(law, *_face(low, high, axis, side)) for side in (0, 1)] for axis in range(dimension)]
    patches = []
    for start, end in zip(
        lattice([e[:-1] for e in coarse]).T, lattice([e[1:] for e in coarse]).T, strict=True
    ):
        inside = ((low >= start[:, None]) & (high <= end[:, None])).all(0)
        ramps = tuple(
            Ramp(
                (
                    _hull(faces[axis][0], inside & (low[axis] == start[axis])),
                    _hull(faces[axis][1], inside & (high[axis] == end[axis])),
                ),
                _hull(slopes[axis], inside),
            )
            for axis in range(dimension)
        )
        patches.append(
            Patch(tuple(zip(start.tolist(), end.tolist(), strict=True)), _hull(values, inside), ramps)
        )
    return patches


def _edges(law: Law, axis: int, cells: int) -> np.ndarray:
    low, high = law.closure.domain[axis]
    if np.isfinite(high - low):
        inner = low + (high - low) * np.linspace(0, 1, cells + 1)[1:-1] ** 2
    else:
        inner = spread(low, high, max(cells, 2), reach=1e6)
    short = [float(f"{x:.4g}") for x in inner]
    return np.unique(np.clip([low, high, *short, *(point[axis] for point in law.closure.through)], low, high))


def _refined(edges: np.ndarray, dimension: int) -> np.ndarray:
    """Interval bounds tighten with the cell, and laws bend most near their ends."""
    count = 400 if dimension == 1 else 24
    low, high = edges[0], edges[-1]
    if np.isinf(high - low):
        return np.unique(np.append(edges, spread(low, high, 3 * count)))
    near = np.geomspace(1e-8, 0.5, count) * (high - low)
    return np.unique(np.hstack([edges, spread(low, high, count), low + near, high - near]))


def _face(low: np.ndarray, high: np.ndarray, axis: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = low.copy(), high.copy()
    low[axis] = high[axis] = (low, high)[side][axis]
    return low, high


def _bounds(law: Law, low: np.ndarray, high: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The least and greatest value in each cell, or the slope along `axis`."""
    bounds = np.full((2, low.shape[1]), np.inf)  # the least, and minus the greatest
    if axis is not None and law.seams(axis, 0)[1].any():
        return np.array([-bounds[0], bounds[1]])
    for piece in law.pieces:
        start, end = np.maximum(low, piece.box[:, :1]), np.minimum(high, piece.box[:, 1:])
        met = (start <= end).all(0)
        part: Piece = piece if axis is None else piece.slopes[axis]
        least, most = part.natural(start[:, met], end[:, met])
        bounds[:, met] = np.minimum(bounds[:, met], [least, -most])
    return np.array([bounds[0], -bounds[1]])


def _hull(bounds: np.ndarray, cells: np.ndarray) -> Range:
    return -rounded_up(-bounds[0, cells].min()), rounded_up(bounds[1, cells].max())


def rounded_up(number: float, digits: int = 7) -> float:
    """A short decimal, which the solver handles faster, that is not below `number` by more than round-off."""
    short = float(f"{number:.{digits}g}")
    if not np.isfinite(number) or short >= number or short >= number - 1e-14 * abs(number):
        return short
    return float(f"{short + abs(short) * 10.0 ** (1 - digits):.{digits}g}")

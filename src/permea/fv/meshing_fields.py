"""The means of a source or a boundary value over cells or faces, however narrow its features.

Pieces are halved where their samples are rough, and where interval bounds on the formula leave room for
something between the samples. A Python function has no bounds, so it starts from a fine lattice.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from permea.errors import InputError
from permea.expressions import Formula
from permea.grids.grid import sum_by
from permea.grids.patches import Patches
from permea.problem.fields import Field, shown

_TOLERANCE = 3e-7  # of the integral of |field|: a piece with a larger error is halved
_FIRST_PIECES = {"formula": 1_000, "function": 200_000}
_MAX_PIECES = 1_500_000
_MAX_HALVINGS = 44
_BATCH = 1 << 14
_HEADROOM = 10  # bounds this many times wider than the samples' spread are not just pessimism
_SHRINKAGE = 1024
_MAX_DOUBT = 0.02
_INTEGRAL, _SIZE, _MAGNITUDE, _ERROR = range(4)  # the columns of a sample


@dataclass(frozen=True, eq=False)
class Means:
    """One value for each cell or face."""

    at_centres: np.ndarray
    accurate: np.ndarray
    resolved: bool  # whether the values at the centres represent the field to second order
    doubt: float = 0.0  # how far the total of the accurate values may be off
    trouble: np.ndarray | None = None  # a place where a feature could not be run to ground

    @property
    def preferred(self) -> np.ndarray:
        return self.at_centres if self.resolved else self.accurate

    def checked(self, key: str) -> "Means":
        if self.trouble is not None:
            raise InputError(
                f"{key}: is too narrow or too rough near {shown(self.trouble)} to be integrated over the "
                "cells; widen it, or state a point source as a [[well]]"
            )
        return self


def means(
    field: Field,
    patches_of: Callable[[np.ndarray], Patches],
    members: np.ndarray,
    centres: np.ndarray,
    sizes: np.ndarray,
    relative: bool = False,
) -> Means:
    """Average over the cells or faces `members`. If `relative`, only differences matter, as of a pressure."""
    if field.constant is not None:
        values = np.full(len(members), field.constant)
        return Means(values, values, True)
    at_centres = field.unchecked(centres)
    level = float(np.median(np.nan_to_num(at_centres))) if relative else 0.0
    first, last, exhausted = _integrate(field, patches_of(members), len(members), level)
    plain, accurate = (level + sums[:, _INTEGRAL] / sums[:, _SIZE] for sums in (first, last))
    magnitude, doubt = last[:, _MAGNITUDE].sum() + 1e-9 * abs(level) * sizes.sum(), last[:, _ERROR].sum()
    centre_error, plain_error = (abs(values - accurate) @ sizes for values in (at_centres, plain))
    # Where the field is smooth, a Gauss rule is far better than the centre, and the centre is fair.
    resolved = bool(20 * plain_error - 1e-9 * magnitude <= centre_error <= 0.1 * magnitude)
    # A warped face's centre is not the Gauss rule's, and a linear pressure is exact only at the former.
    resolved |= bool(
        relative and first[:, _ERROR].sum() <= 1e-7 * magnitude and plain_error <= 1e-3 * magnitude
    )
    trouble = centres[last[:, _ERROR].argmax()] if exhausted and doubt > _MAX_DOUBT * magnitude else None
    return Means(at_centres, accurate, resolved, min(doubt, _MAX_DOUBT * magnitude), trouble)


def _integrate(
    field: Field, patches: Patches, count: int, level: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each owner's sums by one Gauss rule, and by as many as it takes; whether the pieces ran out."""
    first_pieces = _FIRST_PIECES["formula" if isinstance(field.definition, Formula) else "function"]
    found = _sample_in_batches(field, patches, level)
    first, sums = sum_by(patches.owners, found, count), np.zeros((count, 4))
    while len(patches) < first_pieces:
        patches, found = patches.halved(patches.halvings.argmin(axis=1)), found[:0]
    found = found if len(found) else _sample_in_batches(field, patches, level)
    left, exhausted = _MAX_PIECES, False
    while True:
        errors = found[:, _ERROR]
        split = errors > _TOLERANCE * (sums[:, _MAGNITUDE].sum() + found[:, _MAGNITUDE].sum())
        split &= patches.halvings.max(axis=1) < _MAX_HALVINGS
        room = left // 6  # never all that is left, so that the worst places go deepest
        if split.sum() > room:
            split, exhausted = split & (errors > np.sort(errors[split])[-room - 1]), True
        sums += sum_by(patches.owners[~split], found[~split], count)
        if not split.any():
            return first, sums, exhausted
        patches = patches.take(np.flatnonzero(split))
        patches = patches.halved(_axes_to_cut(field, patches))
        found, left = _sample_in_batches(field, patches, level), left - len(patches)


def _sample_in_batches(field: Field, patches: Patches, level: float) -> np.ndarray:
    batches = np.array_split(np.arange(len(patches)), 1 + len(patches) // _BATCH)
    return np.concatenate([_sample(field, patches.take(batch), level) for batch in batches])


def _sample(field: Field, patches: Patches, level: float) -> np.ndarray:
    """For each patch: the integral of field - level, its size, the integral's magnitude and its error."""
    points, weights = patches.gauss_rule()
    values, sizes = field(points) - level, weights.sum(axis=0)
    integrals = (values * weights).sum(axis=0)
    centres = np.einsum("npi,np->pi", points - points[0], weights) / np.where(sizes > 0, sizes, 1)[:, None]
    middle = field.unchecked(points[0] + centres) - level
    middle = np.where(np.isfinite(middle), middle, values[0])
    errors = abs(integrals - middle * sizes)
    if isinstance(field.definition, Formula):
        errors += _unseen_heights(field, patches.corners, points, values) * sizes / 2
    return np.stack([integrals, sizes, (abs(values) * weights).sum(axis=0), errors], axis=1)


def _unseen_heights(field: Field, corners: np.ndarray, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How far the formula's bounds on each patch exceed what its samples explain."""
    widths = _widths(field, corners)
    # An unbounded formula may still be integrable: follow it down, and let the samples judge.
    widths = np.where(np.isfinite(widths), widths, 1e3 * abs(values).max(axis=0))
    heights = np.maximum(widths - _HEADROOM * np.ptp(values, axis=0), 0)
    # Terms that cancel widen the bounds in proportion to the patch, so also on small copies of it.
    wide = np.flatnonzero(heights)
    offsets = (corners[:, wide] - corners[0, wide]) / _SHRINKAGE
    small = np.minimum(*(_widths(field, points[sample, wide] + offsets) for sample in (0, -1)))
    heights[wide[(_HEADROOM * small < widths[wide]) & (widths[wide] < _HEADROOM * _SHRINKAGE * small)]] = 0
    return heights


def _widths(field: Field, corners: np.ndarray) -> np.ndarray:
    least, greatest = field.bounds(corners.min(axis=0), corners.max(axis=0))
    with np.errstate(all="ignore"):
        return np.asarray(greatest - least)


def _axes_to_cut(field: Field, patches: Patches) -> np.ndarray:
    """The axis cut least often, but for those that a feature runs along: a thin layer is only cut across."""
    whole = _widths(field, patches.corners)
    along = [
        np.minimum(*(_widths(field, end) for end in patches.ends(axis))) >= 0.9 * whole
        for axis in range(patches.axes)
    ]
    return np.asarray((patches.halvings + 2 * _MAX_HALVINGS * np.stack(along, axis=1)).argmin(axis=1))

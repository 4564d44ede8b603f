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
_MAX_DOUBT = 0.02


@dataclass(frozen=True, eq=False)
class Means:
    """One value for each cell or face."""

    at_centres: np.ndarray
    accurate: np.ndarray
    resolved: bool  # whether the values at the centres represent the field to second order
    doubt: float  # how far the total of the accurate values may be off

    @property
    def preferred(self) -> np.ndarray:
        return self.at_centres if self.resolved else self.accurate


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
        return Means(values, values, True, 0.0)
    at_centres = field.unchecked(centres)
    level = np.median(np.nan_to_num(at_centres)) if relative else 0.0
    plain, accurate, magnitude, doubt = _integrate(field, patches_of(members), len(members), level)
    centre_error, plain_error = (abs(values - accurate) @ sizes for values in (at_centres, plain))
    # Where the field is smooth, a Gauss rule is far better than the centre, and the centre is fair.
    resolved = bool(20 * plain_error - 1e-9 * magnitude <= centre_error <= 0.1 * magnitude)
    return Means(at_centres, accurate, resolved, doubt)


def _integrate(
    field: Field, patches: Patches, count: int, level: float
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The means by one Gauss rule and by as many as it takes; the integral of |field - level|; the doubt."""
    first_pieces = _FIRST_PIECES["formula" if isinstance(field.definition, Formula) else "function"]
    sums, plain, spent, forced = np.zeros((count, 3)), None, 0, True
    doubts, worst, place = 0.0, 0.0, patches.corners[0, 0]
    while len(patches):
        batches = np.array_split(np.arange(len(patches)), 1 + len(patches) // _BATCH)
        found = np.concatenate([_sample(field, patches.take(batch), level) for batch in batches])
        if plain is None:
            plain = np.divide(*sum_by(patches.owners, found[:, :2], count).T)
        errors = found[:, 3]
        forced = forced and len(patches) < first_pieces
        split = forced | (errors > _TOLERANCE * (sums[:, 2].sum() + found[:, 2].sum()))
        split &= patches.halvings.max(axis=1) < _MAX_HALVINGS
        room = (_MAX_PIECES - spent) // 6  # never all that is left, so that the worst places go deepest
        if not forced and split.sum() > room:
            split &= errors > np.sort(errors[split])[-room - 1]
        spent += 0 if forced else 2 * int(split.sum())
        sums += sum_by(patches.owners[~split], found[~split, :3], count)
        left = np.where(split, 0, errors)
        doubts += left.sum()
        if left.max() > worst:
            worst, place = left.max(), patches.corners[0, left.argmax()]
        patches = patches.take(split)
        patches = patches.halved(_axes_to_cut(field, patches))
    magnitude = sums[:, 2].sum()
    # A pressure that is constant but for round-off has no magnitude to speak of.
    if (
        doubts > max(_MAX_DOUBT * magnitude, 1e-12 * abs(level) * sums[:, 1].sum())
        and spent > _MAX_PIECES / 2
    ):
        raise InputError(
            f"{field.key}: is too narrow or too rough near {shown(place)} to be integrated over the cells; "
            "widen it, or state a point source as a [[well]]"
        )
    assert plain is not None
    return plain + level, sums[:, 0] / sums[:, 1] + level, magnitude, min(doubts, _MAX_DOUBT * magnitude)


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
        widths = _widths(field, patches.corners)
        # An unbounded formula may still be integrable: follow it down, and let the samples judge.
        widths = np.where(np.isfinite(widths), widths, 1e3 * abs(values).max(axis=0))
        errors += np.maximum(widths - _HEADROOM * np.ptp(values, axis=0), 0) * sizes / 2
    return np.stack([integrals, sizes, (abs(values) * weights).sum(axis=0), errors], axis=1)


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

"""Rows that a simulator may interpolate linearly."""

from collections.abc import Callable, Sequence

import numpy as np

from permea.closures.fitted import FittedLaw
from permea.errors import InputError
from permea.io.export.roles import at_saturation, saturation_range

TOLERANCE = 1e-4  # of a column's largest value
STEP = 1e-6  # the least distance between two saturations
_MAX_ROWS = 2000


def rows(
    columns: Callable[[np.ndarray], np.ndarray], knots: np.ndarray, relative: float | None = None
) -> np.ndarray:
    """(column, row) at `knots` and between them, until the others are nearly linear in the first column.

    With `relative`, small values are resolved too: to that share, down to 1e-12 of the largest.
    """
    while True:
        table = columns(knots)
        size = np.abs(table[1:]).max(axis=1, keepdims=True)
        coarse = np.zeros(len(knots) - 1, dtype=bool)
        for share in (0.25, 0.5, 0.75):
            exact = columns(knots[:-1] + share * np.diff(knots))
            error = np.abs([np.interp(exact[0], table[0], column) for column in table[1:]] - exact[1:])
            allowed = (
                np.minimum(TOLERANCE * size, relative * abs(exact[1:]) + 1e-12 * size)
                if relative
                else TOLERANCE * size
            )
            coarse |= (error > 0.9 * allowed).any(axis=0)
        coarse &= np.diff(table[0]) >= 2 * STEP
        if not coarse.any() or len(knots) > _MAX_ROWS:
            return table
        knots = np.union1d(knots, (knots[:-1] + knots[1:])[coarse] / 2)


def saturation_rows(laws: Sequence[FittedLaw], low: float, high: float) -> np.ndarray:
    """The wetting saturation and each law there, with a row at the end of every law's domain."""
    ends = np.unique(np.round([low, high, *(end for law in laws for end in saturation_range(law))], 10))
    inner = np.arange(21) / 20
    inner = inner[np.abs(inner[:, None] - ends).min(axis=1) > 1e-3]
    knots = np.union1d(ends, inner)
    return rows(
        lambda s: np.array([s, *(at_saturation(law, s) for law in laws)]),
        knots[(knots >= low) & (knots <= high)],
    )


def monotone(values: np.ndarray, name: str, rising: bool) -> np.ndarray:
    """The values without round-off against their direction; a real turn is refused."""
    clean = (np.maximum if rising else np.minimum).accumulate(values)
    if np.abs(clean - values).max() > 1e-8 * np.abs(values).max():
        raise InputError(
            f"{name} does not {'rise' if rising else 'fall'} steadily with the wetting saturation, as a "
            f"simulator needs; declare closure.{name}.shape and fit again"
        )
    return clean


def relative_permeability(values: np.ndarray, name: str) -> np.ndarray:
    if values.min() < -1e-8 or values.max() > 1 + 1e-8:
        raise InputError(
            f"{name} runs from {values.min():.6g} to {values.max():.6g}, so it is no relative permeability; "
            f"declare closure.{name}.range = [0, 1] and fit again"
        )
    return np.clip(values, 0, 1) + 0.0

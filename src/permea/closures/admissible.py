"""Whether a fitted formula holds what its closure declares, at a glance; the proof comes afterwards."""

from __future__ import annotations

import numpy as np

from permea.closures.formula_law import FormulaLaw, Numbers
from permea.closures.spline import Spline

_TOLERANCE = 1e-9


def glance(law: FormulaLaw, numbers: Numbers, spline: Spline) -> tuple[str | None, tuple[bool, bool]]:
    """What the formula is seen to break, if anything, and whether it must be cut off below and above."""
    closure = law.closure
    axes = [
        _probes(axis.breaks, ends, 16 // len(spline.axes) ** 2)
        for axis, ends in zip(spline.axes, closure.domain, strict=True)
    ]
    raw = law.unclipped(numbers, *np.meshgrid(*axes, indexing="ij"))
    values, slack = np.clip(raw, *closure.range), _TOLERANCE * spline.size
    clipped = bool((raw < closure.range[0] - slack).any()), bool((raw > closure.range[1] + slack).any())
    if not np.isfinite(raw).all():
        return "is not finite on the whole domain", clipped
    for *point, value in closure.through:
        if not abs(law(numbers, *np.array(point)) - value) <= slack:
            return "misses a declared point", clipped
    for axis, (x, words) in enumerate(zip(axes, closure.shape, strict=False)):
        along = np.moveaxis(values, axis, -1)
        rises, allowed = np.diff(along), slack + _TOLERANCE * np.abs(along[..., 1:])
        bends = np.diff(rises / np.diff(x)) * np.minimum(np.diff(x)[1:], np.diff(x)[:-1])
        signed = {"increasing": rises, "decreasing": -rises, "convex": bends, "concave": -bends}
        for word in words:
            if (signed[word] < -allowed[..., : signed[word].shape[-1]]).any():
                return f"is not {word}", clipped
        if closure.max_slope and (np.abs(rises) > closure.max_slope * np.diff(x) + allowed).any():
            return "is steeper than max_slope", clipped
    return None, clipped


def _probes(breaks: np.ndarray, domain: tuple[float, float], each: int) -> np.ndarray:
    """Points between the breaks, closing in on finite ends and running far toward infinite ones."""
    inner = np.interp(np.arange(0, len(breaks) - 0.999, 1 / each), np.arange(len(breaks)), breaks)
    near, far = np.ptp(breaks) * np.geomspace(1e-7, 1e-3, 5), np.ptp(breaks) * np.geomspace(0.1, 30, 12)
    below = breaks[0] + near if np.isfinite(domain[0]) else breaks[0] - far
    above = breaks[-1] - near if np.isfinite(domain[1]) else breaks[-1] + far
    return np.unique(np.concatenate([below, inner, above]))

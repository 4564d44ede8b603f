"""Hunts for a place where a formula makes K negative, however narrow the place."""

import numpy as np

from permea.expressions import Formula
from permea.problem.domain import Meshed
from permea.problem.fields import Field
from permea.problem.layers import magnitudes
from permea.problem.problem import Problem
from permea.problem.survey import halve

_HALVINGS = 24
_BOXES = 500  # kept at each halving: those with the lowest values
_ROUND_OFF = 1e-12  # of the greatest value seen: K may fall to zero on the domain's edge


def check_positive(problem: Problem) -> None:
    """Refuse a principal value or diagonal entry that is found negative where its law holds."""
    if isinstance(problem.domain, Meshed):
        return
    for zone, law in enumerate(problem.laws):
        for field in magnitudes(law, problem.dimension):
            if isinstance(field.definition, Formula) and len(points := _negative_at(field, problem, zone)):
                law.at(points)  # raises, naming the key and the place


def _negative_at(field: Field, problem: Problem, zone: int) -> np.ndarray:
    """Halve the boxes whose interval bounds leave room for a negative value."""
    low, high = problem.domain.bounds.T[:, None].astype(float)
    greatest = 0.0
    for _ in range(_HALVINGS):
        centres = (low + high) / 2
        values = field.unchecked(centres)
        counted = problem.contains(centres) & (problem.zone_at(centres) == zone) & np.isfinite(values)
        greatest = values[counted].max(initial=greatest)
        if (negative := counted & (values < -_ROUND_OFF * greatest)).any():
            return np.asarray(centres[negative])
        order = np.argsort(np.where(counted, values, np.inf))
        kept = order[field.bounds(low, high)[0][order] < 0][:_BOXES]
        if not len(kept):
            break
        low, high = halve(low[kept], high[kept])
    return np.empty((0, problem.dimension))

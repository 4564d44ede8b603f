"""Layers that a formula for K draws across an axis: where it jumps, and where it changes fast."""

import numpy as np

from permea.expressions import Formula, indicator, is_comparison, walk
from permea.problem.fields import AXES, Field
from permea.problem.permeability import Cells, Permeability, Principal
from permea.problem.problem import Problem

_HALVINGS = 44
_MAX_JUMPS = 2_000
_MAX_CHANGE = 4  # the factor by which K may change between two graded ticks
_FINEST = 2e-6  # of the axis: thinner cells would cost too many digits


def jumps(problem: Problem, axis: int) -> np.ndarray:
    """Where the comparisons in K's formulas that read this axis alone change their answer."""
    found = [np.empty(0)]
    for field in problem.permeability_fields:
        for node in walk(field.definition.tree) if isinstance(field.definition, Formula) else ():
            if is_comparison(node) and (step := indicator(node)).names == {AXES[axis]}:
                found.append(_steps(Field(field.key, step), *problem.domain.bounds[axis]))
    return np.concatenate(found)


def _steps(step: Field, low: float, high: float) -> np.ndarray:
    """Halve the intervals on which a function that is 0 or 1 may be both."""
    ends = np.array([[low], [high]], dtype=float)
    for _ in range(_HALVINGS):
        middles = ends.mean(axis=0)
        ends = np.concatenate([[ends[0], middles], [middles, ends[1]]], axis=1)
        ends = ends[:, np.less(*step.bounds(*ends[..., None].repeat(3, axis=2)))]
        if ends.shape[1] > _MAX_JUMPS:
            return np.empty(0)
    return ends.mean(axis=0)


def magnitudes(law: Permeability | None, dimension: int) -> list[Field]:
    """The principal values or diagonal entries that vary."""
    return [field for field in _diagonal(law, dimension) if field.constant is None] if law else []


def _diagonal(law: Permeability, dimension: int) -> tuple[Field, ...]:
    return law.values if isinstance(law, Principal) else law.fields[:: dimension + 1]


def contrast(problem: Problem) -> float:
    """A generous guess at the greatest K over the least, with every law sampled all over the domain's box."""
    low, high = problem.domain.bounds.T
    points = np.random.default_rng(0).uniform(low, high, (1000, problem.dimension))
    found: list[np.ndarray] = []
    for law in problem.laws:
        found += [abs(law.values).ravel()] if isinstance(law, Cells) else []
        found += [field.unchecked(points) for field in _diagonal(law, problem.dimension)]
    values = np.concatenate(found)
    values = values[np.isfinite(values) & (values > 0)]
    return float(values.max() / values.min()) if len(values) else 1.0


def graded(problem: Problem, axis: int, ticks: np.ndarray, most: int) -> np.ndarray:
    """More ticks, up to `most` in all, wherever a formula that reads this axis alone changes fast."""
    fields = [
        field
        for law in problem.laws
        for field in magnitudes(law, problem.dimension)
        if isinstance(field.definition, Formula) and field.definition.names == {AXES[axis]}
    ]
    while True:
        widths = np.diff(ticks)
        inner = np.array([ticks[:-1] + 1e-6 * widths, ticks[1:] - 1e-6 * widths])  # clear of a jump at a tick
        due = np.zeros(len(widths), dtype=bool)
        for field in fields:
            least, greatest = field.bounds(*inner[..., None].repeat(3, axis=2))
            due |= (greatest > 0) & (greatest > _MAX_CHANGE * least)
        due &= widths > 2 * _FINEST * np.ptp(ticks)
        if not due.any() or len(ticks) + due.sum() > most:
            return ticks
        ticks = np.union1d(ticks, (ticks[:-1] + widths / 2)[due])

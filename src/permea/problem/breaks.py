"""Where formulas jump or kink: the planes, lines and circles on which `where`, `abs`, `min` or `max` switch.

Curves of any other shape are not found; adaptive refinement has to follow those.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from permea.expressions import Call, Formula, Node, Number, walk
from permea.problem.fields import Field

_MAX_SWITCHES = 200
_SWITCHES = ("<", "<=", ">", ">=", "min", "max")


@dataclass(frozen=True, eq=False)
class Breaks:
    planes: list[np.ndarray]  # for each axis, the coordinates at which a plane crosses it
    lines: list[np.ndarray]  # oblique in the x-y plane, as two far ends
    circles: list[tuple[np.ndarray, float]]  # in that plane


def breaks(fields: Iterable[Field], bounds: np.ndarray) -> Breaks:
    """Each switch is fitted by a paraboloid at scattered points, and kept if the fit is exact."""
    centre, reach = bounds.mean(axis=1), np.ptp(bounds, axis=1).max() / 2
    local = np.random.default_rng(0).uniform(-1, 1, (24, len(bounds)))
    design = np.column_stack([np.ones(len(local)), local, (local[:, :2] ** 2).sum(axis=1)])
    trees = [field.definition.tree for field in fields if isinstance(field.definition, Formula)]
    shapes = {}
    for switch in islice((switch for tree in trees for switch in _switches(tree)), _MAX_SWITCHES):
        values = Field("", Formula("", switch)).unchecked(centre + reach * local)
        if np.isfinite(values).all() and np.ptp(values):
            fit = np.linalg.lstsq(design, values)[0]
            if abs(design @ fit - values).max() < 1e-8 * np.ptp(values):
                fit /= fit[1:][abs(fit[1:]).round(9).argmax()]
                shapes[tuple(fit.round(9))] = np.where(abs(fit) < 1e-9, 0, fit)
    planes: list[list[float]] = [[] for _ in bounds]
    lines, circles = [], []
    for offset, *slopes, curvature in shapes.values():
        normal, (axes,) = np.array(slopes[:2]), np.nonzero(slopes)
        if not curvature and len(axes) == 1:
            planes[axes[0]].append(centre[axes[0]] - reach * offset / slopes[axes[0]])
        elif not curvature and 2 not in axes:
            foot, along = -offset * normal / (normal @ normal), normal[::-1] * [2, -2]
            lines.append(centre[:2] + reach * np.array([foot - along, foot + along]))
        elif curvature and 2 not in axes:
            middle = -normal / (2 * curvature)
            if (squared := middle @ middle - offset / curvature) > 1e-12:
                circles.append((centre[:2] + reach * middle, reach * float(np.sqrt(squared))))
    return Breaks([np.array(at) for at in planes], lines, circles)


def _switches(tree: Node) -> Iterator[Node]:
    """Expressions that vanish where the formula changes branch."""
    for node in walk(tree):
        if isinstance(node, Call) and node.operator == "abs":
            yield from _branches(node.arguments[0])
        elif isinstance(node, Call) and node.operator in _SWITCHES:
            sides = node.arguments
            if any(isinstance(side, Call) and side.operator == "sqrt" for side in sides):
                sides = tuple(Call("**", (side, Number(2.0))) for side in sides)
            yield from _branches(Call("-", sides))


def _branches(node: Node) -> list[Node]:
    """The smooth expressions that `node` may equal; a few at most."""
    if not isinstance(node, Call):
        return [node]
    options = [_branches(argument) for argument in node.arguments]
    if node.operator == "abs":
        return [*options[0], *(Call("neg", (option,)) for option in options[0])][:8]
    if node.operator in ("min", "max", "where"):
        return [*options[-2], *options[-1]][:8]
    return [Call(node.operator, arguments) for arguments in islice(product(*options), 8)]

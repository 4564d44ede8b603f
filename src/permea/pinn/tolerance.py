"""How smooth a problem's solution is expected to be, and so what error a network aims for."""

import numpy as np

from permea.expressions import Call, Formula, walk
from permea.problem.domain import ROUND_OFF, Polygon
from permea.problem.permeability import Cells
from permea.problem.problem import Problem

SMOOTH, JUMPING, SINGULAR = 1e-4, 2e-3, 1e-2


def default_tolerance(problem: Problem) -> float:
    if any(isinstance(law, Cells) for law in problem.laws) or _has_reentrant_corner(problem):
        return SINGULAR
    trees = [f.definition.tree for f in problem.permeability_fields if isinstance(f.definition, Formula)]
    switches = any(isinstance(node, Call) and node.operator == "where" for t in trees for node in walk(t))
    return JUMPING if problem.regions or switches else SMOOTH


def _has_reentrant_corner(problem: Problem) -> bool:
    """A hole has such corners too."""
    if not isinstance(problem.domain, Polygon):
        return False
    outline = problem.domain.outline
    return not np.isclose(outline.area, outline.convex_hull.area, rtol=ROUND_OFF, atol=0)

"""Turns the discs that a formula for K draws with `where` into regions, whose rims a mesh can follow."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from permea.expressions import Call, Formula, Node, decided, indicator, is_comparison, walk
from permea.problem.breaks import breaks
from permea.problem.domain import Circle
from permea.problem.fields import Field
from permea.problem.permeability import Permeability, Principal, Tensor
from permea.problem.problem import Problem, Region

_PROBES = np.array([0, 0.3, 0.7, 0.999, 1.001, 1.5, 3, 10])  # distances from the centre, in radii


def with_discs_as_regions(problem: Problem) -> Problem:
    """The same problem. New regions come first, with no key; discs whose rims cross stay in the formula."""
    law = problem.permeability
    if not isinstance(law, Principal | Tensor):
        return problem
    trees = [field.definition.tree for field in law.fields if isinstance(field.definition, Formula)]
    tests = dict.fromkeys(node for tree in trees for node in walk(tree) if _is_plain_comparison(node))
    found = [(test, *disc) for test in tests if (disc := _disc_of(test, problem))]
    found = [one for one in found if not any(_cross(one[1], other[1]) for other in found)]
    if not found:
        return problem
    regions = [
        Region("", disc, _under(law, {test: held == _covers(other, disc) for test, other, held in found}))
        for _, disc, _ in sorted(found, key=lambda one: -one[1].radius)
    ]
    outside = _under(law, {test: not held for test, _, held in found})
    return replace(problem, permeability=outside, regions=(*regions, *problem.regions))


def _is_plain_comparison(node: Node) -> bool:
    branching = ("where", "abs", "min", "max")
    return is_comparison(node) and not any(
        isinstance(x, Call) and x.operator in branching for x in walk(node)
    )


def _disc_of(test: Node, problem: Problem) -> tuple[Circle, bool] | None:
    """The circle on which a comparison changes its answer, and the answer inside."""
    step = Field("", indicator(test))
    for centre, radius in breaks([step], problem.domain.bounds).circles:
        points = np.tile(problem.domain.bounds.mean(axis=1), (len(_PROBES), 1))
        points[:, :2] = centre + radius * _PROBES[:, None] * [0.6, 0.8]
        answers = step.unchecked(points) > 0
        if ((answers == answers[0]) == (_PROBES < 1)).all():
            return Circle(centre, radius), bool(answers[0])
    return None


def _covers(outer: Circle, inner: Circle) -> bool:
    return bool(np.linalg.norm(outer.centre - inner.centre) + inner.radius <= outer.radius * (1 + 1e-9))


def _cross(one: Circle, other: Circle) -> bool:
    apart = np.linalg.norm(one.centre - other.centre) >= (one.radius + other.radius) * (1 - 1e-9)
    return not (apart or _covers(one, other) or _covers(other, one))


def _under(law: Principal | Tensor, answers: Mapping[Node, bool]) -> Permeability:
    def settled(field: Field) -> Field:
        if not isinstance(formula := field.definition, Formula):
            return field
        return replace(field, definition=replace(formula, tree=decided(formula.tree, answers)))

    if isinstance(law, Tensor):
        return replace(law, fields=tuple(map(settled, law.fields)))
    return replace(law, values=tuple(map(settled, law.values)), angle=settled(law.angle))

"""Finds the members least like the rest, such as those in a narrow band of a parameter's range.

Training sees some hundred members. The formulas alone are cheap enough to read for many thousands.
"""

import numpy as np

from permea.pinn.elements.mesh import Mesh
from permea.pinn.family.draws import corners, draws
from permea.problem.family import ProblemFamily

_SCREENED, _ORDINARY = 20_000, 64
_PROBES = 16


def outliers(family: ProblemFamily, mesh: Mesh, count: int, random: np.random.Generator) -> np.ndarray:
    """Each is the farthest from the corners, from some ordinary members, and from the outliers before it."""
    usual = draws(family.ranges, random)
    known = np.array([*corners(family.ranges, random), *(next(usual) for _ in range(_ORDINARY))])
    low, high = family.ranges.T
    members = np.vstack([known, random.uniform(low, high, (_SCREENED, len(low)))])
    features = _features(family, members, mesh, random)
    distances, found = np.full(len(members), np.inf), []
    for step in range(len(known) + count):
        index = step if step < len(known) else int(distances.argmax())
        distances = np.minimum(distances, abs(features - features[:, index, None]).max(axis=0))
        found.append(index)
    return members[found[len(known) :]]


def _features(
    family: ProblemFamily, members: np.ndarray, mesh: Mesh, random: np.random.Generator
) -> np.ndarray:
    """Rows (probes, members) of each field's values, over their range; K's by logarithm where it can be."""
    problem = family.member(members)
    inside, rim = (
        random.choice(mesh.nodes[nodes].mean(axis=1), _PROBES)
        for nodes in (mesh.cells, mesh.face_nodes[mesh.rim])
    )
    readings = [(field, inside, True) for field in problem.permeability_fields]
    readings += [
        (problem.source, inside, False),
        *((entry.value, rim, False) for entry in problem.boundaries),
    ]
    rows = []
    for field, probes, by_logarithm in readings:
        if field.parameters:
            values = field.unchecked(
                np.broadcast_to(probes[:, None], (_PROBES, len(members), mesh.dimension))
            )
            finite = np.isfinite(values)
            values = np.where(finite, values, 1.0)
            values = np.log(values) if by_logarithm and values.min() > 0 else values
            scaled = (values - values.min()) / (np.ptp(values) or 1.0)
            rows.append(np.where(finite, scaled, 3.0).astype(np.float32))  # undefined is farthest of all
    return np.vstack(rows)

"""Where a mesh is refined, and in which direction."""

import numpy as np

from permea.pinn.elements.mesh import Mesh
from permea.problem.problem import Problem


def flow_metric(problem: Problem, mesh: Mesh) -> np.ndarray:
    """Lengths that stretch cells somewhat along the prevailing direction of flow."""
    tensors = problem.tensor_at(mesh.nodes[mesh.cells].mean(axis=1), mesh.zones)
    shapes = tensors / np.trace(tensors, axis1=1, axis2=2)[:, None, None]
    values, vectors = np.linalg.eigh(np.average(shapes, axis=0, weights=mesh.volumes))
    return np.asarray(vectors * (values / values.max()) ** -0.2)


def bisections(indicators: np.ndarray) -> np.ndarray:
    """Bisect the cells that hold most of the gap, and at least a twentieth; the worst of them repeatedly."""
    ranked = np.sort(indicators)[::-1]
    if not ranked[0] > 0:
        return np.zeros(len(indicators), dtype=int)
    last = max(int(np.searchsorted(np.cumsum(ranked), 0.85 * ranked.sum())), len(ranked) // 20)
    excess = indicators / max(ranked[last], 1e-6 * ranked[0])
    return np.searchsorted([1, 10, 300, 3000], excess, side="right")


def singular_nodes(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The nodes around which the gap is large, and hardly fell when their cells were refined."""
    large = min(0.1 * now.sum(), 50 * now.mean())
    now = now[: len(before)]
    return np.flatnonzero((now > large) & (before > large) & (now > before / 4))

"""Ways to place `count` points in the unit cube."""

import numpy as np


def hammersley(count: int, dimension: int, generator: np.random.Generator) -> np.ndarray:
    """Even steps along the first axis, and radical inverses in bases 2 and 3 along the others.

    The set's first point is the corner, and is left out.
    """
    numbers = np.arange(1, count + 1)
    axes = [numbers / (count + 1)]
    for base in (2, 3)[: dimension - 1]:
        places = float(base) ** np.arange(len(np.base_repr(count, base)))
        axes.append((numbers[:, None] // places % base) @ (1 / (base * places)))
    return np.stack(axes, axis=1)


def uniform(count: int, dimension: int, generator: np.random.Generator) -> np.ndarray:
    """Independent random points."""
    return generator.random((count, dimension))

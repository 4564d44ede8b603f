"""Transmissibility multipliers for the schemes whose fluxes depend on more than two pressures."""

import numpy as np
from scipy import sparse

from permea.fv.blocks import diagonal, invert_blocks
from permea.grids.grid import Ragged


def apply_multipliers(
    conductance: sparse.csr_array, groups: Ragged, two_point: np.ndarray, multipliers: np.ndarray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The new conductance, and the matrix by which any further flux through the same faces is damped.

    `conductance` maps pressure drops to fluxes within each group. A multiplier below 1 is a thin skin in
    series with the face, and one above 1 a conduit beside it: both multiply a two-point flux exactly,
    and keep the conductance positive definite.
    """
    skins = diagonal(np.maximum(1 / multipliers - 1, 0) / two_point)
    conduits = diagonal(np.maximum(multipliers - 1, 0) * two_point)
    damping = invert_blocks(diagonal(np.ones(len(two_point))) + conductance @ skins, groups)
    return damping @ conductance + conduits, damping

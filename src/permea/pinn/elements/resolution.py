"""The narrowest gap and the thinnest region that a triangulated plan keeps."""

import numpy as np

from permea.errors import InputError
from permea.problem.domain import Box, Circle, Polygon
from permea.problem.layers import contrast
from permea.problem.problem import Problem

_HARMLESS = 1e-5  # the share of the flow that a closed gap may have carried or held back
_RESOLUTIONS = (1e-8, 1e-7)
_THINNEST = 5e-9  # of the domain: a region's mean width


def resolution(problem: Problem) -> float:
    """As a share of the domain. A gap counts by its width times the contrast; slivers cost digits."""
    return float(np.clip(_HARMLESS / contrast(problem), *_RESOLUTIONS))


def check_widths(problem: Problem) -> None:
    """Refuse a region that the triangulation would lose."""
    extent, thinnest_ring = np.ptp(problem.domain.bounds[:2], axis=1).max(), 2 * resolution(problem)
    discs = np.reshape([[*disc.centre, disc.radius] for disc in problem.discs], (-1, 3))
    for region in problem.regions:
        if isinstance(shape := region.shape, Box | Polygon):
            if 2 * shape.outline.area / shape.outline.length < _THINNEST * extent:
                raise InputError(
                    f"{region.key}: is too thin to mesh: under {_THINNEST:g} of the domain's size"
                )
        elif isinstance(shape, Circle) and len(shape.centre) == 2:
            shifts = abs(discs - [*shape.centre, shape.radius]).max(axis=1) / extent
            if ((shifts > 1e-12) & (shifts < thinnest_ring)).any():
                raise InputError(
                    f"{region.key or 'permeability'}: makes a ring that is too thin to mesh: "
                    f"under {thinnest_ring:.0e} of the domain's size"
                )

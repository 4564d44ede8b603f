"""One mesh for the trunk, refined until it serves every member it is shown."""

from dataclasses import replace

import numpy as np

from permea.pinn.referee import Referee
from permea.problem.family import ProblemFamily


class SharedMesh(Referee):
    """A referee that keeps its mesh from one member to the next."""

    def __init__(self, family: ProblemFamily, first: np.ndarray, tolerance: float, deadline: float) -> None:
        super().__init__(family.member(first), tolerance, deadline)
        # The referee has turned circles into polygons, which every member must share.
        regions = zip(family.template.regions, self.problem.regions, strict=True)
        meshed = tuple(replace(region, shape=as_meshed.shape) for region, as_meshed in regions)
        self.family = replace(family, template=replace(family.template, regions=meshed))
        self.full = False

    def learn(self, values: np.ndarray, gap: float) -> bool:
        """False if the member needs no finer mesh, or cannot have one."""
        if self.full:
            return False
        before = self.bracket.sampled.mesh
        self.take_up(self.family.member(values), before)
        self.full = not self.sharpen(gap)
        return len(self.bracket.sampled.mesh) > 1.02 * len(before)

"""The steady flow problem `div v = q`, `v = -K grad u`."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from permea.problem.domain import Box, Circle, Domain, Group, Meshed, Shape, Side
from permea.problem.fields import Field
from permea.problem.permeability import Permeability


@dataclass(frozen=True)
class Region:
    key: str
    shape: Shape
    permeability: Permeability


@dataclass(frozen=True, eq=False)
class Well:
    """A point source; a positive rate injects."""

    key: str
    position: np.ndarray
    rate: float


@dataclass(frozen=True)
class Boundary:
    on: tuple[str, ...]
    kind: Literal["pressure", "outflow"]
    value: Field  # the pressure, or v.n per unit of boundary


@dataclass(frozen=True)
class Problem:
    """Of regions that overlap, and of entries that name the same boundary, the later wins."""

    domain: Domain
    permeability: Permeability | None  # None where the domain's grid brings its own
    regions: tuple[Region, ...]
    source: Field
    wells: tuple[Well, ...]
    boundaries: tuple[Boundary, ...]

    @property
    def dimension(self) -> int:
        return len(self.domain.bounds)

    @property
    def reported_boundaries(self) -> list[str]:
        """Where outflow is reported: every side, hole or group, and whatever else an entry names."""
        named = [name for boundary in self.boundaries for name in boundary.on if name != "all"]
        if isinstance(self.domain, Meshed):
            return list(dict.fromkeys([*self.domain.distinct_boundaries, *named]))
        own = [side.names[0] for side in self.domain.sides]
        return list(dict.fromkeys(own if isinstance(self.domain, Box) else own + named))

    def condition_on(self, names: Collection[str]) -> Boundary | None:
        """The entry in force on a piece of boundary that answers to `names`; None means no flow."""
        matches = (entry for entry in reversed(self.boundaries) if {"all", *names} & set(entry.on))
        return next(matches, None)

    @property
    def zone_laws(self) -> list[Permeability | None]:
        """The law outside all regions, then each region's."""
        return [self.permeability, *(region.permeability for region in self.regions)]

    @property
    def laws(self) -> list[Permeability]:
        """Those that are stated: one for each zone, unless a grid brings its own."""
        return [law for law in self.zone_laws if law]

    @property
    def discs(self) -> list[Circle]:
        """The regions that are round in the plan: not balls."""
        shapes = (region.shape for region in self.regions)
        return [shape for shape in shapes if isinstance(shape, Circle) and len(shape.centre) == 2]

    @property
    def permeability_fields(self) -> list[Field]:
        return [field for law in self.laws for field in law.fields]

    @property
    def fields(self) -> list[Field]:
        return [*self.permeability_fields, self.source, *(boundary.value for boundary in self.boundaries)]

    @property
    def sides(self) -> tuple[Side, ...]:
        assert not isinstance(self.domain, Meshed)
        return self.domain.sides

    @cached_property
    def conditions(self) -> list[Boundary | None]:
        """The entry in force on each of `sides`."""
        return [self.condition_on(side.names) for side in self.sides]

    @cached_property
    def has_pressure(self) -> np.ndarray:
        """Whether each of `sides` has its pressure given."""
        return np.array([entry is not None and entry.kind == "pressure" for entry in self.conditions])

    def sides_under(self, entry: Boundary) -> np.ndarray:
        """The places in `sides` where that entry is in force."""
        return np.flatnonzero([condition is entry for condition in self.conditions])

    def side_at(self, points: np.ndarray) -> np.ndarray:
        """For each point of the boundary, its place in `sides`."""
        assert not isinstance(self.domain, Meshed)
        return self.domain.side_at(points)

    def boundary_values(self, sides: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The pressure or outflow at points (n, ..., dimension), of which row i lies on `sides[i]`."""
        values = np.zeros(points.shape[:-1])
        for entry in self.boundaries:
            here = np.isin(sides, self.sides_under(entry))
            values[here] = entry.value(points[here])
        return values

    def contains(self, points: np.ndarray) -> np.ndarray:
        assert not isinstance(self.domain, Meshed)
        return self.domain.contains(points)

    def zone_at(self, points: np.ndarray) -> np.ndarray:
        """For each point, 0 outside all regions, else the number of its region, counted from 1.

        On a `Meshed` domain the points are its cells' centres, in order.
        """
        zones = np.zeros(len(points), dtype=int)
        for number, region in enumerate(self.regions, start=1):
            if isinstance(region.shape, Group):
                assert isinstance(self.domain, Meshed)
                zones[self.domain.grid.cell_groups[region.shape.name]] = number
            else:
                zones[region.shape.contains(points)] = number
        return zones

    def tensor_at(self, points: np.ndarray, zones: np.ndarray | None = None) -> np.ndarray:
        """K at `points` (n, dimension), checked; by the law of `zones`, if given, else of `zone_at`."""
        zones = self.zone_at(points) if zones is None else zones
        tensors = np.empty((len(points), self.dimension, self.dimension))
        for number, law in enumerate(self.zone_laws):
            inside = zones == number if self.regions else slice(None)
            if law is not None:
                tensors[inside] = law.at(points[inside])
            else:
                assert isinstance(self.domain, Meshed) and self.domain.tensors is not None
                tensors[inside] = self.domain.tensors[inside]
        return tensors

"""Corner-point geometry: hexahedra whose corners slide along straight pillars."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class CornerPoint:
    pillars: np.ndarray  # (nx + 1, ny + 1, 2, 2): x and y at z = 0, and their change per unit of z
    depths: np.ndarray  # (nx, ny, nz, 2, 2, 2): z of each cell's corners, by their side in i, j and k
    active: np.ndarray  # (nx, ny, nz); active cells have some thickness and do not overlap in a column
    joined: np.ndarray  # (nx, ny, nz): whether a cell connects to the next active one in its column

    @cached_property
    def thicknesses(self) -> np.ndarray:
        """The mean along the four pillars; negative where z falls as k rises."""
        return (self.depths[..., 1] - self.depths[..., 0]).reshape(*self.active.shape, 4) @ np.full(4, 0.25)

    def edges(self) -> np.ndarray:
        """(nx, ny, nz, 3, 3): the mean of each cell's four edges along i, along j and along k."""
        nx, ny, _ = self.active.shape
        edges = np.zeros((3, 3, *self.active.shape))
        for corner in product((0, 1), repeat=3):
            z = np.ascontiguousarray(self.depths[..., corner[0], corner[1], corner[2]])
            pillars = self.pillars[corner[0] :, corner[1] :][:nx, :ny, :, :, None]
            place = np.stack([*(pillars[:, :, 0, a] + pillars[:, :, 1, a] * z for a in (0, 1)), z]) / 4
            for along, side in zip(edges, corner, strict=True):
                (np.add if side else np.subtract)(along, place, out=along)
        return np.moveaxis(edges, (0, 1), (3, 4))

    def axes(self) -> list[np.ndarray] | None:
        """The node coordinates along x, y and z, if the cells fill a box and i, j and k rise with them."""
        x, y = self.pillars[:, 0, 0, 0], self.pillars[0, :, 0, 1]
        z = np.append(self.depths[0, 0, :, 0, 0, 0], self.depths[0, 0, -1, 0, 0, 1])
        regular = (
            self.active.all()
            and self.joined[..., :-1].all()
            and all((np.diff(ticks) > 0).all() for ticks in (x, y, z))
            and not self.pillars[:, :, 1].any()
            and (self.pillars[:, :, 0, 0] == x[:, None]).all()
            and (self.pillars[:, :, 0, 1] == y).all()
            and (self.depths == np.stack([z[:-1], z[1:]], axis=1)[:, None, None]).all()
        )
        return [x, y, z] if regular else None

    def refined(self, factors: Sequence[int]) -> Self:
        """Split every cell evenly, so many ways along i, j and k."""
        pillars, depths, active, joined = self.pillars, self.depths, self.active, self.joined
        for axis, factor in enumerate(factors):
            if factor == 1:
                continue
            if axis < 2:
                lines = np.moveaxis(pillars, axis, 0)
                cuts = _between(lines[:-1], lines[1:], factor)[:, :-1].reshape(-1, *lines.shape[1:])
                pillars = np.moveaxis(np.concatenate([cuts, lines[-1:]]), 0, axis)
            ends = np.moveaxis(depths, (axis + 3, axis), (0, 1))
            cuts = _between(ends[0], ends[1], factor)
            ends = np.stack([cuts[:, :-1], cuts[:, 1:]]).reshape(2, -1, *ends.shape[2:])
            depths = np.moveaxis(ends, (0, 1), (axis + 3, axis))
            active, joined = active.repeat(factor, axis), joined.repeat(factor, axis)
        inside_parent = (np.arange(joined.shape[2]) + 1) % factors[2] > 0
        return type(self)(pillars, np.ascontiguousarray(depths), active, joined | inside_parent)


def _between(start: np.ndarray, end: np.ndarray, factor: int) -> np.ndarray:
    """Even steps from start to end, both included and exact, along a new second axis."""
    return np.stack([start + (end - start) * step / factor for step in range(factor)] + [end], axis=1)

"""An Eclipse deck or a GRDECL file as a domain."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from permea.errors import InputError
from permea.grids.corner_point import CornerPoint
from permea.grids.corner_point_grid import corner_point_grid
from permea.io.eclipse.contents import Contents
from permea.io.eclipse.geometry import read_geometry
from permea.io.eclipse.region_multipliers import RegionMultipliers
from permea.io.eclipse.rock import face_multipliers, in_space, read_tensors
from permea.io.eclipse.scanner import scan_deck
from permea.problem.domain import Meshed


def read_deck(path: Path) -> Meshed:
    """The active cells, numbered with K running fastest, in the deck's own coordinates and units."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            contents = Contents.of(scan_deck(Path(path)))
            try:
                return _Deck.of(contents).meshed((1, 1, 1))
            except InputError as error:
                if str(error).startswith(str(path)):
                    raise
                raise InputError(f"{path}: {error}") from None
    except FloatingPointError as error:
        raise InputError(
            f"{path}: its numbers are too large or too small to compute with ({error})"
        ) from None


@dataclass(frozen=True, eq=False)
class _Deck:
    contents: Contents
    model: CornerPoint
    tensors: np.ndarray | None  # of every cell, along I, J and K
    regions: RegionMultipliers | None

    @classmethod
    def of(cls, contents: Contents) -> "_Deck":
        if not contents.shape:
            raise InputError("holds no grid: DIMENS or SPECGRID is missing")
        contents.notes.append(
            "Only the deck's grid and permeability are read: not its wells or its schedule."
        )
        if "MAPAXES" in contents.options:
            contents.notes.append("Positions are the grid's own, as in COORD: MAPAXES is not applied.")
        model = read_geometry(contents)
        tensors = read_tensors(contents, model.active)
        regions = RegionMultipliers.of(contents, model.active)
        contents.arrays.clear()
        return cls(contents, model, tensors, regions)

    def meshed(self, factors: tuple[int, ...]) -> Meshed:
        """With each of the deck's cells split so many ways along I, J and K."""
        model = self.model.refined(factors)
        grid = corner_point_grid(model)
        parents = np.argwhere(model.active) // factors
        tensors = None if self.tensors is None else self.tensors[*parents.T]
        if tensors is not None and grid.axes is None:
            tensors = in_space(tensors, model, self.contents.has_corners)
        return Meshed(
            replace(
                grid, face_multipliers=face_multipliers(self.contents, self.regions, grid, parents, factors)
            ),
            tensors,
            tuple(self.contents.notes),
            "" if tensors is None else "mD",
            model.active.shape,
            lambda more: self.meshed(tuple(np.multiply(factors, more).tolist())),
        )

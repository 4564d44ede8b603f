"""MULTREGT: multipliers on the faces between two numbered regions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from permea.io.eclipse import vocabulary
from permea.io.eclipse.contents import Contents, item, number, whole_number
from permea.io.eclipse.scanner import Keyword, Record

_DIRECTIONS = ("X", "Y", "Z", "XY", "XZ", "YZ", "XYZ")
# Whether the factor applies between neighbours in I, J or K, and between other cells.
_CONNECTIONS = {"ALL": (True, True), "NOAQUNNC": (True, True), "NONNC": (True, False), "NNC": (False, True)}


@dataclass(frozen=True, eq=False)
class RegionMultipliers:
    regions: np.ndarray  # of each cell
    factors: dict[tuple[int, int], np.ndarray]  # by pair, the lesser first: (3 axes, 2 kinds of connection)

    @classmethod
    def of(cls, contents: Contents, active: np.ndarray) -> Self | None:
        """A later record replaces an earlier one for the same pair."""
        factors, names = {}, set()
        for keyword in contents.between_regions:
            for record in keyword.records:
                factors[_pair(keyword, record)] = _factors(keyword, record)
                names.add(_region_array(contents, keyword, record))
                if len(names) > 1:
                    raise keyword.error("records for different region arrays are not supported")
        if not names:
            return None
        regions = contents.values(name := names.pop())
        contents.require(name, ~active | ~np.isnan(regions), "has no value")
        return cls(regions, factors)

    def between(self, before: np.ndarray, after: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """The factor of each face, from the indices (faces, 3) of its two cells and the axis it is across."""
        ends = np.stack([self.regions[*before.T], self.regions[*after.T]], axis=1)
        faces = np.flatnonzero(ends[:, 0] != ends[:, 1])
        pairs, which = np.unique(np.sort(ends[faces]), axis=0, return_inverse=True)
        table = np.reshape([self.factors.get((a, b), np.ones((3, 2))) for a, b in pairs], (-1, 3, 2))
        apart = abs(after - before)[faces].sum(axis=1) > 1
        values = np.ones(len(axes))
        values[faces] = table[which.ravel(), axes[faces], apart.astype(int)]
        return values


def _pair(keyword: Keyword, record: Record) -> tuple[int, int]:
    first, second = sorted(whole_number(keyword, record, index, -1) for index in (0, 1))
    if not 0 <= first < second:
        raise keyword.error("a record needs two different regions; 'any' or the same twice is not supported")
    return first, second


def _factors(keyword: Keyword, record: Record) -> np.ndarray:
    factor = number(keyword, record, 2)
    directions, connections = item(record, 3, "XYZ").upper(), item(record, 4, "ALL").upper()
    if factor < 0 or directions not in _DIRECTIONS or connections not in _CONNECTIONS or len(record) > 6:
        raise keyword.error(
            "a record is two regions, a factor that is not negative, directions such as XY, "
            f"one of {', '.join(_CONNECTIONS)}, and a letter for the region array"
        )
    return np.where(np.outer([axis in directions for axis in "XYZ"], _CONNECTIONS[connections]), factor, 1.0)


def _region_array(contents: Contents, keyword: Keyword, record: Record) -> str:
    letters = [item(record, 5).upper()] if item(record, 5) else ["M", "F"]
    names = contents.arrays.keys() & {vocabulary.REGION_ARRAYS.get(letter) for letter in letters}
    if len(names) != 1:
        raise keyword.error(
            "item 6 must name a region array of GRID: M (MULTNUM), F (FLUXNUM) or O (OPERNUM)"
        )
    return names.pop()

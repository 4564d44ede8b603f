"""Meshes in any format that meshio reads, and FVCA5's .typ2, with their named groups."""

import io
import re
import warnings
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from permea.errors import InputError
from permea.grids.grid import Ragged
from permea.grids.stitch import Elements, stitched_grid
from permea.io.files import reading
from permea.io.typ2 import read_typ2
from permea.problem.domain import Meshed

if TYPE_CHECKING:
    import meshio

# By meshio's name of a cell, without its count of nodes: which of the nodes are its corners.
_CORNERS: dict[str, slice | list[int]] = {
    "line": slice(2),
    "triangle": slice(3),
    "quad": slice(4),
    "pixel": [0, 1, 3, 2],
    "polygon": slice(None),
    "tetra": slice(4),
    "pyramid": slice(5),
    "wedge": slice(6),
    "hexahedron": slice(8),
}
# The cell data in which formats and converters keep the numbers of groups.
_TAGS = re.compile(r"gmsh:physical|\w+:(ref|tag|index|material)|cell_tags|CellEntityIds|MaterialIDs")


def read_mesh(path: Path) -> Meshed:
    path = Path(path)
    with reading(path) as size:
        try:
            if not size:
                raise InputError("is empty")
            if path.suffix.lower() != ".typ2":
                return _meshed(_read_with_meshio(path))
            nodes, cells = read_typ2(path)
            grid, notes = stitched_grid(nodes, Elements(cells, {}))
            return Meshed(grid, notes=notes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _read_with_meshio(path: Path) -> "meshio.Mesh":
    import meshio

    # meshio prints what it cannot read and then exits; on a damaged file its readers raise anything.
    with (
        redirect_stdout(io.StringIO()) as said,
        redirect_stderr(said),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            return meshio.read(path)
        except (Exception, SystemExit) as error:
            cause = said.getvalue() if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
    if "'gmsh:physical' has" in cause:
        raise InputError(
            "has elements outside all physical groups; in Gmsh, save it without 'Save all elements'"
        )
    raise InputError(f"is damaged, or in no format that meshio reads ({' '.join(cause.split())[:300]})")


def _meshed(mesh: "meshio.Mesh") -> Meshed:
    dimension = max((block.dim for block in mesh.cells if len(block)), default=0)
    if dimension < 2:
        raise InputError(
            "holds no 2D or 3D cells. Gmsh saves only the elements of physical groups, if there are any: "
            "add one for the surface or the volume"
        )
    nodes = np.asarray(mesh.points, dtype=float)
    groups = _groups(mesh)
    cells, faces = (_elements(mesh, groups, rank) for rank in (dimension, dimension - 1))
    grid, notes = stitched_grid(nodes, cells, dimension, faces, mesh.point_sets)
    if any(block.type[-1].isdigit() and not block.type.startswith("poly") for block in mesh.cells):
        notes += ("The mesh has elements of higher order; only their corners are used.",)
    return Meshed(grid, notes=notes)


def _groups(mesh: "meshio.Mesh") -> list[dict[str, np.ndarray]]:
    """For each block of elements, the members of each group. A group without a name goes by its number."""
    names: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name, entry in mesh.field_data.items():
        if np.shape(entry) == (2,):
            names[tuple(entry)].append(name)  # Gmsh's number and dimension
    families = getattr(mesh, "cell_tags", {})  # MED's
    tags = next((data for key, data in mesh.cell_data.items() if _TAGS.fullmatch(key)), None)
    blocks = []
    for number, block in enumerate(mesh.cells):
        members: dict[str, list[np.ndarray]] = defaultdict(list)
        if tags is not None:
            for tag in np.unique(tags[number]).tolist():
                for name in names.get((tag, block.dim)) or families.get(tag) or [f"{tag:.0f}"]:
                    members[name].append(np.flatnonzero(tags[number] == tag))
        for name, parts in mesh.cell_sets.items():
            if not name.startswith("gmsh:") and number < len(parts) and parts[number] is not None:
                members[name].append(np.asarray(parts[number], dtype=int))
        if "gmsh:physical" in mesh.cell_data:
            members.pop("0", None)  # in no group
        blocks.append({name: np.concatenate(parts) for name, parts in members.items()})
    return blocks


def _elements(mesh: "meshio.Mesh", groups: list[dict[str, np.ndarray]], dimension: int) -> Elements:
    lengths, corners, count = [np.empty(0, dtype=int)], [np.empty(0, dtype=int)], 0
    members = defaultdict(list)
    for block, labels in zip(mesh.cells, groups, strict=True):
        if block.dim != dimension or not len(block):
            continue
        if (kind := block.type.rstrip("0123456789")) not in _CORNERS:
            raise InputError(
                f"cells of type {block.type} are not supported (these are: {', '.join(_CORNERS)})"
            )
        table = np.asarray(block.data, dtype=int)[:, _CORNERS[kind]]
        lengths.append(np.full(len(table), table.shape[1]))
        corners.append(table.ravel())
        for name, places in labels.items():
            if len(places):
                members[name].append(count + places)
        count += len(table)
    ragged = Ragged.from_lengths(np.concatenate(lengths), np.concatenate(corners))
    return Elements(ragged, {name: np.concatenate(parts) for name, parts in members.items()})

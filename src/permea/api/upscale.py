"""The effective permeability of a deck, a problem's domain or an array of cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from permea.errors import InputError, NotConverged
from permea.fv.effective import effective_permeability
from permea.fv.meshing import mesh_problem
from permea.io.arrays import read_cell_values
from permea.io.documents import Document, Source, read_document
from permea.io.problem_file import read_problem
from permea.problem.domain import Meshed
from permea.problem.fields import Field
from permea.problem.problem import Boundary

_MESHES = (".msh", ".vtu", ".vtk", ".xdmf", ".mesh", ".typ2")


@dataclass(frozen=True, eq=False)
class Upscaled:
    """`tensor` is diagonal: with no flow through the other sides, each solve measures one entry."""

    tensor: np.ndarray
    unit: str
    scheme: str
    cells: int
    notes: tuple[str, ...]

    def describe(self) -> list[str]:
        unit = self.unit or "the input's units"
        return [
            f"Effective permeability in {unit}, by {self.scheme} on {self.cells:,} cells:",
            *("".join(f"{entry:14.6g}" for entry in row) for row in self.tensor),
            "Pressure is fixed on two opposite sides and nothing crosses the others, which measures the "
            "diagonal only.",
            "These are the values on this grid; splitting its cells would change them.",
            *self.notes,
        ]


def upscale(grid: Source | np.ndarray, method: str = "fv") -> Upscaled:
    """Upscale an Eclipse deck or GRDECL file, a problem, or an array or .npy file of cubic cells.

    A problem gives its domain, permeability and regions; its sources and boundaries are not used.
    """
    document, rock = _read_rock(grid)
    assert rock.tensors is not None
    with document.blamed():
        values, solutions = effective_permeability(rock.grid, rock.tensors, method)
    schemes = " and ".join(dict.fromkeys(solution.scheme.upper() for solution in solutions))
    sealed = [
        f"No path joins {a}min to {a}max." for a, value in zip("xyz", values, strict=False) if not value
    ]
    result = Upscaled(np.diag(values), rock.unit, schemes, rock.grid.cell_count, (*rock.notes, *sealed))
    for axis, solution in zip("xyz", solutions, strict=False):
        if not solution.converged:
            raise NotConverged(f"{document.name}: along {axis}: {solution.notes[-1]}", result)
    return result


def _read_rock(source: Source | np.ndarray) -> tuple[Document, Meshed]:
    """The input's grid, with a permeability in each cell."""
    if isinstance(source, np.ndarray):
        return _cubic_cells(source, "input")
    if isinstance(source, Mapping | Document) or Path(source).suffix.lower() == ".toml":
        return _meshed(read_document(source))
    path = Path(source)
    if path.suffix.lower() == ".npy":
        return _cubic_cells(read_cell_values(path), path.name)
    if path.suffix.lower() not in _MESHES:
        from permea.io.eclipse.deck import read_deck

        if (deck := read_deck(path)).tensors is not None:
            return Document({}, path.parent, path.name), deck
    raise InputError(
        f"{path}: gives no permeability. Upscale a deck that has PERMX, or a problem file that names this "
        "file under [domain] and has a [permeability] table"
    )


def _cubic_cells(values: np.ndarray, name: str) -> tuple[Document, Meshed]:
    if not 2 <= values.ndim <= 5 or not values.size:
        raise InputError(
            f"{name}: expected a scalar or a tensor per cell in 2D or 3D, got shape {values.shape}"
        )
    shape = values.shape if values.ndim <= 3 else values.shape[:-2]
    entries = {"domain": {"box": [[0, count] for count in shape]}, "permeability": {"cells": values}}
    document, rock = _meshed(Document(entries, Path(), name))
    note = "The cells are taken to have equal sides; a problem file can give the box's true size."
    return document, replace(rock, notes=(*rock.notes, note))


def _meshed(document: Document) -> tuple[Document, Meshed]:
    problem = read_problem(document)
    domain, nothing = problem.domain, Field.of(0, "source.rate", problem.dimension)
    # A polygon's grid has only those sides that a boundary entry names.
    names = (
        () if isinstance(domain, Meshed) else tuple({name for side in domain.sides for name in side.names})
    )
    still = replace(problem, source=nothing, wells=(), boundaries=(Boundary(names, "outflow", nothing),))
    with document.blamed():
        sampled = mesh_problem(still)
    unit = domain.unit if isinstance(domain, Meshed) and problem.permeability is None else ""
    return document, Meshed(sampled.grid, sampled.tensors, sampled.notes, unit)

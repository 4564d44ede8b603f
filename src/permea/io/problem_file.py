"""From a problem file's entries to a checked `Problem`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field as Entry

from permea.errors import InputError, unknown_name
from permea.expressions import Formula, constant, parse
from permea.io.documents import Document, Table, validate
from permea.io.parameters import parameter_ranges, with_values_filled_in
from permea.problem.domain import Box, Circle, Domain, Group, Meshed, Polygon, Shape
from permea.problem.family import ProblemFamily
from permea.problem.fields import Field, shown
from permea.problem.permeability import Cells, Permeability, Principal, Tensor
from permea.problem.problem import Boundary, Problem, Region, Well

ADDED_TABLES = ("nonlinear", "tracer")  # io/flow_tables.py reads these
_FARTHEST = 1e30  # coordinate
# A region's size over the domain's. Outside these, the tolerance of one shape swallows the other.
_SMALLEST, _LARGEST = 1e-8, 1e4
_SMALLEST_HOLE = 1e-6
_Name = Annotated[str, Entry(coerce_numbers_to_str=True)]  # a mesh's groups may go by their numbers


class _DomainTable(Table):
    box: Any = None
    polygon: Any = None
    holes: Any = None
    mesh: str | None = None
    grid: str | None = None


class _PermeabilityTable(Table):
    principal: Any = None
    angle: Any = None
    tensor: Any = None
    scalar: Any = None
    cells: Any = None
    shape: list[int] | None = None


class _CircleTable(Table):
    centre: Any = None
    center: Any = None
    radius: Any


class _RegionTable(Table):
    box: Any = None
    polygon: Any = None
    circle: _CircleTable | None = None
    group: _Name | None = None
    permeability: _PermeabilityTable


class _SourceTable(Table):
    rate: Any


class _WellTable(Table):
    at: Any
    rate: Any


class _BoundaryTable(Table):
    on: _Name | list[_Name]
    pressure: Any = None
    outflow: Any = None


class _ProblemTable(Table):
    domain: _DomainTable
    permeability: _PermeabilityTable | None = None
    region: tuple[_RegionTable, ...] = ()
    source: _SourceTable | None = None
    well: tuple[_WellTable, ...] = ()
    boundary: tuple[_BoundaryTable, ...] = ()


def read_problem(document: Document) -> Problem:
    if name := next(iter(parameter_ranges(document)), None):
        raise InputError(
            f"{document.name}: parameters.{name}: a range makes a family of problems, which only a network "
            f"solves; for one problem give each parameter a value, as with --set parameters.{name}=VALUE"
        )
    tables = validate(_ProblemTable, with_values_filled_in(document.without(ADDED_TABLES)))
    return _problem(tables, document, ())


def read_family(document: Document) -> ProblemFamily:
    """A problem whose permeability, source and boundary values may read its parameters."""
    ranges = parameter_ranges(document)
    with document.blamed():
        try:
            template = read_template(document, ranges)[0]
        except InputError as error:
            key, _, cause = str(error).partition(": unknown name ")
            if name := next((name for name in ranges if cause.startswith(repr(name))), None):
                raise InputError(
                    f"{key}: {name} has a range, but the members of a family share their shapes; "
                    "permea sweep can vary those"
                ) from None
            raise
        if template.wells or isinstance(template.domain, Meshed):
            raise InputError("parameters: a family takes no wells, meshes or grids; permea sweep does")
        read: set[str] = set()
        for field in template.fields:
            if not isinstance(field.definition, Formula):
                raise InputError(f"{field.key}: a family is saved with its formulas, so it takes no function")
            read |= field.definition.names
        for name in ranges.keys() - read:
            raise InputError(f"parameters.{name}: no formula reads this parameter")
        return ProblemFamily(template, tuple(ranges), np.array(list(ranges.values())))


def read_template(document: Document, names: Collection[str]) -> tuple[Problem, tuple[Field, ...]]:
    """A problem whose fields may read `names`, with its wells idle; and their rates, which may too."""
    tables = validate(_ProblemTable, with_values_filled_in(document))
    keys = {f"well.{i}.rate": well for i, well in enumerate(tables.well)}
    with document.blamed():
        rates = tuple(Field(key, parse(well.rate, key, names)) for key, well in keys.items())
    idle = tuple(well.model_copy(update={"rate": 0}) for well in tables.well)
    return _problem(tables.model_copy(update={"well": idle}), document, names), rates


def _problem(tables: _ProblemTable, document: Document, names: Collection[str]) -> Problem:
    """Its fields may read `names`."""
    with document.blamed():
        domain = _domain(tables.domain, document.folder)
        dimension = len(domain.bounds)
        if tables.permeability is not None:
            permeability = _permeability(tables.permeability, "permeability", domain, document.folder, names)
        elif isinstance(domain, Meshed) and domain.tensors is not None:
            permeability = None
        else:
            raise InputError("permeability: this table is required, unless the grid file brings its own")
        regions = tuple(
            Region(
                f"region.{i}",
                _shape(table, f"region.{i}", domain),
                _permeability(table.permeability, f"region.{i}.permeability", domain, document.folder, names),
            )
            for i, table in enumerate(tables.region)
        )
        return Problem(
            domain,
            permeability,
            regions,
            Field.of(tables.source.rate if tables.source else 0, "source.rate", dimension, names),
            tuple(_well(table, f"well.{i}", domain) for i, table in enumerate(tables.well)),
            tuple(
                _boundary(table, f"boundary.{i}", domain, names) for i, table in enumerate(tables.boundary)
            ),
        )


def _one_of(table: Table, key: str, *names: str) -> str:
    given = [name for name in names if getattr(table, name) is not None]
    if len(given) != 1:
        found = f", not {' and '.join(given)}" if given else ""
        raise InputError(f"{key}: give exactly one of {', '.join(names)}{found}")
    return given[0]


def _items(value: Any, key: str, meaning: str, *lengths: int) -> list[Any]:
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(items, list) or (lengths and len(items) not in lengths):
        raise InputError(f"{key}: expected {meaning}, got {value!r:.60}")
    return items


def _numbers(value: Any, key: str, meaning: str, *lengths: int) -> np.ndarray:
    items = _items(value, key, meaning, *lengths)
    numbers = np.array([constant(item, f"{key}.{i}") for i, item in enumerate(items)])
    if abs(numbers).max() > _FARTHEST:
        raise InputError(f"{key}: coordinates must lie between -{_FARTHEST:g} and {_FARTHEST:g}")
    return numbers


def _box(value: Any, key: str, *dimensions: int) -> Box:
    meaning = f"[min, max] for each of {' or '.join(map(str, dimensions))} axes"
    rows = _items(value, key, meaning, *dimensions)
    bounds = np.array([_numbers(row, f"{key}.{i}", "[min, max]", 2) for i, row in enumerate(rows)])
    for i, (low, high) in enumerate(bounds):
        if not low < high:
            raise InputError(f"{key}.{i}: min ({low:g}) must be less than max ({high:g})")
    return Box(bounds)


def _ring(value: Any, key: str) -> np.ndarray:
    corners = _items(value, key, "a list of corners [x, y]")
    ring = np.array(
        [_numbers(corner, f"{key}.{i}", "[x, y]", 2) for i, corner in enumerate(corners)]
    ).reshape(-1, 2)
    ring = ring[(ring != np.roll(ring, -1, axis=0)).any(axis=1)]
    if len(ring) < 3:
        raise InputError(f"{key}: a polygon needs at least three different corners")
    return ring


def _polygon(outer: Any, holes: Any, key: str) -> Polygon:
    import shapely

    rings = _items([] if holes is None else holes, f"{key}.holes", "a list of polygons")
    polygon = Polygon(
        _ring(outer, f"{key}.polygon"), tuple(_ring(ring, f"{key}.holes.{i}") for i, ring in enumerate(rings))
    )
    if not polygon.outline.is_valid:
        raise InputError(
            f"{key}.polygon: edges must not cross, and holes must lie inside and apart "
            f"({shapely.is_valid_reason(polygon.outline)})"
        )
    return polygon


def _domain(table: _DomainTable, folder: Path) -> Domain:
    kind = _one_of(table, "domain", "box", "polygon", "mesh", "grid")
    if kind == "polygon":
        return _measurable(_polygon(table.polygon, table.holes, "domain"), "domain.polygon")
    if table.holes is not None:
        raise InputError("domain.holes: holes need domain.polygon; write the outline as its corners")
    if table.mesh is not None:
        from permea.io.meshes import read_mesh

        return read_mesh(folder / table.mesh)
    if table.grid is not None:
        from permea.io.eclipse.deck import read_deck

        return read_deck(folder / table.grid)
    return _measurable(_box(table.box, "domain.box", 2, 3), "domain.box")


def _measurable(domain: Box | Polygon, key: str) -> Box | Polygon:
    if (np.ptp(domain.bounds, axis=1) < _SMALLEST * abs(domain.bounds).max(axis=1) + 1 / _FARTHEST).any():
        raise InputError(f"{key}: is too small to compute on; move the origin to it, or change the units")
    extent = np.ptp(domain.bounds, axis=1).max()
    for i, ring in enumerate(domain.holes if isinstance(domain, Polygon) else ()):
        size = np.ptp(ring, axis=0).max()
        if size < _SMALLEST_HOLE * extent:
            raise InputError(
                f"domain.holes.{i}: is under {_SMALLEST_HOLE:g} of the domain's size; use a [[well]]"
            )
        if Polygon(ring).outline.area < _SMALLEST * extent * size:
            raise InputError(
                f"domain.holes.{i}: is thinner than {_SMALLEST:g} of the domain's size; widen it"
            )
    return domain


def _permeability(
    table: _PermeabilityTable, key: str, domain: Domain, folder: Path, names: Collection[str]
) -> Permeability:
    dimension = len(domain.bounds)
    kind = _one_of(table, key, "principal", "tensor", "scalar", "cells")
    for extra, owner in (("angle", "principal"), ("shape", "cells")):
        if getattr(table, extra) is not None and kind != owner:
            raise InputError(f"{key}.{extra}: this goes with {owner}, not with {kind}")
    angle = Field.of(0 if table.angle is None else table.angle, f"{key}.angle", dimension, names)
    key = f"{key}.{kind}"

    def row(value: Any, key: str) -> list[Field]:
        entries = _items(value, key, f"{dimension} values, one for each axis", dimension)
        return [Field.of(entry, f"{key}.{i}", dimension, names) for i, entry in enumerate(entries)]

    if kind == "scalar":
        return Principal(key, (Field.of(table.scalar, key, dimension, names),), angle)
    if kind == "principal":
        return Principal(key, tuple(row(table.principal, key)), angle)
    if kind == "tensor":
        rows = _items(table.tensor, key, f"{dimension} rows of {dimension} values", dimension)
        return Tensor(
            key, tuple(entry for i, entries in enumerate(rows) for entry in row(entries, f"{key}.{i}"))
        )
    return _cells(table, key, domain, folder)


def _cells(table: _PermeabilityTable, key: str, domain: Domain, folder: Path) -> Cells:
    from permea.io.arrays import read_cell_values

    if not isinstance(domain, Box):
        raise InputError(f"{key}: cell values need domain.box")
    dimension, shape = len(domain.bounds), None if table.shape is None else tuple(table.shape)
    if shape is not None and (len(shape) != dimension or min(shape) < 1):
        raise InputError(f"{key}: shape must be {dimension} positive counts of cells, got {table.shape}")
    if isinstance(table.cells, str):
        values = read_cell_values(folder / table.cells, shape)
    else:
        try:
            values = np.array(table.cells, dtype=float)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{key}: expected a file's name or an array of numbers") from None
    fits = (
        values.ndim >= dimension and values.size and values.shape[dimension:] in ((), (dimension, dimension))
    )
    if not fits or shape not in (None, values.shape[:dimension]):
        raise InputError(
            f"{key}: expected a scalar or a {dimension}x{dimension} tensor for each cell of a "
            f"{shape or f'{dimension}D'} grid, got an array of shape {values.shape}"
        )
    return Cells(key, domain, values)


def _shape(table: _RegionTable, key: str, domain: Domain) -> Shape:
    dimension = len(domain.bounds)
    kind = _one_of(table, key, "box", "polygon", "circle", "group")
    if table.group is not None:
        groups = domain.grid.cell_groups if isinstance(domain, Meshed) else {}
        if table.group not in groups:
            raise InputError(f"{key}.group: {unknown_name('group of cells', table.group, groups)}")
        return Group(table.group)
    if table.circle is not None:
        spelling = _one_of(table.circle, f"{key}.circle", "centre", "center")
        centre = _numbers(
            getattr(table.circle, spelling), f"{key}.circle.{spelling}", "a point", 2, dimension
        )
        radius = constant(table.circle.radius, f"{key}.circle.radius")
        if radius <= 0:
            raise InputError(f"{key}.circle.radius: must be positive, got {radius:g}")
        _check_size(np.full(len(centre), radius), f"{key}.circle", domain)
        return Circle(centre, radius)
    if kind == "polygon":
        polygon = _polygon(table.polygon, None, key)
        _check_size(np.ptp(polygon.bounds, axis=1), f"{key}.polygon", domain)
        return polygon
    # A box may reach as far as it likes, to stand for a half-space.
    (low, high), (start, end) = _box(table.box, f"{key}.box", dimension).bounds.T, domain.bounds.T
    reach = np.minimum(high, start) - (end - start), np.maximum(low, end) + (end - start)
    low, high = np.maximum(low, reach[0]), np.minimum(high, reach[1])
    _check_size(high - low, f"{key}.box", domain)
    return Box(np.stack([low, high], axis=1))


def _check_size(sizes: np.ndarray, key: str, domain: Domain) -> None:
    extents = np.ptp(domain.bounds, axis=1)[: len(sizes)]
    if (sizes < _SMALLEST * extents).any() or (sizes > _LARGEST * extents.max()).any():
        raise InputError(f"{key}: must be between {_SMALLEST:g} and {_LARGEST:g} times the domain's size")


def _well(table: _WellTable, key: str, domain: Domain) -> Well:
    dimension = len(domain.bounds)
    position = _numbers(table.at, f"{key}.at", f"a point of {dimension} coordinates", dimension)
    if not isinstance(domain, Meshed) and not domain.contains(position):
        raise InputError(f"{key}.at: {shown(position)} is outside the domain")
    return Well(key, position, constant(table.rate, f"{key}.rate"))


def _boundary(table: _BoundaryTable, key: str, domain: Domain, names: Collection[str]) -> Boundary:
    if isinstance(domain, Meshed):
        valid = list(domain.grid.boundaries)
    else:
        valid = [name for side in domain.sides for name in side.names]
    on = (table.on,) if isinstance(table.on, str) else tuple(table.on)
    for name in on or ("",):
        if name != "all" and name not in valid:
            raise InputError(f"{key}.on: {unknown_name('boundary', name, ['all', *valid])}")
    kind = _one_of(table, key, "pressure", "outflow")
    value = Field.of(getattr(table, kind), f"{key}.{kind}", len(domain.bounds), names)
    return Boundary(on, "pressure" if kind == "pressure" else "outflow", value)

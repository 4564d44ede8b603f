"""Grids and their cell data in VTK's XML format, for ParaView."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np

from permea.grids.grid import Grid

_POLYGON = 7
_CELL_TYPES = {2: {3: 5, 4: 9}, 3: {4: 10, 5: 14, 6: 13, 8: 12}}  # dimension -> corners -> VTK's code
_NUMBER_TYPES = {"f": "Float", "i": "Int", "u": "UInt"}
_BLOCK = 3 << 20  # bytes encoded at once; a multiple of 3, so that no padding falls inside


def write_vtu(path: Path, grid: Grid, cell_data: Mapping[str, np.ndarray]) -> None:
    """Write scalars (cells,), vectors (cells, d) and tensors (cells, d, d); 2D ones are padded to 3D."""
    corners = grid.cell_nodes
    if corners is None:
        raise ValueError("a grid without cell_nodes cannot be drawn")
    lengths = corners.lengths
    types = np.full(grid.cell_count, _POLYGON, dtype=np.uint8)
    for length, code in _CELL_TYPES[grid.dimension].items():
        types[lengths == length] = code
    sections: dict[str, Mapping[str, np.ndarray]] = {
        "Points": {"points": grid.nodes},
        "Cells": {
            "connectivity": corners.values.astype(np.int32, copy=False),
            "offsets": corners.offsets[1:].astype(np.int32),
            "types": types,
        },
        "CellData": cell_data,
    }
    with Path(path).open("wb") as file:
        file.write(
            b'<?xml version="1.0"?>\n<VTKFile type="UnstructuredGrid" version="1.0" '
            b'byte_order="LittleEndian" header_type="UInt64">\n<UnstructuredGrid>\n'
            b'<Piece NumberOfPoints="%d" NumberOfCells="%d">\n' % (len(grid.nodes), grid.cell_count)
        )
        for section, arrays in sections.items():
            file.write(f"<{section}>\n".encode())
            for name, values in arrays.items():
                _write_array(file, name, np.asarray(values))
            file.write(f"</{section}>\n".encode())
        file.write(b"</Piece>\n</UnstructuredGrid>\n</VTKFile>\n")


def _write_array(file: BinaryIO, name: str, values: np.ndarray) -> None:
    if values.shape[-1] == 2 and values.ndim > 1:
        values = np.pad(values, [(0, 0)] + [(0, 1)] * (values.ndim - 1))
    values = np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("<"))
    components = f' NumberOfComponents="{values[0].size}"' if values.ndim > 1 else ""
    number_type = f"{_NUMBER_TYPES[values.dtype.kind]}{8 * values.itemsize}"
    file.write(
        f'<DataArray type="{number_type}" Name={quoteattr(name)}{components} format="binary">'.encode()
    )
    payload = memoryview(values.nbytes.to_bytes(8, "little") + values.tobytes())
    for start in range(0, len(payload), _BLOCK):
        file.write(base64.b64encode(payload[start : start + _BLOCK]))
    file.write(b"</DataArray>\n")

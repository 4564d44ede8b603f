from dataclasses import fields, replace

import meshio
import numpy as np
import pytest

from permea.errors import InputError
from permea.grids.cartesian import box_grid
from permea.grids.elements import grid_from_cells
from permea.grids.grid import Grid, Ragged
from permea.io.grid_file import load_grid, save_grid
from permea.io.meshes import read_mesh
from permea.io.vtu import write_vtu

NODES = np.array([[0, 0], [1, 0], [1.3, 0.5], [1, 1], [0, 1], [2, 0]])
POLYGONS = grid_from_cells(NODES, Ragged.from_lengths(np.array([5, 3]), np.array([0, 1, 2, 3, 4, 1, 5, 2])))
GRIDS = [
    box_grid([[0, 1], [2, 4]], (3, 2)),
    replace(box_grid([[0, 1]] * 3, (2, 1, 1)), face_multipliers=np.arange(11.0)),
    replace(POLYGONS, cell_groups={"grès <1>": np.array([1])}),
]


@pytest.mark.parametrize("grid", GRIDS)
def test_a_saved_grid_loads_unchanged(tmp_path, grid):
    save_grid(tmp_path / "grid.npz", grid)
    loaded = load_grid(tmp_path / "grid.npz")
    for field in fields(Grid):
        ours, theirs = getattr(grid, field.name), getattr(loaded, field.name)
        np.testing.assert_equal(
            *(vars(value) if isinstance(value, Ragged) else value for value in (ours, theirs))
        )


def test_a_damaged_grid_is_refused(tmp_path):
    save_grid(path := tmp_path / "grid.npz", POLYGONS)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        load_grid(path)


@pytest.mark.parametrize("grid", GRIDS)
def test_meshio_reads_the_cells_and_data_of_a_vtu_file(tmp_path, grid):
    write_vtu(path := tmp_path / "a.vtu", grid, {'p <"&': grid.cell_volumes, "flux": grid.cell_centres})
    data = {name: np.concatenate(parts) for name, parts in meshio.read(path).cell_data.items()}
    assert (data['p <"&'] == grid.cell_volumes).all()
    assert (data["flux"] == np.pad(grid.cell_centres, [(0, 0), (0, 3 - grid.dimension)])).all()
    assert read_mesh(path).grid.cell_centres == pytest.approx(grid.cell_centres)

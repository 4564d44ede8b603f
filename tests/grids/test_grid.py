import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from permea.grids.cartesian import cartesian_grid
from permea.grids.grid import OUTSIDE, Grid, Ragged, sum_by


def one_cell(nodes, faces):
    return Grid.from_faces(nodes, Ragged.from_table(faces), np.tile([0, OUTSIDE], (len(faces), 1)))


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(4, 12))
def test_a_polygons_area_and_centroid_match_shapely(seed, count):
    steps = np.arange(count)
    ring = np.random.default_rng(seed).uniform(0.2, 1, count) * np.exp(2j * np.pi * steps / count)
    nodes = np.c_[ring.real, ring.imag] + 1e3
    grid, polygon = one_cell(nodes, np.c_[steps, np.roll(steps, -1)]), shapely.Polygon(nodes)
    assert grid.cell_volumes[0] == pytest.approx(polygon.area)
    assert grid.cell_centres[0] == pytest.approx(polygon.centroid.coords[0], abs=1e-9)


def test_a_polyhedrons_volume_and_area_match_qhull():
    hull = ConvexHull(np.random.default_rng(0).normal(size=(30, 3)))
    a, b, c = hull.points[hull.simplices.T]
    outward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(axis=1) > 0
    grid = one_cell(hull.points, np.where(outward[:, None], hull.simplices, hull.simplices[:, ::-1]))
    assert [grid.cell_volumes[0], grid.face_areas.sum()] == pytest.approx([hull.volume, hull.area])


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_cartesian_grid_obeys_the_divergence_theorem(dimension):
    axes = [[0, 1, 3, 3.5], [-1, 0, 2], [5, 5.1]][:dimension]
    grid = cartesian_grid(axes)
    moments = (grid.face_normals * grid.face_centres).sum(axis=1)[:, None] * [1, -1]
    outflows = sum_by(grid.face_cells.ravel() + 1, moments.ravel(), grid.cell_count + 1)[1:]
    assert outflows == pytest.approx(dimension * grid.cell_volumes)
    assert grid.cell_centres[1, :2] == pytest.approx([0.5, 1])
    for axis, ticks in enumerate(axes):
        for end, position in (("min", ticks[0]), ("max", ticks[-1])):
            side = np.flatnonzero(grid.face_centres[:, axis] == position)
            assert grid.boundaries["xyz"[axis] + end].tolist() == side.tolist()

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.grids.cartesian import cartesian_grid
from permea.grids.delaunay import constrained, delaunay, has_edges, rim
from permea.grids.elements import grid_from_cells
from permea.grids.grid import OUTSIDE, Ragged
from permea.grids.locate import locate
from permea.grids.triangulate import triangulate


def star(random, radius, centre=(0, 0)):
    turns = (np.arange(9) + 0.8 * random.random(9)) / 9
    corners = radius * random.uniform(0.5, 1, 9) * np.exp(2j * np.pi * turns)
    return shapely.Polygon(np.c_[corners.real, corners.imag] + centre)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([0.07, 0.3, 5]), st.sampled_from([0, 5e5]))
def test_triangles_fill_the_polygon_follow_its_interfaces_and_hold_their_points(seed, size, origin):
    random = np.random.default_rng(seed)
    outline = star(random, 1, origin) - star(random, 0.25, origin)
    region = star(random, 0.7, origin + random.uniform(-0.5, 0.5, 2))
    points, triangles = triangulate(outline, [region], size)
    grid = grid_from_cells(points, Ragged.from_table(triangles))
    inside = shapely.contains_xy(region, *grid.cell_centres.T)
    assert grid.cell_volumes.sum() == pytest.approx(outline.area)
    assert grid.cell_volumes[inside].sum() == pytest.approx((outline & region).area)
    assert grid.face_areas[grid.boundary_faces].sum() == pytest.approx(outline.length)
    assert grid.face_areas.max() < 2.5 * size

    probes = origin + random.uniform(-1, 1, (300, 2))
    cells = locate(grid, probes)
    found = cells != OUTSIDE
    assert (found == shapely.contains_xy(outline, *probes.T)).all()
    assert shapely.intersects_xy(shapely.polygons(points[triangles[cells[found]]]), *probes[found].T).all()


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 10))
def test_slivers_take_few_triangles(seed, digits):
    random = np.random.default_rng(seed)
    outline, region = star(random, 1), star(random, 0.4)
    copies = [
        shapely.transform(shape, lambda points: points + 10.0**-digits * random.normal(size=2))
        for shape in (outline, region, region)
    ]
    points, triangles = triangulate(outline, [region, *copies], 0.3)
    grid = grid_from_cells(points, Ragged.from_table(triangles))
    assert len(triangles) < 30_000
    assert grid.face_areas[grid.boundary_faces].sum() == pytest.approx(outline.length)
    for shape in (region, *copies):
        inside = shapely.contains_xy(shape, *grid.cell_centres.T)
        assert grid.cell_volumes[inside].sum() == pytest.approx((outline & shape).area, abs=2e-6)


def test_an_edge_is_put_in_across_a_delaunay_triangulation():
    points = np.random.default_rng(0).random((200, 2))
    edge = np.array([[points[:, 0].argmin(), points[:, 0].argmax()]])
    free = delaunay(points)
    held = constrained(points, free, edge)
    assert has_edges(held, edge) and not has_edges(free, edge)
    assert len(rim(held)) == len(rim(free))
    areas = np.linalg.det(points[held[:, 1:]] - points[held[:, :1]]) / 2
    assert areas.min() > 0 and areas.sum() == pytest.approx(shapely.MultiPoint(points).convex_hull.area)


def test_no_angle_is_small_where_the_outline_has_none():
    points, triangles = triangulate(shapely.box(0, 0, 2, 1) - shapely.box(0.5, 0.5, 0.501, 0.501), [], 0.1)
    corners = points[triangles] @ [1, 1j]
    angles = np.angle((np.roll(corners, 1, 1) - corners) / (np.roll(corners, -1, 1) - corners), deg=True)
    assert angles.min() > 20


def test_points_on_the_boundary_are_located_and_others_are_not():
    grid = cartesian_grid([np.array([0, 0.1, 1]), np.array([0, 0.5, 1])])
    points = np.array([[0, 0], [1, 1], [0.05, 0.7], [1.001, 0.5], [np.nan, 0.5]])
    for twin in (grid, grid_from_cells(grid.nodes, grid.cell_nodes)):
        assert locate(twin, points).tolist() == [0, 3, 1, OUTSIDE, OUTSIDE]

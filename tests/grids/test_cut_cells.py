import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.fv.cell_problem import CellProblem
from permea.fv.solve import solve_cells
from permea.grids.cut_cells import cut_grid
from permea.grids.grid import OUTSIDE
from permea.grids.locate import locate

# On a grid of eighths, these pass through nodes, run along lines, and meet each other at corners.
OUTLINE = np.array([[0, 0], [0.75, 0], [1, 0.5], [0.5, 1], [0.375, 0.7], [0, 0.75]])
HOLE = np.array([[0.25, 0.25], [0.5, 0.25], [0.5, 0.5]])
REGIONS = [
    np.array([[0.5, 0.5], [1.5, 0.5], [0.75, 0]]),
    np.array([[0.1, -1], [0.10001, -1], [0.90001, 2], [0.9, 2]]),
    np.array([[0.03, 0.53], [0.04, 0.53], [0.035, 0.55]]),
]


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from([0, 1e-15, 1e-11, 1e-9, 1e-7, 1e-6]),
    st.sampled_from([1, 8, 13]),
    st.sampled_from([([1, 1], 0), ([1e-4, 1e-4], 0), ([2e3, 30], 5e5)]),
)
def test_cells_follow_lines_that_nearly_coincide_and_hold_a_linear_field(seed, noise, count, frame):
    random, (scale, origin) = np.random.default_rng(seed), frame
    outer, hole, *regions = (
        origin + scale * (ring + noise * random.normal(size=ring.shape)) for ring in (OUTLINE, HOLE, *REGIONS)
    )
    outline, regions = shapely.Polygon(outer, [hole]), [shapely.Polygon(ring) for ring in regions]
    grid = cut_grid(np.linspace(outer.min(axis=0), outer.max(axis=0), count + 1).T, outline, regions)
    assert grid.cell_volumes.sum() == pytest.approx(outline.area, rel=1e-7, abs=0)
    assert grid.face_areas[grid.boundary_faces].sum() == pytest.approx(outline.length)
    for region in regions:
        volume = grid.cell_volumes @ shapely.contains_xy(region, *grid.cell_centres.T)
        assert volume == pytest.approx((outline & region).area, rel=1e-3, abs=0)
    rim = shapely.get_coordinates(shapely.segmentize(outline, outline.length / 50))
    assert (locate(grid, rim) != OUTSIDE).all()

    def exact(points):
        return ((points - origin) / scale) @ [2, -1]

    given_at = grid.face_cells[:, 1] == OUTSIDE
    tensors, sources = np.tile(np.eye(2), (grid.cell_count, 1, 1)), np.zeros(grid.cell_count)
    problem = CellProblem(grid, tensors, sources, given_at, given_at * exact(grid.face_centres))
    errors = abs(solve_cells(problem, "mfd").pressure - exact(grid.cell_centres))
    is_speck = grid.cell_volumes < 1e-11 * grid.cell_volumes.mean()  # its shape is known to few digits
    assert (errors < np.where(is_speck, 1e-4, 1e-6)).all()

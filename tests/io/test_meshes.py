import meshio
import numpy as np
import pytest

from permea.errors import InputError
from permea.fv.meshing import mesh_problem
from permea.fv.solve import solve_cells
from permea.io.documents import read_document
from permea.io.meshes import read_mesh
from permea.io.problem_file import read_problem

# Two unit squares side by side: a quadrilateral, and two triangles that turn opposite ways.
POINTS = np.array([[0, 0, 0], [1, 0, 0], [2, 0, 0], [0, 1, 0], [1, 1, 0], [2, 1, 0]], dtype=float)
CELLS = [("line", [[0, 3], [5, 2]]), ("quad", [[0, 1, 4, 3]]), ("triangle", [[1, 2, 5], [1, 4, 5]])]
TAGS = [[1, 2], [1], [2, 2]]
NAMES = {"in": [1, 1], "out": [2, 1], "sand": [1, 2], "clay": [2, 2]}
CUBE = np.array([[x, y, z] for z in (0, 1) for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]] + [[0.5] * 3])


def write(path, points, cells, **more):
    meshio.Mesh(np.array(points, dtype=float), cells, **more).write(path)
    return path


def throughput(path, inlet, outlet, clay):
    entries = {
        "domain": {"mesh": path},
        "permeability": {"scalar": 1},
        "region": [{"group": clay, "permeability": {"scalar": 0.25}}],
        "boundary": [{"on": inlet, "pressure": 1}, {"on": outlet, "pressure": 0}],
    }
    return solve_cells(mesh_problem(read_problem(read_document(entries)))).boundary_outflow[str(outlet)]


@pytest.mark.parametrize("binary", [False, True])
def test_gmsh_2_names_its_groups_and_may_repeat_an_element(tmp_path, binary):
    tags = [*TAGS, [7]]
    data = {"gmsh:physical": tags, "gmsh:geometrical": tags}
    mesh = meshio.Mesh(POINTS, [*CELLS, CELLS[1]], cell_data=data, field_data=NAMES)
    mesh.write(path := tmp_path / "a.msh", "gmsh22", binary=binary)
    assert throughput(path, "in", "out", "clay") == pytest.approx(0.2)
    assert {name: len(cells) for name, cells in read_mesh(path).grid.cell_groups.items()} == {
        "sand": 1,
        "clay": 2,
        "7": 1,
    }


def test_groups_without_names_go_by_their_numbers(tmp_path):
    path = write(tmp_path / "a.mesh", POINTS, CELLS, cell_data={"medit:ref": TAGS})
    assert throughput(path, "1", 2, 2) == pytest.approx(0.2)


def test_sets_of_nodes_and_of_cells_are_groups(tmp_path):
    sets = {"point_sets": {"in": np.array([0, 3])}, "cell_sets": {"clay": [np.array([], int), np.arange(2)]}}
    assert throughput(
        write(tmp_path / "a.inp", POINTS, CELLS[1:], **sets), "in", "xmax", "clay"
    ) == pytest.approx(0.2)


@pytest.mark.parametrize(
    "cells",
    [
        ("hexahedron", [[4, 5, 6, 7, 0, 1, 2, 3]]),
        ("wedge", [[0, 1, 2, 4, 5, 6], [0, 3, 2, 4, 7, 6]]),
        ("tetra", [[0, 1, 3, 4], [1, 2, 3, 6], [1, 4, 5, 6], [3, 4, 6, 7], [1, 3, 4, 6]]),
        (
            "pyramid",
            [
                [*base, 8]
                for base in [
                    (0, 1, 2, 3),
                    (4, 5, 6, 7),
                    (0, 1, 5, 4),
                    (1, 2, 6, 5),
                    (2, 3, 7, 6),
                    (3, 0, 4, 7),
                ]
            ],
        ),
    ],
    ids=lambda cells: cells[0],
)
def test_solids_fill_a_cube_and_integrate_a_source(tmp_path, cells):
    path = write(tmp_path / "a.vtu", CUBE, [cells])
    entries = {
        "domain": {"mesh": path},
        "permeability": {"scalar": 1},
        "source": {"rate": "24 * x * y^2 * z^3"},
        "boundary": [{"on": "zmax", "outflow": "4 * x * y"}],
    }
    problem = mesh_problem(read_problem(read_document(entries)))
    grid = problem.grid
    assert grid.cell_volumes.sum() == pytest.approx(1)
    assert [grid.face_areas[side].sum() for side in grid.boundaries.values()] == pytest.approx([1] * 6)
    assert [problem.sources.sum(), problem.face_values.sum()] == pytest.approx([1, 1], rel=1e-4)


def test_cells_that_touch_are_joined_at_repeated_and_hanging_nodes(tmp_path):
    left, right = [[0, 0], [1, 0], [1, 1], [0, 1]], [[1, 0], [2, 0], [2, 0.4], [1, 0.4], [2, 1], [1, 1]]
    points = np.pad(left + right, [(0, 0), (0, 1)])
    cells = [("quad", [[0, 1, 2, 3], [4, 5, 6, 7], [7, 6, 8, 9]])]
    path = write(tmp_path / "a.vtu", points, cells, cell_data={"CellEntityIds": [[1, 2, 2]]})
    assert throughput(path, "xmin", "xmax", "2") == pytest.approx(0.2)


def test_every_public_mesh_loads(shared):
    files = [*shared.glob("data/gmsh/*.msh"), *shared.glob("data/fvca5/*.typ2")]
    grids = {file.stem: read_mesh(file).grid for file in files}
    squares = [grid for name, grid in grids.items() if name.startswith("mesh") and name != "mesh8"]
    assert [grid.cell_volumes.sum() for grid in squares] == pytest.approx([1] * 20)
    assert [grid.face_areas[grid.boundary_faces].sum() for grid in squares] == pytest.approx([4] * 20)
    annulus = grids["annulus"]
    for name, radius in (("inter", 0.1), ("exter", 0.5)):
        rim = annulus.nodes[annulus.face_nodes.take(annulus.boundaries[name]).values]
        assert np.linalg.norm(rim, axis=1) == pytest.approx(radius)
    assert grids["cuubat"].cell_volumes[grids["cuubat"].cell_groups["both"]].sum() == pytest.approx(2)


@pytest.mark.parametrize(
    ("points", "cells", "cause"),
    [
        (POINTS, CELLS[:1], "no 2D or 3D cells"),
        (CUBE, [("triangle", [[0, 1, 6]])], "plane of constant z"),
        (POINTS, [("triangle", [[0, 1, 2]])], "flat"),
        (POINTS, [("triangle", [[0, 1, 3], [0, 1, 4]])], "overlaps"),
        (POINTS, [("triangle", [[0, 1, 9]])], "node that the file does not hold"),
        (POINTS * np.nan, CELLS, "finite"),
        ([*CUBE[:8], *CUBE[:8] / 2 + [1, 0, 0]], [("hexahedron", np.arange(16).reshape(2, 8))], "conforming"),
    ],
)
def test_bad_meshes_name_the_cause(tmp_path, points, cells, cause):
    with pytest.raises(InputError, match=rf"a\.vtu: .*{cause}"):
        read_mesh(write(tmp_path / "a.vtu", points, cells))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.msh", "", "is empty"),
        ("a.msh", "$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$Nodes\n1 3", "is damaged"),
        ("a.vtu", "text", "is damaged"),
        ("a.doc", "text", "no format"),
        ("a.typ2", "Vertices\n3\n0 0\n1 0\n0 1\ncells\n1\n3 1 2", "expected 1 cells"),
        ("a.typ2", "Vertices\n3\n0 0\n1 0\n0 1\ncells\n1\n3 0 1 2", "does not hold"),
    ],
)
def test_damaged_files_are_refused_without_printing(tmp_path, capsys, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_mesh(tmp_path / name)
    assert capsys.readouterr() == ("", "")

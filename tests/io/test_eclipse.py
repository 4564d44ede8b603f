import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from permea.errors import InputError
from permea.fv.meshing import mesh_problem
from permea.fv.solve import solve_cells
from permea.grids.grid import sum_by
from permea.grids.locate import locate
from permea.io.documents import read_document
from permea.io.eclipse.deck import read_deck
from permea.io.eclipse.vocabulary import KNOWN
from permea.io.problem_file import read_problem

BLOCKS = """RUNSPEC
DIMENS
4 3 2 /
GRID
DX
24*10 /
DY
24*20 /
DZ
24*5 /
TOPS
12*100 /
PORO
24*0.2 /
PERMX
24*50 /
"""
REGIONS = "EQUALS\nFLUXNUM 1 /\nFLUXNUM 2 3 4 /\n/\nMULTREGT\n"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("deck") / "MODEL.DATA"


def read(path, text):
    path.write_text(text)
    return read_deck(path)


def keyword(name, values):
    return f"{name}\n" + "\n".join(map(repr, np.ravel(values, order="F").tolist())) + " /\n"


def corner_point(depths, slope=(0, 0), turn=((1, 0), (0, 1))):
    """A deck from depths indexed [i, j, k, side in i, in j, in k], on unit columns."""
    nx, ny, nz = depths.shape[:3]
    feet = np.stack(np.meshgrid(np.arange(nx + 1.0), np.arange(ny + 1.0), indexing="ij"), axis=-1) @ turn
    ends = np.concatenate([feet, 0 * feet[..., :1], feet + slope, 0 * feet[..., :1] + 1], axis=-1)
    coord, zcorn = (
        keyword("COORD", ends.transpose(2, 0, 1)),
        keyword("ZCORN", depths.transpose(3, 0, 4, 1, 5, 2)),
    )
    return f"SPECGRID\n{nx} {ny} {nz} 1 F /\n{coord}{zcorn}"


def layers(nx, ny, levels):
    ends = np.stack([levels[:-1], levels[1:]], axis=1).astype(float)
    return np.broadcast_to(ends[:, None, None], (nx, ny, len(ends), 2, 2, 2)).copy()


def faulted(random, shape=(4, 3, 3)):
    """Each column has its own depths, some of whose layers pinch out; whole numbers make corners meet."""
    steps = random.integers(0, 3, (*shape[:2], 2, 2, shape[2] + 1)).astype(float)
    steps[..., -1] += 1
    levels = np.moveaxis(steps.cumsum(axis=-1), -1, 2) + random.integers(2) * random.random(
        (*shape[:2], 1, 2, 2)
    )
    return np.stack([levels[:, :, :-1], levels[:, :, 1:]], axis=-1)


def solve(path, text, boundary, cells=None, method="fv", **more):
    path.write_text(text)
    problem = read_problem(read_document({"domain": {"grid": path}, "boundary": boundary} | more))
    sampled = mesh_problem(problem, cells)
    return sampled.grid, solve_cells(sampled, method)


def throughput(path, text, axis="x", **options):
    ends = [{"on": f"{axis}min", "pressure": 1}, {"on": f"{axis}max", "pressure": 0}]
    return solve(path, text, ends, **options)[1].boundary_outflow[f"{axis}max"]


def assert_agrees_with_opm(path):
    parser, state = (pytest.importorskip(f"opm.io.{module}") for module in ("parser", "ecl_state"))
    theirs, ours = state.EclipseState(parser.Parser().parse(str(path))), read_deck(path)
    grid, fields = theirs.grid(), theirs.field_props()
    length = 0.3048 if "FIELD" in path.read_text().split() else 1
    assert ours.grid.cell_count == grid.nactive
    order = np.arange(grid.nactive).reshape(ours.shape, order="F").ravel()
    assert ours.grid.cell_volumes * length**3 == pytest.approx(grid.getCellVolume()[order], rel=1e-9)
    assert ours.grid.cell_centres[:, 2] * length == pytest.approx(grid.getCellDepth()[order], rel=1e-9)
    values = np.stack([fields[f"PERM{axis}"][order] for axis in "XYZ"], axis=1) / 9.869232667160130e-16
    assert np.einsum("cii->c", ours.tensors) == pytest.approx(values.sum(axis=1), rel=1e-9)
    assert ours.tensors[:, 1, 1] == pytest.approx(values[:, 1], rel=1e-9)
    return ours, values


@pytest.mark.parametrize(
    "name", ["spe9/SPE9.DATA", "spe10_model1/SPE10_MODEL1.DATA", "spe10_model1/SPE10_MODEL1_CP.DATA"]
)
def test_public_decks_agree_with_opm(shared, name):
    assert_agrees_with_opm(shared / "data" / name)


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_random_edits_agree_with_opm(path, seed):
    random = np.random.default_rng(seed)

    def box():
        return [bound for size in (4, 3, 2) for bound in sorted(random.integers(1, size + 1, 2).tolist())]

    text = BLOCKS + "".join(keyword(f"PERM{axis}", 1 + random.random(24)) for axis in "YZ")
    for _ in range(8):
        name, other = random.permutation(["PERMX", "PERMY", "PERMZ"])[:2]
        operation, limits = random.choice(["EQUALS", "ADD", "MULTIPLY", "COPY", "ARRAY"]), box()
        inside = random.random() < 0.5 or operation == "ARRAY"
        text += f"BOX\n{' '.join(map(str, limits))} /\n" * inside
        if operation == "ARRAY":
            text += f"{name}\n{np.prod(np.diff(limits)[::2] + 1)}*{1 + random.random()} /\n"
        else:
            value = other if operation == "COPY" else 1 + random.random()
            places = [" ".join(map(str, box())) * int(random.integers(2)) for _ in range(2)]
            text += f"{operation}\n" + "".join(f"'{name}' {value} {place} /\n" for place in places) + "/\n"
        text += "ENDBOX\n" * inside
    path.write_text(text)
    ours, values = assert_agrees_with_opm(path)
    assert np.einsum("cii->ci", ours.tensors) == pytest.approx(values, rel=1e-9)


@pytest.mark.parametrize("source", ["grdecl/Simple10x10x3_Fault.grdecl", "grdecl/Simple3x3x1.grdecl", None])
def test_corners_agree_with_xtgeo(request, path, source):
    xtgeo = pytest.importorskip("xtgeo")
    if source is None:
        depths = layers(3, 4, [0, 1, 3]) + np.random.default_rng(0).random((3, 4, 1, 2, 2, 1))
        path.write_text(corner_point(depths, (0.1, -0.2)) + "ACTNUM\n24*1 /\n")
    else:
        path = request.getfixturevalue("shared") / "data" / source
    corners = xtgeo.grid_from_file(path, fformat="grdecl").get_xyz_corners()
    theirs = np.stack([corner.values.data.ravel() for corner in corners], axis=1).reshape(-1, 8, 3)
    grid = read_deck(path).grid
    ours = grid.nodes[grid.cell_nodes.values.reshape(-1, 8)]
    assert ours == pytest.approx(theirs[:, [0, 1, 3, 2, 4, 5, 7, 6]], abs=1e-6)


def test_every_public_deck_loads(shared):
    files = [*shared.glob("data/*/*.[gG][rR][dD]*"), *shared.glob("data/*/[SC]*.DATA")]
    assert len(files) == 10
    for file in files:
        deck = read_deck(file)
        assert deck.grid.cell_count == np.prod(deck.shape) and len(deck.grid.boundaries) == 6
        assert any("wells" in note for note in deck.notes)


@settings(max_examples=40)
@given(
    st.integers(0, 10**6), st.sampled_from([((1, 0), (0, 1)), ((1, 0), (0, -1)), ((0.6, 0.8), (-0.8, 0.6))])
)
def test_faulted_and_pinched_cells_are_closed_and_fill_their_columns(path, seed, turn):
    random = np.random.default_rng(seed)
    depths, listed = faulted(random), random.random((4, 3, 3)) < 0.85
    grid = read(path, corner_point(depths, turn=turn) + keyword("ACTNUM", listed * 1)).grid
    thicknesses = (depths[..., 1] - depths[..., 0]).mean(axis=(3, 4))
    inner, count = grid.interior_faces, grid.cell_count
    closure = sum_by(grid.face_cells[:, 0], grid.face_normals, count)
    assert closure == pytest.approx(
        sum_by(grid.face_cells[inner, 1], grid.face_normals[inner], count), abs=1e-12
    )
    assert count == np.count_nonzero(listed * thicknesses)
    assert grid.cell_volumes.sum() == pytest.approx((listed * thicknesses).sum(), rel=0.05)


@pytest.mark.parametrize("method", ["fv", "mfd", "mpfa"])
def test_a_linear_field_crosses_scissor_faults_exactly(path, method):
    depths = layers(4, 3, [0, 1, 2.5, 3])
    depths[2:] += 1.1 * (np.add.outer(np.arange(3), [0, 1]) - 1.3)[None, :, None, None, :, None]
    text = corner_point(depths, (0.1, 0.05)) + "PERMX\n36*7 /\n"
    grid, solution = solve(path, text, [{"on": "all", "pressure": "x - 2*y + 3*z"}], method=method)
    assert solution.pressure == pytest.approx(grid.cell_centres @ [1, -2, 3], abs=1e-8)
    assert solution.cell_flux == pytest.approx(np.tile([-7, 14, -21], (36, 1)), abs=1e-7)
    assert (locate(grid, grid.cell_centres) == np.arange(36)).all()


def test_a_linear_field_is_exact_on_warped_faces(path):
    text = corner_point(faulted(np.random.default_rng(2)), (0.1, 0.05)) + "PERMX\n36*7 /\n"
    grid, solution = solve(path, text, [{"on": "all", "pressure": "x - 2*y + 3*z"}], method="mfd")
    assert solution.pressure == pytest.approx(grid.cell_centres @ [1, -2, 3], abs=1e-10)


def test_a_fault_connects_the_layers_that_face_each_other(path):
    depths = layers(2, 1, [0, 1, 2])
    depths[1] += 1.25
    text = corner_point(depths) + "PERMX\n4*1 /\n"
    grid = read(path, text).grid
    across = grid.interior_faces[grid.face_normals[grid.interior_faces, 0] != 0]
    assert grid.face_cells[across].tolist() == [[1, 2]] and grid.face_areas[across] == pytest.approx([0.75])
    assert throughput(path, text) > 0.1
    for seal in ("NONNC\n", "MULTNUM\n1 2 1 2 /\nMULTREGT\n1 2 0 X NNC /\n/\n"):
        assert throughput(path, text + seal) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("extra", "axis", "flow"),
    [
        ("", "x", 750),
        ("NTG\n24*0.4 /\n", "x", 300),
        ("NTG\n24*0.4 /\n", "z", 12000),
        ("EQUALS\nMULTX 0.2 2 2 /\n/\n", "x", 375),
        ("EQUALS\nMULTX- 0.2 1 1 /\nMULTX 0.2 4 4 /\n/\n", "x", 750),
        ("EQUALS\nMULTX- 0.5 3 3 /\nMULTX 0.4 2 2 /\n/\n", "x", 375),
        ("EQUALS\nMULTX 0.5 2 2 /\n/\nEDIT\nEQUALS\nMULTX 0.4 2 2 /\n/\n", "x", 375),
        ("FAULTS\n'F1' 2 2 1 3 1 2 'X' /\n/\nMULTFLT\n'F*' 0.2 /\n/\n", "x", 375),
        (REGIONS + "2 1 0.2 /\n/\n", "x", 375),
        (REGIONS + "1 2 0 /\n1 2 0.2 X NONNC F /\n1 3 0 /\n/\n", "x", 375),
        (REGIONS + "1 2 0.2 YZ /\n/\n", "x", 750),
        (REGIONS + "1 2 0.2 1* NNC /\n/\n", "x", 750),
        ("MULTZ\n12*0.5 12*1 /\n", "z", 8000),
        ("ACTNUM\n12*0 12*1 /\n", "x", 375),
        ("EQUALS\nPORO 0 4* 1 1 /\n/\n", "x", 375),
        ("EQUALS\nPORO 0.1 4* 1 1 /\n/\nMINPV\n150 /\n", "x", 375),
    ],
)
def test_multipliers_and_inactive_cells_give_the_flow_of_a_series(path, extra, axis, flow):
    assert throughput(path, BLOCKS + extra, axis) == pytest.approx(flow)
    assert throughput(path, BLOCKS + extra, axis, cells=(12, 3, 4)) == pytest.approx(flow)


@pytest.mark.parametrize(
    ("middle", "extra", "flow"),
    [
        (0, "", 0.5),
        (0.01, "ACTNUM\n1 0 1 /\n", 0),
        (0.01, "ACTNUM\n1 0 1 /\nPINCH\n0.02 /\n", 0.5),
        (0.01, "ACTNUM\n1 0 1 /\nPINCH\n0.002 /\n", 0),
        (0.01, "PORO\n3*0.5 /\nMINPV\n0.1 /\nPINCH\n/\n", 0.5),
        (0.01, "PORO\n3*0.5 /\nMINPV\n0.1 /\nPINCH\n1* NOGAP /\n", 0),
        (0.0005, "ACTNUM\n1 0 1 /\nPINCHOUT\n", 0.5),
        (0, "MULTZ\n1 0.5 1 /\nPINCH\n/\n", 0.5),
        (0, "MULTZ\n1 0.5 1 /\nPINCH\n4* ALL /\n", 1 / 3),
    ],
)
def test_flow_across_a_pinched_layer(path, middle, extra, flow):
    text = corner_point(layers(1, 1, [0, 1, 1 + middle, 2 + middle])) + "PERMX\n3*1 /\n" + extra
    assert throughput(path, text, "z") == pytest.approx(flow, abs=1e-12)


def test_dipping_blocks_have_the_transmissibility_of_a_block_centred_simulator(path):
    text = BLOCKS.replace("12*100", "100 107 114 121 " * 3)
    assert throughput(path, text, method="tpfa") == pytest.approx(750 * 10**2 / (10**2 + 7**2))


def test_permeability_follows_the_directions_of_the_grid(path):
    rock = "PERMX\n4*100 /\nPERMY\n4*10 /\nPERMZ\n4*1 /\n"
    turned = read(path, corner_point(layers(2, 2, [0, 1]), turn=((0.6, 0.8), (-0.8, 0.6))) + rock)
    assert turned.tensors @ [0.6, 0.8, 0] == pytest.approx(np.tile([60, 80, 0], (4, 1)))
    dip = 0.75 * np.add.outer(np.arange(2), [0, 1])[:, None, None, :, None, None]
    dipping = read(path, corner_point(layers(2, 2, [0, 1]) + dip) + rock)
    assert dipping.tensors @ [-0.6, 0, 0.8] == pytest.approx(np.tile([-0.6, 0, 0.8], (4, 1)))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.lower(),
        lambda text: text.replace(" /\n", "/ it's 1/2 -- a remark\n\n-- PERMX\n"),
        lambda text: text.replace("\n24*", " 24*").replace("24*50", "10*5.0D+01, 50.0\t13*5e1"),
        lambda text: text.replace("DZ\n24*5", "DZV\n2*5").replace("24*10", "12*10"),
        lambda text: text + "PROPS\nSWOF\n0 0 1 0 /\nSCHEDULE\nINCLUDE\n'missing' /\n",
    ],
)
def test_other_spellings_give_the_same_deck(path, change):
    clean, other = read(path, BLOCKS), read(path, change(BLOCKS))
    assert (clean.tensors == other.tensors).all() and (clean.grid.nodes == other.grid.nodes).all()


def test_includes_nest_and_take_aliases(tmp_path):
    (tmp_path / "rock").mkdir()
    (tmp_path / "rock" / "outer.inc").write_text("INCLUDE\n'$R\\inner.inc' /\n")
    (tmp_path / "rock" / "inner.inc").write_text("MULTIPLY\nPERMX 2 /\n/\n")
    deck = read(tmp_path / "A.DATA", f"PATHS\n'R' 'rock' /\n/\n{BLOCKS}INCLUDE\nrock/outer.inc /\n")
    assert (deck.tensors == 100 * np.eye(3)).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (f"{BLOCKS}{name}\n/\n", f"line 17: {name} is not supported")
            for name in ("NNC", "TRANX", "OPERATE")
        ),
        (BLOCKS + "EDIT\nMULTIPLY\nTRANZ 0 /\n/\n", "TRANZ is not supported"),
        (BLOCKS.replace("GRID", "DUALPORO\nGRID"), "DUALPORO is not supported"),
        (BLOCKS + REGIONS + "1 1 0.5 /\n/\n", "line 21: MULTREGT: .*two different regions"),
        (BLOCKS + REGIONS + "1 2 0.5 2* M /\n/\n", "MULTREGT: item 6"),
        (BLOCKS.replace("PERMX", "PREMX"), "did you mean 'PERMX'"),
        (BLOCKS.replace("24*50", "23*50"), "line 15: PERMX: has 23 values but needs 24"),
        (BLOCKS.replace("24*50", "23*50\nabc"), "line 17: PERMX: 'abc'"),
        (BLOCKS.replace("24*50", "23*50 -1"), r"PERMX: cell \(4, 3, 2\) is negative"),
        (BLOCKS.replace("24*50", "1* 23*50"), r"PERMX: cell \(1, 1, 1\) has no value"),
        (BLOCKS.replace("24*50", "999999999999*50"), "more than 24 values"),
        (BLOCKS.replace("24*0.2 /", "24*0.2"), "PORO"),
        (BLOCKS.replace("4 3 2", "9999 9999 9999"), "past the limit"),
        (BLOCKS.replace("24*10", "11 23*10"), "do not fit together"),
        (BLOCKS.replace("24*10", "24*1e308"), "too large"),
        (BLOCKS + "BOX\n1 5 1 1 1 1 /\n", "not within 1 to 4"),
        (BLOCKS + "ACTNUM\n24*0 /\n", "no cell is active"),
        (BLOCKS + "PERMXY\n24*60 /\n", "not positive definite"),
        (BLOCKS + "INCLUDE\nMODEL.DATA /\n", "includes itself"),
        (BLOCKS + "INCLUDE\nnone.inc /\n", "no file 'none.inc'"),
        ("", "DIMENS or SPECGRID is missing"),
    ],
    ids=lambda value: value[-24:],
)
def test_bad_decks_name_the_cause(path, memory_cap, text, cause):
    with pytest.raises(InputError, match=rf"MODEL\.DATA.*{cause}"):
        read(path, text)


@pytest.mark.parametrize(("depth", "copies", "cause"), [(30, 1, "20 deep"), (15, 9, "2,000 files")])
def test_includes_are_limited(tmp_path, depth, copies, cause):
    for level in range(depth + 1):
        (tmp_path / str(level)).write_text(f"INCLUDE\n{level + 1} /\n" * copies * (level < depth))
    with pytest.raises(InputError, match=cause):
        read_deck(tmp_path / "0")


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ("EQUALS\n" + "199* /\n" * 5000 + "/\n", "2,000,000 keywords and items"),
        ("PERMX\n24*1" + " " * 10**6 + "/\n", "included again"),
    ],
    ids=["records", "arrays"],
)
def test_a_small_deck_cannot_grow_without_limit(tmp_path, memory_cap, part, cause):
    (tmp_path / "part").write_text(part)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "A.DATA", BLOCKS + "INCLUDE\npart /\n" * 1900)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a plain file"):
        read_deck(tmp_path / "pipe")
    with pytest.raises(InputError, match="no file 'pipe'"):
        read(tmp_path / "A.DATA", BLOCKS + "INCLUDE\npipe /\n")


EDITS = """COPY\nPERMX PERMZ /\n/\nBOX\n1 2 1 2 1 1 /\nMULTZ\n4*0.5 /\nENDBOX\nPINCH\n0.1 GAP 1* TOPBOT ALL /
MINPV\n0.01 /\nFAULTS\nF 1 1 1 2 1 2 X /\n/\nMULTFLT\nF 0.1 /\n/\nADD\nPERMX 1 1 2 1 1 1 2 /\n/
EQUALS\nMULTNUM 1 /\nMULTNUM 2 1 1 /\n/\nMULTREGT\n1 2 0.5 XZ ALL M /\n/\n"""
FAULTED = corner_point(faulted(np.random.default_rng(1), (2, 2, 2))) + "PORO\n8*0.2 /\nPERMX\n8*3 /\n"
SYMBOLS = "/ * 1* 0* 3* 2*1 0 -1 1 2 0.5 1e308 1e-320 nan 99999999999999999999*1 ' \" -- , $X \x00 é"
NAMES = "INCLUDE BOX EQUALS COPY PERMX NTG ZCORN COORD DX TOPS DIMENS RUNSPEC EDIT END PATHS SKIP NONNC"
WORDS = ["", "\n", *SYMBOLS.split(), *NAMES.split()]


@settings(max_examples=300)
@given(
    st.sampled_from([BLOCKS + EDITS, FAULTED + EDITS]),
    st.lists(
        st.tuples(st.integers(0, 999), st.integers(0, 2), st.sampled_from(WORDS) | st.text(max_size=4)),
        max_size=3,
    ),
)
def test_a_damaged_deck_gives_a_sound_grid_or_an_input_error(path, text, damages):
    words = text.replace("\n", " \n ").split(" ")
    for place, removed, word in damages:
        words[place % len(words) : place % len(words) + removed] = [word]
    try:
        deck = read(path, " ".join(words))
    except InputError as error:
        assert damages and str(path) in str(error)
    else:
        assert (deck.grid.cell_volumes > 0).all()
        assert deck.tensors is None or np.isfinite(deck.tensors).all()


@settings(max_examples=150)
@given(
    st.sampled_from(["", BLOCKS]),
    st.binary() | st.lists(st.sampled_from([*WORDS, *sorted(KNOWN)]) | st.sampled_from("/1\n")).map(" ".join),
)
def test_any_bytes_or_keywords_give_a_grid_or_an_input_error(path, start, rest):
    path.write_bytes(start.encode() + (rest.encode() if isinstance(rest, str) else rest))
    try:
        assert (read_deck(path).grid.cell_volumes > 0).all()
    except InputError as error:
        assert str(path) in str(error)

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from permea.errors import InputError
from permea.io.tables import read_table

CLEAN = "run,time,C_up\n01,0,0.5\n01,1.25,\n1,2.5,1250.125\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "grouped": GERMAN.replace("1250", "1.250"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "run  time (d)  C_up\n 01 0  0.5\n01 1.25 NA\n1 2.5 1250.125\n",
    "quoted commas": 'run,time,C_up\n01,0,"0,5"\n01,"1,25",\n1,"2,5","1250,125"\n',
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles": "Batch A; March, 2024\nporosity,0.3\n\n" + CLEAN,
    "excel hint": "sep=;\n" + GERMAN,
    "comments": "# " + CLEAN.replace("0.5\n", "0.5\n# pump restarted, twice, or, so\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "footer": CLEAN + "\nMeasured in 2024\n",
    "totals": CLEAN + "Total,3.75,1250.625\nMean,1.25,625\n",
    "no units": CLEAN.replace("C_up\n", "C_up\n,-,-\n"),
    "padding": CLEAN.replace(",", " , ").replace("\n", ",,\n"),
    "names": CLEAN.replace("run,time,C_up", " Run ,TIME (d),c up [mol/L]"),
    "units row": CLEAN.replace("C_up\n", "C_up\n-,d,mol/L\n"),
}


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv")

    return read_text


def assert_clean(table):
    assert list(table.labels("run")) == ["01", "01", "1"]
    assert list(table.numbers("time")) == [0, 1.25, 2.5]
    np.testing.assert_array_equal(table.numbers("C_up", gaps=True), [0.5, np.nan, 1250.125])


@pytest.mark.parametrize("way", SAVED)
def test_saved_variants_give_the_clean_table(read, way):
    assert_clean(read(SAVED[way]))


def test_frames_and_workbooks(tmp_path):
    frame = pd.DataFrame({"run": ["01", "01", "1"], "time": [0, 1.25, 2.5], "C_up": [0.5, None, 1250.125]})
    assert_clean(read_table(frame))
    assert_clean(read_table(frame.set_index("time")))
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="notes", index=False)
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    assert_clean(read_table(tmp_path / "b.xlsx"))
    assert read_table(tmp_path / "b.xlsx").where(0).endswith("#data, line 4")
    with pd.ExcelWriter(tmp_path / "b.xlsx", mode="a") as book:
        frame[:1].to_excel(book, sheet_name="old", index=False)
    with pytest.raises(InputError, match="pick one"):
        read_table(tmp_path / "b.xlsx")
    assert_clean(read_table(tmp_path / "b.xlsx#data"))


def test_units_and_names_that_differ_by_case(read):
    table = read("Time (d),C [mol/L],s,S\n0,1,2,3\n")
    assert (table.unit("time"), table.unit("C"), table.unit("s")) == ("d", "mol/L", None)
    assert table.numbers("S")[0] == 3
    assert table.present(["c", "C", "B", "time"]) == ["C", "time"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,pressure\n1,2\n", "unknown column 'y'"),
        ("title\nx,y\n1,2\n\n3,oops\n", "line 5: column 'y' holds 'oops'"),
        ("x,y\n1,2\n3,\n", "line 3: column 'y' is empty"),
        ("x,y\n1,2\n3,inf\n", "line 3.*finite"),
        ("x,y\n1,2\n3,#DIV/0!\n", "line 3"),
        ("x,y\n1,2\nx,y\n3,4\n", "line 3"),
        ("x,y\n1,2\n0,5,1,5\n", "line 3: 4 cells under 2"),
        ("x y z\n1 2 3\n1 3\n", "line 3: 2 cells under 3"),
        ('x,y\n0.5,"1,234"\n', "line 2.*thousands"),
        ("x;y\n0,5;1.234\n", "line 2.*thousands"),
        ("y,y\n1,2\n", "any of the columns"),
        ("1,2\n3,4\n", "no row of column names"),
        ("", "no row of column names"),
        ('x,y\n1,2\n3,"4\n', "t.csv"),
        (b"x,y\n1,2\n\xb5,3", "line 3.*UTF-8"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text).numbers("y")


QUICK = settings(max_examples=60, suppress_health_check=list(HealthCheck))


@QUICK
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.booleans())
def test_floats_round_trip(read, values, german):
    text = "x,y\n" + "".join(f"0.5,{value!r}\n" for value in values)
    assert list(read(text.replace(",", ";").replace(".", ",") if german else text).numbers("y")) == values


@QUICK
@given(st.text('xy12,;.\t "#\n-e', max_size=30))
def test_any_text_is_read_or_refused(read, text):
    try:
        table = read("x,y\n" + text)
        assert len(table.numbers("y", gaps=True)) == len(table.labels("x")) == len(table)
    except InputError as error:
        assert "t.csv" in str(error)


def test_pflotran_text(read):
    table = read(
        ' "Time [y]","2-Total A [M] well (7) (0.5 0.5 0.5)","3-Total B [M] well (7) (0.5 0.5 0.5)"\n'
        "  0.000000E+00  1.000000-100 -2.000000E-01\n  1.000000E+00  2.000000E-03  3.000000E-01\n"
    )
    assert list(table.numbers("Total_A")) == [1e-100, 2e-3]
    assert list(table.numbers("Total B well")) == [-0.2, 0.3]
    assert (table.unit("time"), table.where(1)[-6:]) == ("y", "line 3")


@pytest.mark.parametrize(
    ("file", "column", "row", "value"),
    [
        ("output_mass-mas.dat", "Region bottom Tracer1 Mass", 1, 7.47417116e01),
        ("output_aggregate-np2-obs-1-agg-1.pft", "Total_Tracer1", 1, 9.905919e-04),
        ("breakthrough_ref.tec", "P breakthrough_3", 1, 1.821008e05),
        ("output_obs_hdf5-np2-obs-region.h5", "Liquid Pressure", 1, 198653.08963802),
    ],
)
def test_pflotran_output(shared, file, column, row, value):
    table = read_table(shared / "data/pflotran" / file)
    assert table.numbers(column)[row] == pytest.approx(value, rel=1e-12)
    assert table.numbers("time")[1] > table.numbers("time")[0]


@pytest.mark.parametrize("last", ['2,7,2" pipe', "2,7,"])
def test_a_stray_quote_that_swallows_rows_is_refused(tmp_path, last):
    (path := tmp_path / "data.csv").write_text(f'time,C,note\n0,5,"about\n{last}\n3,8,\n')
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        read_table(path)


def test_a_note_of_two_lines_is_one_cell(tmp_path):
    (path := tmp_path / "data.csv").write_text('time,note,C\n0,,4\n1,"pump\nrestarted",5\n3,,8\n')
    assert read_table(path).numbers("C").tolist() == [4, 5, 8]

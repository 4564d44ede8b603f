import numpy as np
import pytest

from permea.errors import InputError
from permea.io.arrays import read_cell_values

VALUES = [[1.5, 4], [2, 4], [3, 0.25]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2 3 4 4 0.25",
        "\ufeff1.5\r\n2\r\n3\r\n\r\n4\r\n4\r\n.25\r\n",
        "# mD\n1.5,2,3\n4,4,0.25\n",
        "Layer 7\n1,5;2;3\n4;4;0,25\n",
        "PERMX\n15D-1 2 3 2*4 2.5e-1 /\n",
    ],
)
def test_text_has_x_running_fastest(tmp_path, text):
    (tmp_path / "k.txt").write_text(text)
    assert read_cell_values(tmp_path / "k.txt", (3, 2)).tolist() == VALUES


def test_text_may_hold_a_tensor_on_each_line(tmp_path):
    (tmp_path / "k.txt").write_text("".join(f"{k} 0.1 0.1 9\n" for k in np.ravel(VALUES, order="F")))
    tensors = read_cell_values(tmp_path / "k.txt", (3, 2))
    assert tensors[..., 0, 0].tolist() == VALUES and (tensors[..., 1, 1] == 9).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3 4 5", "holds 5 values"),
        ("1 2 3\n4 n/a 6", "line 2: 'n/a'"),
        ("1 2\n3 4\n5 6", "y seems to run fastest"),
        ("1,500 2 3 4 5 6", "decimals or thousands"),
        ("99999999999*1", "more than"),
        ("170000000*1", "more than"),
    ],
)
def test_bad_text_names_the_cause(tmp_path, memory_cap, text, cause):
    (tmp_path / "k.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_cell_values(tmp_path / "k.txt", (3, 2))


def test_npy_files_hold_whole_arrays_of_real_numbers(tmp_path):
    path = tmp_path / "k.npy"
    np.save(path, np.asfortranarray(VALUES, dtype=">f4"))
    assert read_cell_values(path).tolist() == VALUES
    with pytest.raises(InputError, match="its shape is"):
        read_cell_values(path, (2, 3))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="not a complete"):
        read_cell_values(path)
    np.save(path, np.array([{}]))
    with pytest.raises(InputError, match="of numbers"):
        read_cell_values(path)

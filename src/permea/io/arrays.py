"""One value or tensor per cell of a box, from .npy or text."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from permea.errors import InputError
from permea.grids.limits import MAX_CELLS, check_cell_count
from permea.io.files import reading
from permea.io.numbers import NUMBER, BadNumbers, parse_numbers

_COMMENT = re.compile(r"(?:#|%|!|//|--).*")
_SEPARATORS = str.maketrans(';"', "  ")
_ROW_OF_NUMBERS = re.compile(rf"^[ \t,]*(?:{NUMBER.pattern}|nan|[+-]?inf)(?![^\s,*])", re.M | re.I)
_DECIMAL_COMMA = re.compile(r",(?<=[0-9],)(?=[0-9])")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")


def read_cell_values(path: Path, shape: Sequence[int] | None = None) -> np.ndarray:
    """The array indexed [ix, iy(, iz)(, i, j)]. Text has x running fastest, and needs `shape`."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            return _read_npy(path, shape)
        if shape is None:
            raise InputError(f"{path}: a text file needs permeability.shape, the number of cells per axis")
        check_cell_count(shape, "permeability.shape")
        return _read_text(path, tuple(shape))


def _read_npy(path: Path, shape: Sequence[int] | None) -> np.ndarray:
    try:
        stored = np.lib.format.open_memmap(path, mode="r")  # so that a header cannot ask for memory
    except OSError:
        raise
    except Exception as error:  # NumPy's header parser raises many kinds
        raise InputError(f"{path}: is not a complete .npy file of numbers ({error})") from error
    if stored.dtype.kind not in "fiu":
        raise InputError(f"{path}: holds {stored.dtype} values, not real numbers")
    if stored.size > 9 * MAX_CELLS:
        raise InputError(f"{path}: its shape {stored.shape} is past the limit of {MAX_CELLS:,} cells")
    if shape is not None and stored.shape not in (tuple(shape), (*shape, len(shape), len(shape))):
        raise InputError(
            f"{path}: its shape is {stored.shape} but permeability.shape is {list(shape)}; "
            "a .npy file is indexed [ix, iy(, iz)(, i, j)] and needs no shape"
        )
    return np.array(stored, dtype=float)


def _read_text(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    text = _COMMENT.sub("", path.read_text(encoding="utf-8-sig")).translate(_SEPARATORS)
    first = _ROW_OF_NUMBERS.search(text)  # what stands above it is a title
    if first is None:
        raise InputError(f"{path}: holds no numbers")
    body = text[first.start() :].rstrip().removesuffix("/")
    count, dimension = math.prod(shape), len(shape)
    first_line = text.count("\n", 0, first.start()) + 1
    body = _without_commas(body, path)
    try:
        values = parse_numbers(body, max(count * dimension**2, len(body)))
    except BadNumbers as error:
        line = first_line + body.count("\n", 0, error.position)
        raise InputError(f"{path}, line {line}: {error}") from error
    if np.isnan(values).any():
        raise InputError(f"{path}: a repeat count has no value after its '*'")
    columns = len(body.partition("\n")[0].split())
    if len(values) == count * dimension**2 and columns == dimension**2:
        tensors = values.reshape(*shape[::-1], dimension, dimension)
        return np.ascontiguousarray(np.moveaxis(tensors, range(dimension), range(dimension)[::-1]))
    if len(values) != count:
        title = text[: first.start()].strip().rpartition("\n")[2]
        skipped = f"; what is above line {first_line} was taken for a title: {title[:40]!r}" * bool(title)
        raise InputError(
            f"{path}: holds {len(values):,} values, but permeability.shape = {list(shape)} needs {count:,} "
            f"(or as many lines of {dimension**2} values, for tensors){skipped}"
        )
    if dimension == 2 and columns == shape[1] != shape[0] > 1 < columns:
        raise InputError(
            f"{path}: has {shape[0]} lines of {shape[1]} values, so y seems to run fastest, but x must; "
            "save the transposed table, one value a line, or a .npy file"
        )
    return np.ascontiguousarray(values.reshape(shape, order="F"))


def _without_commas(body: str, path: Path) -> str:
    """Commas are decimal marks if no number has a point and no word has two; else they separate."""
    if "," not in body:
        return body
    words = [word for word in body.split() if "," in word]
    if "." in body or not all(word.count(",") == 1 and _DECIMAL_COMMA.search(word) for word in words):
        return body.replace(",", " ")
    if all(_THOUSANDS.fullmatch(word) for word in words):
        raise InputError(f"{path}: the comma in {words[0]!r} may mark decimals or thousands; use a point")
    return body.replace(",", ".")

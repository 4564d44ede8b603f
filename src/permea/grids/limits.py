"""The largest grid that is built."""

import math
from collections.abc import Sequence

from permea.errors import InputError

MAX_CELLS = 20_000_000


def check_cell_count(shape: Sequence[int], key: str) -> None:
    """Refuse cells per axis that are not positive, or too many in all."""
    counts = "x".join(map(str, shape))
    if min(shape, default=0) < 1:
        raise InputError(f"{key}: {counts} needs at least one cell along each axis")
    if math.prod(map(int, shape)) > MAX_CELLS:
        raise InputError(f"{key}: {counts} cells are past the limit of {MAX_CELLS:,}")

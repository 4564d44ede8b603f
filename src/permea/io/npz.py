"""Named arrays in NumPy's `.npz` format, with no pickles."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np


def write_arrays(file: Path | BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))

"""How we call JAX: in double precision for the length of our calls, and with few array shapes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

BATCH = 4096


@contextmanager
def float64() -> Iterator[None]:
    """Enable 64-bit floats; use as `with float64():` or as the decorator `@float64()`."""
    import jax

    with jax.enable_x64(True):
        yield


def in_batches(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """Apply a compiled function of rows in batches of one size, so that it is compiled only once."""
    count = len(arrays[0])
    padded = (-count % BATCH) if count else BATCH
    arrays = tuple(np.concatenate([rows, np.zeros((padded, *rows.shape[1:]), rows.dtype)]) for rows in arrays)
    batches = [function(*(rows[i : i + BATCH] for rows in arrays)) for i in range(0, count + padded, BATCH)]
    return np.concatenate(batches)[:count]

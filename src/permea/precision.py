"""How we compute: JAX in double precision and with few array shapes, NumPy in chunks that fit the cache."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

BATCH = 4096
_CHUNKS_FOR_THREADS = 64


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


def in_chunks(function: Callable[..., np.ndarray], *arrays: np.ndarray, rows: int = 2048) -> np.ndarray:
    """Apply a NumPy function of rows a few at a time, and on every core if there are many."""
    chunks = [[array[i : i + rows] for array in arrays] for i in range(0, len(arrays[0]) or 1, rows)]
    if len(chunks) < _CHUNKS_FOR_THREADS:
        return np.concatenate([function(*chunk) for chunk in chunks])
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1), ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        return np.concatenate(list(pool.map(lambda chunk: function(*chunk), chunks)))

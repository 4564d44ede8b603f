"""Double precision in JAX for the length of our calls, and no longer."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def float64() -> Iterator[None]:
    """Enable 64-bit floats; use as `with float64():` or as the decorator `@float64()`."""
    import jax

    with jax.enable_x64(True):
        yield

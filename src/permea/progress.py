"""How a long computation tells its caller where it stands."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the current stage in words and the fraction of the job that is done."""


def silent(stage: str, fraction: float) -> None:
    """Report nothing."""

"""The two ways a call fails: bad input, and an answer that cannot be vouched for."""

import difflib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """The input is wrong; the message names the file, key or line, and the cause."""


class NotConverged(RuntimeError):
    """A target was missed or an invariant failed; `result` holds what was reached."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest valid name and the others."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    message = f"unknown {kind} {name!r}"
    if not by_lower_case:
        return message
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return f"{message}{hint} (valid: {', '.join(by_lower_case.values())})"

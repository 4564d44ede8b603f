"""The verdict on one invariant."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

Status = Literal["proved", "refuted", "unknown"]


@dataclass(frozen=True)
class Invariant:
    """A refuted invariant has a counterexample, in plain numbers; one that is not proved may have advice."""

    name: str
    status: Status
    counterexample: Mapping[str, Any] | None = None
    suggestions: tuple[str, ...] = ()

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "suggestions": list(self.suggestions)}

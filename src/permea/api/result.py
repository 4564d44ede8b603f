"""What all results share: a summary, plain lines, a report, and saving to a folder."""

import platform
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from permea import __version__
from permea.io import folders
from permea.io.documents import Document

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from permea.report.page import Block


def summarise(kind: str, document: Document, seed: int | None, **findings: Any) -> dict[str, Any]:
    """A result's summary: the findings, and what is needed to repeat them, in plain JSON types."""
    used = [name for name in ("numpy", "scipy", "jax") if name in sys.modules]
    versions = {name: sys.modules[name].__version__ for name in used}
    record: dict[str, Any] = {
        "format": folders.FORMAT,
        "kind": kind,
        **findings,
        "seed": seed,
        "versions": {"permea": __version__, "python": platform.python_version(), **versions},
        "input_name": document.name,
        "input": document.resolved(),
    }
    return dict(folders.strict_json(record))


class Result(ABC):
    """Each key of `summary` can also be read as an attribute: `result.converged`."""

    summary: Mapping[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name != "summary" and name in self.summary:
            return self.summary[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __str__(self) -> str:
        return "\n".join(self.describe())

    @abstractmethod
    def describe(self) -> list[str]:
        """The result in a few plain lines; the first is the verdict."""

    @abstractmethod
    def report(self) -> "list[Block]":
        """What the HTML page shows below those lines."""

    @abstractmethod
    def write_data(self, folder: Path) -> None:
        """Write every file but the summary and the report."""

    @classmethod
    @abstractmethod
    def read_data(cls, folder: Path, summary: Mapping[str, Any]) -> Self:
        """Rebuild the result from what `write_data` wrote."""

    def plot(self) -> "Figure":
        """The report's first figure. A notebook shows it; elsewhere, use its `savefig`."""
        from permea.report.page import Picture

        for block in self.report():
            if isinstance(block, Picture):
                return block.figure
        raise TypeError(f"a {self.kind} result has nothing to plot")

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the result folder. An earlier result there is replaced only once this one is whole."""
        from permea.report.page import render

        with folders.replacing(Path(folder)) as stage:
            self.write_data(stage)
            page = render(self.summary, self.describe(), self.report())
            (stage / "report.html").write_text(page, encoding="utf-8")
            folders.write_summary(stage, self.summary)

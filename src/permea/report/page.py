"""The HTML page: one self-contained file of lines, figures and tables. All text is escaped."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Picture:
    title: str
    figure: "Figure"
    caption: str = ""


@dataclass(frozen=True)
class Rows:
    """A table. Floats are shown to five figures, and None as a dash."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Notes:
    title: str
    lines: Sequence[str]
    caption: str = ""


Block = Picture | Rows | Notes


def literal(text: str) -> str:
    """Users' text as a plot label, where `$` would start mathematics."""
    return text.replace("$", r"\$")


def new_figure(width: float, height: float) -> "Figure":
    """A figure of that size in inches, which touches no global state and shows itself in a notebook."""
    from matplotlib.figure import Figure

    class Plot(Figure):
        def _repr_png_(self) -> bytes:
            return _png(self)

    return Plot(figsize=(width, height), dpi=100)


def render(summary: Mapping[str, Any], lines: Sequence[str], blocks: Sequence[Block]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["png"] = lambda figure: base64.b64encode(_png(figure)).decode()
    environment.filters["cell"] = lambda x: (
        "\N{EN DASH}" if x is None else f"{x:.5g}" if isinstance(x, float) else x
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    entries = json.dumps(summary["input"], indent=2, ensure_ascii=False)
    return template.render(summary=summary, lines=lines, blocks=blocks, entries=entries)


def _png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()

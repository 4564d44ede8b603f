"""What is to be exported, and the comments that say where it came from."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from permea.closures.fitted import FittedLaw
from permea.io.documents import Table
from permea.io.export.given import GIVEN
from permea.io.study_tables import Positive


class Options(Table):
    """What a simulator needs to know that a fit may not say. The first six name a closure for each role."""

    wetting: str | None = None
    nonwetting: str | None = None
    pc: str | None = None
    retention: str | None = None
    conductivity: str | None = None
    isotherm: str | None = None
    pc_unit: str | None = None
    suction_unit: str | None = None
    bulk_density: str | None = None
    molality: Positive | None = None
    species: str | None = None
    units: Literal["metric", "field"] = "metric"
    tables: str | None = None


@dataclass(frozen=True)
class Request:
    laws: Mapping[str, FittedLaw]
    summary: Mapping[str, Any]
    extras: Mapping[str, np.ndarray]
    options: Options

    @property
    def kernel(self) -> Mapping[str, Any]:
        """The study's own entries."""
        return self.summary["input"].get("kernel", {})

    def heading(self) -> list[str]:
        summary = self.summary
        # A name on the first two lines could pass for Python's declaration of an encoding.
        lines = [f"Fitted by permea {summary['versions']['permea']}.", "", f"Study: {summary['input_name']}"]
        if not summary["converged"]:
            lines.append(
                "WARNING: the fit did not converge, or its invariants are not proved. See its report."
            )
        return lines + [
            f"Fitted together with {name} = {c['value']:.8g}." for name, c in summary["constants"].items()
        ]


def description(law: FittedLaw) -> str:
    closure = law.closure
    if law.family == GIVEN:
        return f"{closure.name}: {GIVEN}, and not fitted."
    spans = ", ".join(
        f"{name} in [{low:g}, {high:g}] (data: {least:.4g} to {most:.4g})"
        for name, (low, high), (least, most) in zip(
            closure.arguments, closure.domain, law.data_range, strict=True
        )
    )
    unit = f" in {closure.unit}" if closure.unit else ""
    return f"{closure.name}{unit}: {law.family}, for {spans}."


def commented(mark: str, sentences: Iterable[str]) -> list[str]:
    """Comment lines, without any character by which users' text could end or continue a comment."""
    plain = (re.sub(r"[^A-Za-z0-9_ .,:;=+*^/()\[\]<>'-]", "_", sentence) for sentence in sentences)
    return [f"{mark} {line}".rstrip() for text in plain for line in textwrap.wrap(text, 76) or [""]]

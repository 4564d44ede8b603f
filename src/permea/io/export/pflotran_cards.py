"""The pieces of a PFLOTRAN deck."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from permea.io.export.names import ascii_name

MAX_WORD = 32  # PFLOTRAN cuts longer names


@dataclass(frozen=True, eq=False)
class Card:
    """A block of keywords. One with `rows` of (saturation, value) also has a table file."""

    title: str
    entries: Mapping[str, float | str] = field(default_factory=dict)
    inner: Sequence["Card"] = ()
    rows: np.ndarray | None = None
    unit: str = "unitless"

    def lines(self) -> list[str]:
        entries = [
            f"{key} {x if isinstance(x, str) else format(x, '.12g')}" for key, x in self.entries.items()
        ]
        body = [*entries, *(line for card in self.inner for line in card.lines())]
        return [self.title, *(f"  {line}" for line in body), "END"]

    def files(self) -> dict[str, str]:
        files = {name: text for card in self.inner for name, text in card.files().items()}
        if self.rows is not None:
            rows = "".join(f"0.0 {saturation:.12e} {value:.12e}\n" for saturation, value in self.rows.T)
            files[str(self.entries["FILE"])] = f"TIME_UNITS yr\nDATA_UNITS unitless {self.unit}\n{rows}"
        return files


def word(name: str) -> str:
    """A closure's name, as one that cannot be taken for a keyword."""
    return f"fit_{ascii_name(name)}"[:MAX_WORD]


def is_same(law: np.ndarray, native: np.ndarray) -> bool:
    """Whether a native form gives the law's values, to the figures that a formula is written with."""
    return bool(np.all(np.abs(law - native) <= 1e-6 * np.abs(law) + 1e-12 * np.abs(law).max()))

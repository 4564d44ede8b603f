"""The outcomes so far, one file for each member. Only the sweep itself writes here, never a worker."""

import json
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from permea.api.sweep.task import Outcome
from permea.errors import InputError
from permea.io.npz import read_arrays


@dataclass(frozen=True)
class Journal:
    folder: Path

    def record(self, key: str, outcome: Outcome) -> None:
        """The file is whole or absent."""
        text = json.dumps([outcome.status, outcome.cause, outcome.findings, list(outcome.arrays)])
        unfinished = self.folder / f"{key}.part"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                np.savez(file, *outcome.arrays.values(), row=np.frombuffer(text.encode(), np.uint8))
            unfinished.replace(self.folder / f"{key}.npz")
        except OSError as error:
            raise InputError(f"{self.folder}: could not record a member: {error.strerror}") from None

    def read(self, key: str) -> Outcome | None:
        """None if the member has not run, or its file is damaged."""
        try:
            stored = read_arrays(self.folder / f"{key}.npz")
            status, cause, findings, names = json.loads(stored["row"].tobytes())
            return Outcome(
                status, cause, findings, {name: stored[f"arr_{i}"] for i, name in enumerate(names)}
            )
        except (OSError, EOFError, KeyError, ValueError, BadZipFile):
            return None

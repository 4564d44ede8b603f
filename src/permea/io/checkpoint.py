"""The state of a long computation, in one file that a kill or a full disk cannot leave half written."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from permea.errors import InputError
from permea.io.npz import read_arrays, write_arrays

_MARK = "permea checkpoint"  # a file without this entry is someone else's, and is refused


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def load(self) -> dict[str, np.ndarray] | None:
        """What was last saved; None if nothing was."""
        try:
            state = read_arrays(self.path)
            del state[_MARK]
            return state
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{self.path}: could not read the checkpoint: {error.strerror}") from None
        except (BadZipFile, EOFError, KeyError, RuntimeError, ValueError):
            raise InputError(
                f"{self.path}: damaged, or not a checkpoint; delete it to start afresh"
            ) from None

    def save(self, state: Mapping[str, np.ndarray]) -> None:
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as file:
                    write_arrays(file, {_MARK: np.array(True), **state})
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{self.path}: could not write the checkpoint: {error.strerror}") from None

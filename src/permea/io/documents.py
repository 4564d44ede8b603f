"""Input documents: a TOML file or a mapping, with overrides, checked against a schema."""

import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from permea.errors import InputError, unknown_name

Overrides = Mapping[str, Any] | Sequence[str] | None
"""`{"dotted.key": value}`, or texts such as `dotted.key=value`."""

MAX_BYTES = 10_000_000
MAX_DEPTH = 30  # of tables and lists


@dataclass(frozen=True)
class Document:
    """The entries of an input, the folder that its paths are relative to, and its name."""

    entries: dict[str, Any]
    folder: Path
    name: str

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the document's name before any input error raised inside."""
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self.name}: "):
                raise
            raise InputError(f"{self.name}: {error}") from None

    def without(self, keys: Collection[str]) -> "Document":
        return replace(self, entries={key: x for key, x in self.entries.items() if key not in keys})

    def resolved(self) -> dict[str, Any]:
        """The entries as plain JSON values, with Python objects described and not stored."""
        return dict(_copy(self.entries, describe=True))


Source = str | PathLike[str] | Mapping[str, Any] | Document


class Table(BaseModel):
    """A table of a document: immutable, and refusing any key it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, entries: Any) -> Any:
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(entries, Mapping) and cls.model_config["extra"] == "forbid":
            for key in entries:
                if key not in valid:
                    raise ValueError(unknown_name("key", str(key), valid))
        return entries


T = TypeVar("T", bound=Table)


def read_document(source: Source, overrides: Overrides = None) -> Document:
    """Read a TOML file, or copy a document or a mapping of the same form, and apply the overrides."""
    if isinstance(source, Document):
        document = Document(_copy(source.entries), source.folder, source.name)
    elif isinstance(source, Mapping):
        document = Document(_copy(source), Path(), "input")
    elif isinstance(source, str | PathLike):
        path = Path(source)
        document = Document(_read_toml(path), path.parent, path.name)
    else:
        raise InputError(f"expected a path or a mapping, got {type(source).__name__}")
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_split_override, overrides or ())
    for key, value in pairs:
        _override(document.entries, key, _copy(value))
    _check_depth(document)
    return document


def validate(schema: type[T], document: Document) -> T:
    """The document as `schema`, or an error naming the first wrong key."""
    try:
        return schema.model_validate(document.entries)
    except ValidationError as errors:
        error = max(errors.errors(), key=lambda candidate: len(_key_path(document.entries, candidate["loc"])))
    path = _key_path(document.entries, error["loc"])
    if error["type"] == "missing":
        path, cause = [*path, str(error["loc"][-1])], "this entry is required"
    elif error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"expected a table, got {error['input']!r:.60}"
    elif error["type"] in ("tuple_type", "list_type") and isinstance(error["input"], dict):
        cause = f"expected a list; for a list of tables, write [[{'.'.join(path)}]] with double brackets"
    else:
        cause = f"{error['msg'][0].lower()}{error['msg'][1:]}, got {error['input']!r:.60}"
    raise InputError(": ".join(filter(None, [document.name, ".".join(path), cause])))


def _key_path(entries: Any, location: Sequence[str | int]) -> list[str]:
    """The user's own keys in a pydantic location, without the labels it gives to union members."""
    path = []
    for part in location:
        in_list = isinstance(entries, list) and isinstance(part, int) and part < len(entries)
        if in_list or (isinstance(entries, dict) and part in entries):
            entries = entries[part]
            path.append(str(part))
    return path


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        entries = tomllib.loads(data.decode("utf-8-sig")) if len(data) <= MAX_BYTES else None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text, as TOML must be") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    if entries is None:
        raise InputError(f"{path}: an input file may have at most {MAX_BYTES:,} bytes")
    return entries


def _check_depth(document: Document) -> None:
    level: list[Any] = [document.entries]
    for _ in range(MAX_DEPTH):
        parts = (x.values() if isinstance(x, dict) else x for x in level)
        level = [entry for part in parts for entry in part if isinstance(entry, dict | list)]
    if level:
        raise InputError(f"{document.name}: tables and lists may nest at most {MAX_DEPTH} deep")


def _copy(value: Any, describe: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(entry, describe) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(entry, describe) for entry in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PathLike):
        return str(value)
    if not describe or isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else str(value)
    if isinstance(value, np.ndarray) and value.size <= 100:
        return _copy(value.tolist(), describe)
    return f"<Python {type(value).__name__}>"


def _split_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: expected dotted.key=value")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key.strip(), value.strip()  # a formula or a name needs no quotes


def _override(entries: Any, key: str, value: Any) -> None:
    parts = key.split(".")
    for depth, part in enumerate(parts):
        parent, last = ".".join(parts[:depth]), depth == len(parts) - 1
        slot: str | int = part
        if isinstance(entries, list):
            if not part.isdecimal() or len(part) > 9 or int(part) > len(entries):
                raise InputError(f"--set {key}: {parent} is a list of {len(entries)}, counted from 0")
            slot = int(part)
            if slot == len(entries):
                entries.append({})
        elif isinstance(entries, dict):
            entries.setdefault(part, [] if not last and parts[depth + 1].isdecimal() else {})
        else:
            raise InputError(f"--set {key}: {parent} is a value, not a table or a list")
        if last:
            entries[slot] = value
        entries = entries[slot]

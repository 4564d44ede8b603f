"""The bundled examples: `<name>.toml`, described by its first line, and any `<name>.*` beside it."""

import tomllib
from os import PathLike
from pathlib import Path

from permea.errors import InputError, unknown_name

_FOLDER = Path(__file__).parent.parent / "examples"


def examples() -> dict[str, str]:
    """The name and description of each example."""
    return {
        path.stem: path.read_text(encoding="utf-8").splitlines()[0].lstrip("# ")
        for path in sorted(_FOLDER.glob("*.toml"))
    }


def example(name: str, folder: str | PathLike[str] = ".") -> Path:
    """Copy an example into `folder` and return its input file. An edited file is never overwritten."""
    if name not in examples():
        raise InputError(unknown_name("example", name, examples()))
    contents = {Path(folder, path.name): path.read_bytes() for path in _FOLDER.glob(f"{name}.*")}
    try:
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                raise InputError(f"{path}: this file exists and differs from the example; move it first")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return Path(folder, f"{name}.toml")


def command_for(path: Path) -> str:
    """The command that runs a copied example."""
    verb = (
        "fit" if {"kernel", "closure"} & tomllib.loads(path.read_text(encoding="utf-8")).keys() else "solve"
    )
    return f"permea {verb} {path} --out {path.stem}-result"

"""Porous-media flow with learned parts that can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from permea.errors import InputError, NotConverged

if TYPE_CHECKING:
    from permea.api.examples import example, examples
    from permea.api.export import export
    from permea.api.fit import fit
    from permea.api.load import load
    from permea.api.solve import solve
    from permea.api.sweep import sweep
    from permea.api.upscale import upscale
    from permea.api.verify import verify

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "NotConverged",
    "example",
    "examples",
    "export",
    "fit",
    "load",
    "solve",
    "sweep",
    "upscale",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Import each call on first use, so that `import permea` costs nothing."""
    if name not in __all__:
        raise AttributeError(f"module 'permea' has no attribute {name!r}")
    return getattr(import_module(f"permea.api.{'examples' if name == 'example' else name}"), name)


def __dir__() -> list[str]:
    return __all__

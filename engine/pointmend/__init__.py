"""Complete partial 3D scans, and adapt the model to your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointmend.api import (
        Library,
        adapt,
        complete,
        evaluate,
        export_model,
        extract,
        fit,
        load_model,
        merge,
        read,
        study,
        to_mesh,
        write,
    )

__version__ = "0.3.0"
__all__ = [
    "Library",
    "adapt",
    "complete",
    "evaluate",
    "export_model",
    "extract",
    "fit",
    "load_model",
    "merge",
    "read",
    "study",
    "to_mesh",
    "write",
]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that importing a lightweight submodule does not import torch.
    if name in __all__:
        return getattr(import_module("pointmend.api"), name)
    raise AttributeError(f"module 'pointmend' has no attribute {name!r}")

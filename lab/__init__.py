"""Reproduce CUDA crashes in exact environments. The names in `__all__` are public; every module is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lab.api import read_result, run
    from lab.errors import LabError

__version__ = "0.1.0"
__all__ = ["LabError", "__version__", "read_result", "run"]


def __getattr__(name: str) -> Any:
    # On first use, so that `lab --help` stays quick.
    if name in __all__:
        return getattr(import_module("lab.errors" if name == "LabError" else "lab.api"), name)
    raise AttributeError(f"module 'lab' has no attribute {name!r}")

"""Reproduce CUDA crashes in exact environments. The names in `__all__` are public; every module is private."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lab.api import read_result, run
    from lab.support.errors import LabError

__version__ = "0.1.0"
__all__ = ["LabError", "__version__", "read_result", "run"]


class _Lab(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # The public names are imported on first use, so that `lab --help` stays quick.
        if name in __all__:
            return getattr(import_module("lab.support.errors" if name == "LabError" else "lab.api"), name)
        raise AttributeError(f"module 'lab' has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        # Importing the folder lab/run/ would otherwise put it in the place of the public function `lab.run`.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Lab

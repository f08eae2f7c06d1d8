"""Compiled extensions that have no checker. They import, and a call of one makes the run untestable.

Without a GPU the lab installs only the Python layers of the packages below, so their extensions need a stand-in. An
extension that comes in a wheel, as vLLM's does, is loaded as it is, and the native library names the kernel that it
tries to launch.
"""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from ..imports import stand_in_if_absent
from ..reporting import unsupported
from .call import Package

# Each extension, and the package that it belongs to.
_EXTENSIONS = {"causal_conv1d_cuda": "causal_conv1d", "selective_scan_cuda": "mamba_ssm"}


def _stand_in() -> None:
    for extension, package in _EXTENSIONS.items():
        stand_in_if_absent(extension, _fill, part_of=package)


def _fill(extension: ModuleType) -> None:
    def function_named(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(_refuse, f"{extension.__name__}.{name}")

    vars(extension)["__getattr__"] = function_named


def _refuse(function: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    unsupported(f"the virtual GPU cannot run {function}, a compiled kernel that has no checker")


PACKAGE = Package("compiled extensions", stand_in=_stand_in, let_import=_stand_in)

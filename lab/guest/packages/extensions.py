"""What the packages share whose kernels are the functions of one compiled extension.

Without a GPU the lab installs only their Python layers, so the extension needs a stand-in.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any, NoReturn

from ..imports import after_import, stand_in_if_absent
from ..reporting import unsupported
from ..settings import SETTINGS
from ..wrapping import wrap
from .call import Handler, KernelCall, Package


def package_with_extension(name: str, extension: str, kernels: Collection[str], check: Handler) -> Package:
    def stand_in() -> None:
        stand_in_if_absent(extension, partial(fill_with_refusals, name, kernels), part_of=name.replace("-", "_"))

    intercept = partial(intercept_extension, name, extension, kernels)
    return Package(name, intercept=intercept, stand_in=stand_in, let_import=stand_in, check=check)


def intercept_extension(name: str, extension: str, kernels: Collection[str], handle: Handler) -> None:
    def call(kernel: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handle(KernelCall(name, name.replace("-", "_"), kernel, function, args, kwargs))

    def hook(module: ModuleType) -> None:
        if SETTINGS.card and is_built_from_source(module):
            return
        # An old release has only some of them.
        for kernel in set(kernels) & set(vars(module)):
            wrap(module, kernel, partial(call, kernel))

    after_import(extension, hook)


def is_built_from_source(extension: ModuleType) -> bool:
    """Whether the lab's nvcc has built it, so that its own kernels can run."""
    file = vars(extension).get("__file__")
    return bool(file and file.endswith(".so") and hasattr(ctypes.CDLL(file), "lab_built_from_source"))


def fill_with_refusals(name: str, kernels: Collection[str], extension: ModuleType) -> None:
    """A checker takes the calls of `kernels` before they get here. Any other function is refused by its name."""

    def function_named(function: str) -> Any:
        if function.startswith("_"):
            raise AttributeError(function)
        return partial(refuse, name, function)

    vars(extension).update({kernel: function_named(kernel) for kernel in kernels}, __getattr__=function_named)


def refuse(name: str, function: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    unsupported(f"the virtual GPU cannot run {function} of {name}, a compiled kernel that has no checker")


def arguments_of(call: KernelCall, parameters: Sequence[str]) -> dict[str, Any]:
    """A caller that was written for another release of the extension fails as it does with pybind11."""
    if call.kwargs or len(call.args) != len(parameters):
        raise TypeError(
            f"{call.name}(): incompatible function arguments. It takes ({', '.join(parameters)}), "
            f"and was invoked with {len(call.args) + len(call.kwargs)} arguments"
        )
    return dict(zip(parameters, call.args))


@cache
def release_of(name: str) -> tuple[int, ...]:
    from importlib.metadata import version

    return tuple(map(int, re.findall(r"\d+", version(name))[:3]))

"""The adapter for FlashInfer, which builds a native module of kernels when one is first needed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..imports import after_import
from ..wrapping import wrap
from .call import Handler, KernelCall

NAME = "FlashInfer"

_handlers: list[Handler] = []


def intercept(handle: Handler) -> None:
    def load(build_and_load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        module = build_and_load(*args, **kwargs)
        # Other toolchains give one kernel, and not a module of functions.
        return NativeModule(module) if type(module).__module__ == "tvm_ffi.module" else module

    _handlers.append(handle)
    after_import("flashinfer.jit.core", lambda core: wrap(core.JitSpec, "build_and_load", load))


class NativeModule:
    """A native module, or a checker's stand-in for one, whose functions are intercepted."""

    def __init__(self, module: object) -> None:
        self._module = module

    def __call__(self, *args: Any) -> Any:
        return self.main(*args)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._module, name)
        if not callable(function) or name.startswith("_"):
            return function
        return lambda *args, **kwargs: _handlers[-1](KernelCall(NAME, "flashinfer", name, function, args, kwargs))

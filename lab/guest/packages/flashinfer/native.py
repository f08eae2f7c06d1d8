"""Intercepts the functions of FlashInfer's native modules, each of which is built when it is first needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...imports import after_import
from ...wrapping import wrap
from ..call import Handler, KernelCall

NAME = "FlashInfer"
IN_THE_CUTE_DSL = {
    "chunk_gated_delta_rule": "flashinfer.gdn_prefill",
    "cute_dsl_fused_moe_bf16": "flashinfer.fused_moe.cute_dsl.sm90_fused_moe",
}
"""These have no native module, so the public functions are intercepted, each in the module that defines it."""
_HOST_ONLY = ("plan", "workspace_size")

_handlers: list[Handler] = []


def intercept(handle: Handler) -> None:
    def load(build_and_load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        module = build_and_load(*args, **kwargs)
        # Other toolchains give one kernel, and not a module of functions.
        return NativeModule(module) if type(module).__module__ == "tvm_ffi.module" else module

    def hook(core: Any) -> None:
        if hasattr(core, "JitSpec"):
            wrap(core.JitSpec, "build_and_load", load)

    def call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handle(KernelCall(NAME, "flashinfer", name, function, args, kwargs))

    _handlers.append(handle)
    for name, module in IN_THE_CUTE_DSL.items():
        after_import(module, partial(wrap, name=name, wrapper=partial(call, name)))
    after_import("flashinfer.jit.core", hook)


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

        def intercepted(*args: Any, **kwargs: Any) -> Any:
            return _handlers[-1](KernelCall(NAME, "flashinfer", name, function, args, kwargs, name not in _HOST_ONLY))

        # Older releases load a module as torch operators, and call their default overloads.
        vars(intercepted)["default"] = intercepted
        return intercepted

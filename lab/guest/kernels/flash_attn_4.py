"""The adapter for flash-attn-4. Each of its passes checks its arguments, compiles its kernels and launches them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..wrapping import wrap
from .call import Handler, KernelCall

NAME = "flash-attn-4"
INTERFACE = "flash_attn.cute.interface"
_PASSES = {"_flash_attn_fwd": "cute_fwd", "_flash_attn_bwd": "cute_bwd", "_flash_attn_fwd_combine": "cute_combine"}


def intercept(handle: Handler) -> None:
    def call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handle(KernelCall(NAME, "flash_attn", name, function, args, kwargs))

    def hook(interface: ModuleType) -> None:
        for function, name in _PASSES.items():
            if hasattr(interface, function):
                wrap(interface, function, partial(call, name))

    after_import(INTERFACE, hook)

"""The adapter for flash-attn 2, whose kernels are the functions of one compiled extension."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..wrapping import wrap
from .call import Handler, KernelCall

NAME = "flash-attn"
EXTENSION = "flash_attn_2_cuda"
KERNELS = ("fwd", "varlen_fwd", "bwd", "varlen_bwd", "fwd_kvcache")


def intercept(handle: Handler) -> None:
    def call(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handle(KernelCall(NAME, "flash_attn", name, function, args, kwargs))

    def hook(extension: ModuleType) -> None:
        for name in KERNELS:
            if hasattr(extension, name):
                wrap(extension, name, partial(call, name))

    after_import(EXTENSION, hook)

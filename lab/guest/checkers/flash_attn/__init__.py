"""The flash-attn 2 checker. It replaces the compiled extension; the package's Python layer stays real."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ...imports import after_import, stand_in
from ...reporting import CheckerCannotFollow, CheckerFinding, cannot_follow, reached
from ..gates import open_transformers_gate

PACKAGE = "flash_attn"
EXTENSION = "flash_attn_2_cuda"
KERNELS = ("fwd", "varlen_fwd", "bwd", "varlen_bwd", "fwd_kvcache")

Kernel = Callable[..., Any]


def watch() -> None:
    def report_calls(extension: ModuleType) -> None:
        for name in KERNELS:
            if hasattr(extension, name):
                setattr(extension, name, _reporting(name, getattr(extension, name)))

    after_import(EXTENSION, report_calls)


def check(*, shapes_only: bool) -> None:
    def open_operators(interface: ModuleType) -> None:
        """flash-attn registers its torch operators for CUDA tensors alone."""
        for operator in list(vars(interface).values()):
            if type(operator).__name__ == "CustomOpDef":
                operator.register_kernel("cpu")(operator._init_fn)
                if shapes_only:
                    operator.register_fake(_refuse_shapes_only)

    stand_in(EXTENSION, _fill_extension)
    after_import("flash_attn.flash_attn_interface", open_operators)
    open_transformers_gate("is_flash_attn_2_available")


def _fill_extension(module: ModuleType) -> None:
    from . import extension

    for name in KERNELS:
        setattr(module, name, _checking(name, getattr(extension, name, None)))


def _reporting(name: str, kernel: Kernel) -> Kernel:
    def call(*args: Any, **kwargs: Any) -> Any:
        reached(PACKAGE, name)
        return kernel(*args, **kwargs)

    return call


def _checking(name: str, kernel: Kernel | None) -> Kernel:
    from .contract import Rejected

    def call(*args: Any) -> Any:
        if kernel is None:
            cannot_follow(f"the flash-attn checker does not know the kernel {name}")
        try:
            inspect.signature(kernel).bind(*args)
        except TypeError:
            cannot_follow(f"the flash-attn checker does not know {name} with {len(args)} arguments")
        reached(PACKAGE, name)
        try:
            return kernel(*args)
        except Exception as error:
            if isinstance(error, (Rejected, CheckerFinding, CheckerCannotFollow)):
                raise
            # The checker's own failure says nothing about the real kernel.
            cannot_follow(f"the flash-attn checker could not compute {name}: {error}")

    return call


def _refuse_shapes_only(*args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow("the flash-attn checker needs the values in its tensors, and a shapes-only run has none")

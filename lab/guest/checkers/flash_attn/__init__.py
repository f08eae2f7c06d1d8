"""The flash-attn 2 checker. It replaces the compiled extension; the package's Python layer stays real."""

from __future__ import annotations

import inspect
import os
from types import ModuleType
from typing import Any, NoReturn

from ...imports import after_import, stand_in
from ...kernels.call import KernelCall
from ...kernels.flash_attn import EXTENSION, KERNELS
from ...reporting import CheckerCannotFollow, CheckerFinding, cannot_follow
from ..gates import open_transformers_gate


def prepare() -> None:
    stand_in(EXTENSION, lambda module: vars(module).update(dict.fromkeys(KERNELS, _no_real_kernel)))
    after_import("flash_attn.flash_attn_interface", _open_operators)
    open_transformers_gate("is_flash_attn_2_available")


def check(call: KernelCall) -> Any:
    from . import extension
    from .contract import Rejected

    kernel = getattr(extension, call.name, None)
    if kernel is None:
        cannot_follow(f"the flash-attn checker does not know the kernel {call.name}")
    try:
        inspect.signature(kernel).bind(*call.args, **call.kwargs)
    except TypeError:
        cannot_follow(f"the flash-attn checker does not know {call.name} with {len(call.args)} arguments")
    try:
        return kernel(*call.args, **call.kwargs)
    except (Rejected, CheckerFinding, CheckerCannotFollow):
        raise
    except Exception as error:
        # The checker's own failure says nothing about the real kernel.
        cannot_follow(f"the flash-attn checker could not compute {call.name}: {error}")


def _open_operators(interface: ModuleType) -> None:
    """flash-attn registers its torch operators for CUDA tensors alone."""
    for operator in list(vars(interface).values()):
        if type(operator).__name__ == "CustomOpDef":
            operator.register_kernel("cpu")(operator._init_fn)
            if os.environ["LAB_DEVICE"] == "meta":
                operator.register_fake(_refuse_shapes_only)


def _no_real_kernel(*args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow("flash-attn's real kernels need a GPU")


def _refuse_shapes_only(*args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow("the flash-attn checker needs the values in its tensors, and a shapes-only run has none")

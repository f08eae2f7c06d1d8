"""The flash-attn-4 checker. The package's host code runs as for an SM100 card, up to where it would compile."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..reporting import cannot_follow, reached
from .gates import call_tensors_cuda
from .host_code import CAPABILITY, PROCESSORS, Overlay, leave_uncomputed, reached_host_code

PACKAGE = "flash_attn"
INTERFACE = "flash_attn.cute.interface"
# Each checks its arguments, sets up its kernels, compiles them and launches them.
PASSES = {"_flash_attn_fwd": "cute_fwd", "_flash_attn_bwd": "cute_bwd", "_flash_attn_fwd_combine": "cute_combine"}

Pass = Callable[..., Any]


def watch() -> None:
    after_import(INTERFACE, lambda interface: _wrap_passes(interface, _reporting))


def check() -> None:
    after_import("cutlass.base_dsl", _choose_compiler_target)
    # The cache on disk is the one that the user's GPU runs read.
    after_import("flash_attn.cute.cache_utils", lambda module: setattr(module, "CUTE_DSL_CACHE_ENABLED", False))
    after_import(INTERFACE, _stop_before_compiling)


def _choose_compiler_target(module: ModuleType) -> None:
    os.environ.setdefault("CUTE_DSL_ARCH", "sm_{}{}a".format(*CAPABILITY))


def _stop_before_compiling(interface: Any) -> None:
    os.environ.setdefault("FLASH_ATTENTION_ARCH", "sm_{}{}".format(*CAPABILITY))
    os.environ.setdefault("FLASH_ATTENTION_NUM_SMS", str(PROCESSORS))
    if not hasattr(interface, "is_fake_mode"):
        _wrap_passes(interface, _refusing)
        return
    # The package's own way to set up kernels with no GPU: it skips the device checks and the launch.
    interface.is_fake_mode = lambda: True
    call_tensors_cuda(lambda caller: caller.f_globals is vars(interface))
    interface.cute = Overlay(interface.cute, compile=lambda *args, **kwargs: _never_launched)
    _wrap_passes(interface, _checking)


def _never_launched(*args: Any, **kwargs: Any) -> None:
    cannot_follow("the flash-attn-4 checker cannot launch a kernel")


def _wrap_passes(interface: ModuleType, wrap: Callable[[str, Pass], Pass]) -> None:
    for name, title in PASSES.items():
        if real := getattr(interface, name, None):
            setattr(interface, name, wraps(real)(wrap(title, real)))


def _reporting(title: str, real: Pass) -> Pass:
    def call(*args: Any, **kwargs: Any) -> Any:
        reached(PACKAGE, title)
        return real(*args, **kwargs)

    return call


def _refusing(title: str, real: Pass) -> Pass:
    return lambda *args, **kwargs: cannot_follow("this flash-attn-4 cannot set up its kernels without a GPU")


def _checking(title: str, real: Pass) -> Pass:
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(getattr(value, "is_meta", False) for value in (*args, *kwargs.values())):
            cannot_follow("the flash-attn-4 checker needs tensors in memory, and a shapes-only run has none")
        reached_host_code(PACKAGE, title, "flash-attn-4")
        outputs = real(*args, **kwargs)
        leave_uncomputed(PACKAGE, *(outputs or ()))
        return outputs

    return call

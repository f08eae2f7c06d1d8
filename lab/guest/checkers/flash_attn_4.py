"""The flash-attn-4 checker. The package's host code runs up to where it would compile."""

from __future__ import annotations

import math
import os
import sys
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..kernels.call import KernelCall
from ..kernels.flash_attn_4 import INTERFACE
from ..protocol import HostCodeOnly, OutputsNotComputed
from ..reporting import cannot_follow, send_once
from ..wrapping import Overlay
from .cards import card_in_use


def prepare() -> None:
    after_import("cutlass.base_dsl", _choose_compiler_target)
    # The cache on disk is the one that the user's GPU runs read.
    after_import("flash_attn.cute.cache_utils", lambda module: setattr(module, "CUTE_DSL_CACHE_ENABLED", False))
    after_import(INTERFACE, _stop_before_compiling)


def check(call: KernelCall) -> Any:
    if not hasattr(sys.modules[INTERFACE], "is_fake_mode"):
        cannot_follow("this flash-attn-4 cannot set up its kernels without a GPU")
    if any(getattr(value, "is_meta", False) for value in (*call.args, *call.kwargs.values())):
        cannot_follow("the flash-attn-4 checker needs tensors in memory, and a shapes-only run has none")
    send_once(HostCodeOnly(call.package, call.adapter))
    outputs = call.run()
    # NaN lets no comparison pass by luck, and the lab is told not to blame the package for one that fails.
    for output in outputs or ():
        if hasattr(output, "is_floating_point") and output.is_floating_point():
            output.detach().fill_(math.nan)
    send_once(OutputsNotComputed(call.package))
    return outputs


def _choose_compiler_target(module: ModuleType) -> None:
    major, minor = card_in_use().capability
    # From Hopper on, a target's name ends in "a" if it may use all that this very card has.
    os.environ.setdefault("CUTE_DSL_ARCH", f"sm_{major}{minor}{'a' if major >= 9 else ''}")


def _stop_before_compiling(interface: Any) -> None:
    os.environ.setdefault("FLASH_ATTENTION_NUM_SMS", str(card_in_use().processors))
    if hasattr(interface, "is_fake_mode"):
        # The package's own way to set up kernels with no GPU: it skips the device checks and the launch.
        interface.is_fake_mode = lambda: True
        interface.cute = Overlay(interface.cute, compile=lambda *args, **kwargs: _never_launched)


def _never_launched(*args: Any, **kwargs: Any) -> None:
    cannot_follow("the flash-attn-4 checker cannot launch a kernel")

"""Lets flash-attn, flash-attn-4 and FlashInfer reach their kernels with CPU tensors."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ...imports import after_import
from ...kernels import flash_attn_4
from ...reporting import cannot_follow
from ...wrapping import Overlay
from .cards import FOR_HOST_CODE
from .gates import call_tensors_cuda, open_transformers_gate


def install() -> None:
    after_import("flash_attn.flash_attn_interface", _open_operators)
    open_transformers_gate("is_flash_attn_2_available")
    after_import(flash_attn_4.INTERFACE, _describe_gpu_to_flash_attn_4)
    after_import("flashinfer.utils", _describe_gpu_to_flashinfer)
    for wrappers in ("flashinfer.prefill", "flashinfer.decode"):
        after_import(wrappers, _never_pin_memory)


def _open_operators(interface: ModuleType) -> None:
    """flash-attn registers its torch operators for CUDA tensors alone."""
    for operator in list(vars(interface).values()):
        if type(operator).__name__ == "CustomOpDef":
            operator.register_kernel("cpu")(operator._init_fn)
            if os.environ["LAB_DEVICE"] == "meta":
                operator.register_fake(_refuse_shapes_only)


def _refuse_shapes_only(*args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow("the flash-attn checker needs the values in its tensors, and a shapes-only run has none")


def _describe_gpu_to_flash_attn_4(interface: ModuleType) -> None:
    os.environ.setdefault("FLASH_ATTENTION_ARCH", "sm_{}{}".format(*FOR_HOST_CODE.capability))
    if hasattr(interface, "is_fake_mode"):
        call_tensors_cuda(lambda caller: caller.f_globals is vars(interface))


def _describe_gpu_to_flashinfer(utils: Any) -> None:
    utils.get_compute_capability = lambda device: FOR_HOST_CODE.capability
    utils.get_device_sm_count = lambda device: FOR_HOST_CODE.processors


def _never_pin_memory(wrappers: Any) -> None:
    def unpinned(make: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, pin_memory=False, **kwargs: make(*args, **kwargs)

    torch = wrappers.torch
    wrappers.torch = Overlay(torch, empty=unpinned(torch.empty), zeros=unpinned(torch.zeros))

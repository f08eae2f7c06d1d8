"""Triton's own CUDA driver, without the parts that it would compile with a C compiler.

It asks torch for the device, the stream and the capability, so it sees the same card as torch does.
"""

from __future__ import annotations

from typing import Any, NoReturn

from ..imports import after_import
from ..reporting import cannot_follow
from .card import Card, current_card


def install() -> None:
    after_import("triton.backends", _replace_compiled_parts)


def properties_of(card: Card) -> dict[str, int]:
    """A card as Triton's driver describes it."""
    return {
        "max_shared_mem": card.shared_bytes,
        "max_num_regs": card.registers,
        "multiprocessor_count": card.processors,
        "warpSize": card.warp_size,
        "sm_clock_rate": card.clock_mhz * 1000,
        "mem_clock_rate": card.memory_clock_mhz * 1000,
        "mem_bus_width": card.memory_bus_bits,
    }


def _replace_compiled_parts(backends: Any) -> None:
    if nvidia := getattr(backends, "backends", {}).get("nvidia"):
        # Older releases load the driver's module from its file, so it cannot be found by name.
        module = nvidia.driver.__init__.__globals__
        module.update(CudaUtils=_Utilities, CudaLauncher=_refuse_launcher)


class _Utilities:
    """Takes the place of Triton's C module."""

    def __init__(self) -> None:
        # Without torch, newer releases would ask this module for the device.
        import torch  # noqa: F401

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        return properties_of(current_card())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: cannot_follow(f"the virtual GPU cannot follow Triton's `{name}`")


def _refuse_launcher(*args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow("the virtual GPU cannot launch a Triton kernel that was compiled ahead")

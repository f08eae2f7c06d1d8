"""Triton's own CUDA driver, without the parts that it would compile with a C compiler.

It asks torch for the device, the stream and the capability, so it sees the same card as torch does.
"""

from __future__ import annotations

from typing import Any, NoReturn

from ...device.card import REGISTERS, WARP_SIZE, current_card
from ...internals.compilers import replace_compiled_parts_of_driver
from ...reporting import unsupported


def install() -> None:
    replace_compiled_parts_of_driver(_Utilities, _refuse_launcher)


class _Utilities:
    """Takes the place of Triton's C module."""

    def __init__(self) -> None:
        # Without torch, newer releases would ask this module for the device.
        import torch  # noqa: F401

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        card = current_card()
        return {
            "max_shared_mem": card.shared_kib * 1024,
            "max_num_regs": REGISTERS,
            "multiprocessor_count": card.processors,
            "warpSize": WARP_SIZE,
            "sm_clock_rate": card.clock_mhz * 1000,
            "mem_clock_rate": card.memory_clock_mhz * 1000,
            "mem_bus_width": card.memory_bus_bits,
        }

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: unsupported(f"the virtual GPU does not support Triton's `{name}`")


def _refuse_launcher(*args: Any, **kwargs: Any) -> NoReturn:
    unsupported("the virtual GPU cannot launch a Triton kernel that was compiled ahead")

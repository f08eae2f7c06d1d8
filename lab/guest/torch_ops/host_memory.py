"""Keeps a script that fills a large card from being killed by a smaller machine, which would look like its crash."""

from __future__ import annotations

import ctypes
import gc
import re
from collections.abc import Callable
from contextlib import suppress

import torch

from ..device import library
from ..internals.torch_names import memory_stats
from ..reporting import unsupported
from .schemas import Schema

# Asking the system takes time, so it is asked again only when this much may have been written.
_BYTES_BETWEEN_CHECKS = 128 << 20
_SPARE_BYTES = 512 << 20

_device_bytes = ctypes.c_uint64.in_dll(library.load(), "lab_all_used_bytes")
_unchecked_bytes = 0


def measure_allocations(device: torch.device) -> Callable[[], int]:
    """Returns a function that tells about how many bytes have been allocated on the device since this call."""
    reserved = _device_bytes.value
    if reserved < _BYTES_BETWEEN_CHECKS:
        # This is much faster than asking torch, and it misses only what fits in the little that torch has reserved.
        return lambda: max(0, _device_bytes.value - reserved)
    allocated = _allocated_ever(device)
    return lambda: _allocated_ever(device) - allocated


def check(schema: Schema, written: list[torch.Tensor], allocated_bytes: int) -> None:
    global _unchecked_bytes
    if _device_bytes.value < _BYTES_BETWEEN_CHECKS or schema.base == "zero_":
        return
    # A new result exists twice for a moment: as the CPU kernel's, and on the device.
    needed = sum(tensor.nbytes for tensor in written) or 2 * allocated_bytes
    _unchecked_bytes += needed
    if _unchecked_bytes < _BYTES_BETWEEN_CHECKS:
        return
    _unchecked_bytes = 0
    if needed + _SPARE_BYTES <= _available_bytes():
        return
    # torch keeps freed blocks until the card is full, which this machine's memory may never allow.
    gc.collect()
    torch.cuda.empty_cache()
    available = _available_bytes()
    if needed + _SPARE_BYTES > available:
        unsupported(
            f"the virtual GPU keeps its tensors in RAM, and {schema} needs {needed / 2**30:.1f} GiB "
            f"where this machine has {available / 2**30:.1f} GiB left"
        )


def _allocated_ever(device: torch.device) -> int:
    return int(memory_stats(device.index or 0)["allocated_bytes"]["all"]["allocated"])


def _available_bytes() -> int:
    available = 1024 * _number_in("/proc/meminfo", r"MemAvailable:\s*(\d+)")
    # A container may have a lower limit.
    with suppress(OSError, LookupError):
        limit = _number_in("/sys/fs/cgroup/memory.max", r"(\d+)")
        available = min(available, limit - _number_in("/sys/fs/cgroup/memory.stat", r"\banon (\d+)"))
    return available


def _number_in(path: str, pattern: str) -> int:
    with open(path) as file:
        return int(re.findall(pattern, file.read())[0])

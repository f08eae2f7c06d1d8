"""Keeps a script that fills a large card from being killed by a smaller machine, which would look like its crash."""

from __future__ import annotations

import ctypes
import gc
import re
from collections.abc import Callable
from contextlib import suppress

import torch

from ..device import library
from ..device.host import tensors_in
from ..internals.torch_names import memory_stats
from ..reporting import unsupported
from .schemas import Call, Schema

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


def bytes_to_check(schema: Schema, call: Call, allocated_bytes: int) -> int:
    """The RAM that a call needs. It is 0 until enough has been written to make it worth asking the system again."""
    global _unchecked_bytes
    if _device_bytes.value < _BYTES_BETWEEN_CHECKS or schema.base == "zero_":
        return 0
    written = schema.written(call)
    if written and (indexed := schema.indexed(call)) is not None:
        written = [tensor for tensor in tensors_in(call) if tensor is not indexed]
    # A new result exists twice for a moment: as the CPU kernel's, and on the device.
    needed = sum(tensor.nbytes for tensor in written) or 2 * allocated_bytes
    _unchecked_bytes += needed
    if _unchecked_bytes < _BYTES_BETWEEN_CHECKS:
        return 0
    _unchecked_bytes = 0
    return needed


def has_room_for(needed: int) -> bool:
    if needed + _SPARE_BYTES <= _available_bytes():
        return True
    # torch keeps freed blocks until the card is full, which this machine's memory may never allow.
    gc.collect()
    torch.cuda.empty_cache()
    return needed + _SPARE_BYTES <= _available_bytes()


def require_room(schema: Schema, call: Call, allocated_bytes: int) -> None:
    """For what must be computed even in a job without values, such as integers."""
    if (needed := bytes_to_check(schema, call, allocated_bytes)) and not has_room_for(needed):
        unsupported(
            f"the virtual GPU keeps its tensors in RAM, and {schema} needs {needed / 2**30:.1f} GiB "
            f"where this machine has {_available_bytes() / 2**30:.1f} GiB left"
        )


def resident_bytes() -> int:
    return 1024 * _number_in("/proc/self/status", r"RssAnon:\s*(\d+)")


def total_bytes() -> int:
    total = 1024 * _number_in("/proc/meminfo", r"MemTotal:\s*(\d+)")
    with suppress(OSError, LookupError):
        total = min(total, _number_in("/sys/fs/cgroup/memory.max", r"(\d+)"))
    return total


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

"""Loads the runtime of `native/`, and declares the structs of `native/runtime.h`."""

from __future__ import annotations

import ctypes
import enum
import mmap
import os
import threading
from contextlib import suppress
from ctypes import c_bool, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from functools import cache

from ...device.tensors import NO_RESERVE
from .calls import Sizes
from .lowering.build import native_parts
from .toolkit.tools import Tools

READ, WRITE = 0, 1
NEVER = 2**64 - 1
CELL_BYTES = 24
STACKS_BYTES = 2 << 30
# For the runtime, the C library and a signal. The odd part keeps the stacks from sharing lines of the cache.
SPARE_STACK_BYTES = (16 << 10) + 320
# The stacks of most kernels fit in this much, and switching among them is faster on huge pages.
_BUSY_STACK_BYTES = 20 << 20
_MOST_REGIONS, _MISSES_KEPT = 1 << 14, 251

Space = enum.IntEnum("Space", "NOWHERE GLOBAL SHARED LOCAL PARAMETERS", start=0)
Stop = enum.IntEnum(
    "Stop",
    "TIME_PASSED NEEDS_REGION NEEDS_SHADOW PRINTS RACES FINISHED OUT_OF_BOUNDS MISALIGNED WRAPPED READ_ONLY LEAVES_AN_ARRAY"
    " USES_MARKS UPDATES_MARKS FAILS_ASSERT TRAPS SKIPS_BARRIER NOT_IN_MASK DEADLOCKS WAITS OVERFLOWS_STACK UNSUPPORTED",
    start=0,
)


class Region(ctypes.Structure):
    _fields_ = [
        *((name, c_size_t) for name in ("start", "end")),
        ("windows", c_size_t * 6),
        ("shadow", c_size_t),
        ("lacks_values", c_bool),
        ("space", c_uint8),
        *((name, c_bool) for name in ("is_read_only", "takes_no_marks", "is_from_cuda_malloc", "tolerates_underruns")),
        ("is_followed_exactly", c_bool),
        *((name, c_size_t * 2) for name in ("touched_from", "touched_to")),
        ("bytes_until_too_many", c_uint64),
        ("cells", c_size_t),
    ]


class State(ctypes.Structure):
    """`struct launch`."""

    _fields_ = [
        *((name, Sizes) for name in ("grid", "block")),
        *((name, c_void_p) for name in ("run_thread", "run_block", "prepare", "stacks")),
        ("stack_bytes", c_uint64),
        ("cell_bits", c_uint32),
        *((name, c_bool) for name in ("starts_at_the_last_block", "has_read_missing_values", "has_sampled_races")),
        ("region_count", c_uint32),
        ("marked_region", c_size_t),
        *((name, c_uint32) for name in ("marked_site", "site_outside_an_array")),
    ]


class Request(ctypes.Structure):
    _fields_ = [
        *((name, c_uint32) for name in ("stop", "site", "use", "other_site", "other_thread", "other_use")),
        *((name, c_uint64) for name in ("address", "size", "detail", "other_block", "region")),
    ]


class Runtime:
    """It runs one launch at a time. A kernel does not hold the GIL, so that a time limit can still end it."""

    def __init__(self, path: str) -> None:
        self._library = library = ctypes.CDLL(path, os.RTLD_GLOBAL)
        self.state, self.request = State.in_dll(library, "lab_launch"), Request.in_dll(library, "lab_request")
        self.regions = (Region * _MOST_REGIONS).in_dll(library, "lab_regions")
        self.block, self.thread = Sizes.in_dll(library, "blockIdx"), Sizes.in_dll(library, "threadIdx")
        self._misses = (c_size_t * _MISSES_KEPT).in_dll(library, "lab_misses")
        self._stacks = mmap.mmap(-1, 2 * STACKS_BYTES, flags=mmap.MAP_PRIVATE | NO_RESERVE)
        with suppress(OSError):
            self._stacks.madvise(mmap.MADV_HUGEPAGE, 0, _BUSY_STACK_BYTES)
        self.stacks = address_of(self._stacks)
        self.lock = threading.Lock()

    def reset(self) -> None:
        """A kernel remembers regions from its last launch, so those must hold nothing any more."""
        for each in (self.state, self._misses, (Region * self.state.region_count).from_buffer(self.regions))[::-1]:
            ctypes.memset(ctypes.addressof(each), 0, ctypes.sizeof(each))
        self.state.stacks = self.stacks

    def start(self) -> Stop:
        self._library.lab_start()
        return Stop(self.request.stop)

    def resume(self) -> Stop:
        self._library.lab_resume()
        return Stop(self.request.stop)


@cache
def runtime_for(tools: Tools) -> Runtime:
    return Runtime(str(native_parts(tools) / "runtime.so"))


def address_of(buffer: bytearray | mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))

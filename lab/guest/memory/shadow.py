"""The check for uninitialised memory keeps a shadow byte for each byte of an allocation that is not wholly written."""

from __future__ import annotations

import linecache
import mmap
import os
import re
from typing import NamedTuple

WRITTEN, UNWRITTEN = b"\xff", b"\0"
# A larger shadow is mapped, so that its untouched pages take no RAM.
_LARGEST_ARRAY = 16 << 20


class Origin(NamedTuple):
    """The tensor whose uninitialised bytes these are, or were computed from, and the line that allocated it."""

    shape: tuple[int, ...]
    dtype: object
    file: str
    line: int
    function: str
    is_computed: bool = False
    """False for the tensor itself and for plain copies of it."""
    cause: str | None = None
    """Set for values that were written, but that a card leaves unspecified. The line is then a kernel's."""
    is_finite: bool = False
    """They cannot be NaN or infinite, as after `nan_to_num`, so a factor of zero masks them away."""
    is_routing: bool = False
    """They are the indices that `topk` or `sort` has chosen among uninitialised elements."""

    def describe(self) -> str:
        if self.cause:
            return f"{self.cause} at {os.path.basename(self.file)}:{self.line}, whose result is unspecified"
        assigned = re.match(r"\s*([\w.]+)\s*=[^=]", linecache.getline(self.file, self.line))
        name = f"`{assigned[1]}`, " if assigned else ""
        place = f"at {os.path.basename(self.file)}:{self.line}" if self.file else "by the program"
        return f"memory that was never written: {name}the {summary(self.dtype, self.shape)} allocated {place}"


def summary(dtype: object, shape: tuple[int, ...]) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}"


class Shadow:
    """Which bytes have been written. A new shadow has none, and takes no memory until one is."""

    __slots__ = ("_bytes", "_search_from", "origin", "size")

    def __init__(self, size: int, origin: Origin) -> None:
        self.size, self.origin = size, origin
        self._bytes: bytearray | mmap.mmap | None = None
        self._search_from = 0

    @property
    def is_untouched(self) -> bool:
        return self._bytes is None

    @property
    def bytes(self) -> bytearray | mmap.mmap:
        """Executors read and write these with the same strides as the memory itself."""
        if self._bytes is None:
            is_small = self.size <= _LARGEST_ARRAY
            self._bytes = bytearray(self.size) if is_small else mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE)
        return self._bytes

    def mark_written(self, start: int, end: int) -> None:
        for first in range(start, end, _LARGEST_ARRAY):
            last = min(end, first + _LARGEST_ARRAY)
            self.bytes[first:last] = WRITTEN * (last - first)

    def has_unwritten(self, start: int, end: int) -> bool:
        return start < end and (self._bytes is None or self._bytes.find(UNWRITTEN, start, end) >= 0)

    def is_all_written(self) -> bool:
        if self._bytes is None:
            return not self.size
        # A buffer that fills up slowly is not searched from its start each time.
        found = self._bytes.find(UNWRITTEN, self._search_from)
        found = found if found >= 0 else self._bytes.find(UNWRITTEN, 0, self._search_from)
        self._search_from = max(found, 0)
        return found < 0

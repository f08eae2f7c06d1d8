"""A number for each element of a storage, which is read and written at the same lanes as the storage itself."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np

from ...device.tensors import NO_RESERVE
from . import transfers
from .integers import Array, Integers
from .memory import Access, Region

_TAG_BYTES = 4
# Below this, numpy's allocator is faster than a new mapping.
_FEWEST_BYTES_MAPPED = 64 << 20


class Tags:
    """They start as 0. To `transfers` they look like a region of 32-bit integers that starts at address 0."""

    storage_start = 0

    def __init__(self, region: Region, element_size: int) -> None:
        self._start, self.element_size = region.storage_start, element_size
        self.storage_end = size = -((region.storage_start - region.storage_end) // element_size) * _TAG_BYTES
        is_small = size < _FEWEST_BYTES_MAPPED
        self.bytes: Any = np.zeros(size, np.uint8) if is_small else mmap.mmap(-1, size, mmap.MAP_PRIVATE | NO_RESERVE)
        self.all = np.frombuffer(self.bytes, np.int32)

    def read(self, access: Access) -> Array:
        """Lanes that are masked off get 0."""
        zero = np.zeros((1,) * (access.pointers.rank + 1), np.int32)
        return transfers.read(self, self._scaled(access), zero)  # type: ignore[arg-type]

    def write(self, access: Access, tags: Array) -> None:
        transfers.write(self, self._scaled(access), tags.astype(np.int32, copy=False))  # type: ignore[arg-type]

    def has(self, access: Access) -> Array:
        """The lanes that lie within the storage."""
        indices = self.indices(access)
        return (indices >= 0) & (indices < len(self.all))

    def indices(self, access: Access) -> Array:
        return (access.pointers.array() - self._start) // self.element_size

    def _scaled(self, access: Access) -> Access:
        pointers, size = access.pointers, self.element_size
        if any(step % size for _, step, _ in pointers.ramps):
            pointers = Integers.of(pointers.array())
        base, low, high = (
            (each - self._start) // size * _TAG_BYTES for each in (pointers.base, pointers.low, pointers.high)
        )
        ramps = tuple((axis, step // size * _TAG_BYTES, length) for axis, step, length in pointers.ramps)
        scaled = Integers(base, ramps, pointers.rank, low, high)
        return Access(access.verb, scaled, access.mask, _TAG_BYTES, access.operation)

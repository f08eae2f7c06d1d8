"""CUDA's managed memory, in which paged optimizers keep their states. torch takes it for the host's."""

from __future__ import annotations

import ctypes
import mmap

import torch
from torch import Tensor

from ...device.host import CPU
from ...device.tensors import enter
from ...internals.torch_names import storage_at
from ..references import Pointer
from .launching import launch

# Python names this flag only from 3.13 on.
_MAP_NORESERVE = 0x4000
# The library never frees this memory.
_mappings: dict[int, tuple[mmap.mmap, torch.UntypedStorage]] = {}


def allocate(size: int) -> int:
    """It takes RAM only once it is written, and no card's memory, from which the driver would evict it."""
    mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    _mappings[address] = mapping, storage_at(address, CPU, size)
    enter(_mappings[address][1])
    return address


def fill(a: int, b: int, value: float, n: int, *, dtype: torch.dtype) -> None:
    def reference(A: Tensor) -> None:
        if value == 0 and a in _mappings and A.nbytes == len(_mappings[a][0]):
            # Pages that go back to the system read as zeros.
            _mappings[a][0].madvise(mmap.MADV_DONTNEED)
        else:
            A.fill_(value)

    launch(n, reference, reads={}, writes={"A": Pointer(a, dtype, n)})

"""Finds the allocation behind any address that a kernel may be given, and follows those of `cudaMalloc`."""

from __future__ import annotations

import sys

from ...device import library, pools
from ...device.tensors import THE_PROGRAM, allocation_at, listed_at
from ...internals.torch_names import current_device
from ...memory.allocation import Allocation
from ...memory.shadow import Origin
from ...memory.table import TABLE
from ...reporting import unsupported
from ...reporting.frames import nearest_place

FROM_CUDA_MALLOC = "bytes from cudaMalloc"
_FREES_KEPT = 1024
_freed: list[Allocation] = []


def follow(start: int, size: int) -> None:
    """`size` is 0 for memory that is being freed."""
    if size:
        TABLE.add(allocation := Allocation(start, size, current_device(), THE_PROGRAM))
        file, line = nearest_place()
        # No line of Python lies behind a call that a program in C++ makes.
        place = ("", 0) if file.endswith("/_lab_program.py") else (file, line)
        allocation.mark_uninitialised(Origin((size,), FROM_CUDA_MALLOC, *place, sys._getframe().f_code.co_name))
    elif allocation_to_free := TABLE.find(start):
        TABLE.free(allocation_to_free)
        _freed[:] = [*_freed[-_FREES_KEPT:], Allocation(start, allocation_to_free.end - start, allocation_to_free.card)]


def allocation_around(address: int) -> Allocation | None:
    """None if a card cannot reach the address. One without bytes stands for memory that has been freed."""
    block = library.block_around(address)
    if block is None:
        variable = TABLE.find(address)
        if variable and variable.owner == THE_PROGRAM:
            return variable
        return next((Allocation(address, 0, each.card) for each in _freed if each.start <= address < each.end), None)
    if block[2] < 0:
        return listed_at(address) or Allocation(*block[:2], None)
    return allocation_at(address)


def require_known_owner(address: int) -> None:
    """Before an access is reported that lies in no allocation."""
    if pools.is_in_a_pool(address) and not allocation_around(address):
        unsupported("a CUDA kernel finds an address of a graph's pool in memory, and the lab cannot tell whose it is")

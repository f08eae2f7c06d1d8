"""Reads and sets the marks of uninitialised memory for the elements of a tensor, on a card or on the host.

The lab does not see every write to the host's memory, such as numpy's. So a marked element there also holds a poison
value, and it counts as written once it holds any other. That value also survives a file, a list and numpy.
"""

from __future__ import annotations

import ctypes
import re

import torch

from ..internals.torch_names import on_host
from ..memory.allocation import Allocation
from ..memory.shadow import Origin
from ..reporting import unchecked
from .host import CPU, host_alias, tensor_without_memory
from .tensors import allocation_of, extent_of, is_dense, known_allocation_of

POISON_BYTE = b"\xfe"
# Packed weights hold every shorter pattern by chance.
_RUN_OF_POISON = re.compile(POISON_BYTE * 8)
_MOST_BYTES_SEARCHED = 256 << 20
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FEWEST_BYTES_WITHOUT_MARKS = 2 << 30
WRITTEN = -1
"""An element of a shadow, read as an integer, if all its bytes have been written."""


def origin_of_marks(tensor: torch.Tensor) -> Origin | None:
    """None unless one of the tensor's own elements is marked."""
    allocation, start = known_allocation_of(tensor), tensor.data_ptr()
    if (
        allocation is None
        or allocation.shadow is None
        or not allocation.has_unwritten(start, start + extent_of(tensor))
    ):
        return None
    is_certain = allocation.card is not None and (allocation.shadow.is_untouched or is_dense(tensor))
    return allocation.shadow.origin if is_certain or marks_of(tensor).any() else None


def is_wholly_marked(tensor: torch.Tensor) -> bool:
    with on_host():
        return origin_of_marks(tensor) is not None and bool(marks_of(tensor).all())


def marks_of(tensor: torch.Tensor) -> torch.Tensor:
    """Which elements are marked, as booleans on the host."""
    allocation = known_allocation_of(tensor)
    if allocation is None or allocation.shadow is None:
        return torch.zeros((), dtype=torch.bool, device=CPU).expand(tensor.shape)
    if allocation.shadow.is_untouched:
        return torch.ones((), dtype=torch.bool, device=CPU).expand(tensor.shape)
    marks = shadow_of(tensor, allocation) != WRITTEN
    if allocation.card is None:
        marks &= as_integers(tensor) == _poison_of(tensor)
    return marks.any(-1) if marks.dim() > tensor.dim() else marks


def set_marks(tensor: torch.Tensor, marks: torch.Tensor, origin: Origin) -> None:
    """A launch has written the tensor, and these elements of it come from uninitialised memory."""
    if not marks.any() or not takes_marks(allocation := allocation_of(tensor)):
        mark_written(tensor)
        return
    allocation.shadow_for(origin)
    shadow = shadow_of(tensor, allocation)
    shadow.fill_(WRITTEN).masked_fill_(marks if shadow.dim() == tensor.dim() else marks[..., None], 0)
    poison_if_on_the_host(tensor, allocation)


def takes_marks(allocation: Allocation) -> bool:
    """Ask this before storing uninitialised bytes. A server stores those of its padding in a cache of many GiB."""
    is_vast = allocation.shadow is None and allocation.end - allocation.start >= _FEWEST_BYTES_WITHOUT_MARKS
    if is_vast or allocation.sparse_limit is not None:
        unchecked("Uninitialised values were not followed into a very large tensor, such as a cache.")
        return False
    return True


def forget_routing(allocation: Allocation | None) -> None:
    """For a launch that computes with these bytes. Only the host's reading of such a choice is a finding."""
    if allocation and allocation.shadow and allocation.shadow.origin.is_routing:
        unchecked("Indices that topk or sort chose among uninitialised values were taken for the routing of padding.")
        allocation.shadow = None


def mark_written(tensor: torch.Tensor) -> None:
    allocation = known_allocation_of(tensor)
    if allocation is None or allocation.shadow is None or not tensor.numel():
        return
    if is_dense(tensor):
        allocation.mark_written(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)
    else:
        shadow_of(tensor, allocation).fill_(WRITTEN)
        allocation.drop_shadow_if_written()


def shadow_of(tensor: torch.Tensor, allocation: Allocation) -> torch.Tensor:
    """The shadow's bytes for the tensor's elements, as integers of their size. The allocation must have a shadow."""
    assert allocation.shadow is not None
    first = tensor.data_ptr() - allocation.start
    if not tensor.numel():
        return as_integers(torch.empty_like(tensor, device=CPU))
    bytes_ = torch.frombuffer(allocation.shadow.bytes, dtype=torch.uint8, count=extent_of(tensor), offset=first)
    return as_integers(bytes_.view(tensor.dtype).as_strided(tensor.shape, tensor.stride()))


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """No integer is as wide as a complex128, so that gets one more dimension."""
    plain = tensor_without_memory(tensor.dtype)
    plain.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    plain = torch.view_as_real(plain) if plain.element_size() not in INTEGERS else plain
    return plain.view(INTEGERS[plain.element_size()])


def poison_if_on_the_host(tensor: torch.Tensor, allocation: Allocation) -> None:
    if allocation.card is None and allocation.shadow:
        as_integers(tensor).masked_fill_(shadow_of(tensor, allocation) != WRITTEN, _poison_of(tensor))


def mark_poison(tensor: torch.Tensor, origin: Origin) -> None:
    """Marks a tensor that was made from the bytes of a marked one. Each storage is searched once."""
    storage = tensor.untyped_storage()
    # An image may well have a run of such bytes.
    if tensor.element_size() == 1 or hasattr(storage, "lab_was_searched"):
        return
    storage.lab_was_searched, size, known = True, storage.nbytes(), known_allocation_of(tensor)
    if not 0 < size <= _MOST_BYTES_SEARCHED or (known and not known.is_plain):
        return
    if _RUN_OF_POISON.search((ctypes.c_char * size).from_address(storage.data_ptr())):
        # An alias finds the allocation of a tensor on a card only if the table has it.
        allocation_of(tensor)
        whole = host_alias(tensor).as_strided((size // tensor.element_size(),), (1,), 0)
        is_poison = as_integers(whole) == _poison_of(whole)
        set_marks(whole, is_poison.all(-1) if is_poison.dim() > 1 else is_poison, origin)


def _poison_of(tensor: torch.Tensor) -> int:
    return int.from_bytes(POISON_BYTE * min(tensor.element_size(), 8), "little", signed=True)

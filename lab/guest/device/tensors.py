"""Finds the allocation behind a tensor or an address. A storage enters the table when it is first asked for."""

from __future__ import annotations

from typing import Any

import torch

from ..internals.torch_names import identity_of, storage_with
from ..memory.allocation import Allocation, Operand
from ..memory.table import TABLE
from ..protocol import ValuesMissing
from ..reporting import send_once
from ..settings import SETTINGS
from .host import WHOLE_ADDRESS_SPACE, in_memory_order


class _Ownership:
    """Lives on a storage's Python object, which torch keeps for as long as the storage, and frees its allocation."""

    __slots__ = ("allocation",)

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation

    def __del__(self, free: Any = TABLE.free) -> None:
        free(self.allocation)


def known_allocation_of(tensor: torch.Tensor) -> Allocation | None:
    """None if the table has no entry for the tensor's memory, which is then written and has values."""
    allocation = TABLE.find(tensor.data_ptr())
    return allocation if allocation is None or allocation.is_plain or _is_current(allocation) else None


def allocation_of(tensor: torch.Tensor) -> Allocation:
    """Several storages can share one, as after DLPack, and so does an alias on the host."""
    storage = tensor.untyped_storage()
    if storage is WHOLE_ADDRESS_SPACE:
        aliased = TABLE.find(tensor.data_ptr())
        assert aliased is not None, "an alias's own tensor must be an operand of the launch"
        return aliased
    found = listed_at(storage.data_ptr())
    return found if found and storage.data_ptr() + storage.nbytes() <= found.end else enter(storage)


def listed_at(address: int) -> Allocation | None:
    found = TABLE.find(address)
    return found if found and _is_current(found) else None


def enter(storage: torch.UntypedStorage) -> Allocation:
    """Give a storage a new allocation, which is written and has values."""
    card = storage.device.index if storage.device.type == "cuda" else None
    allocation = Allocation(storage.data_ptr(), storage.nbytes(), card, identity_of(storage))
    # The table may know a part of this memory from another storage.
    if any(not each.has_values and _is_current(each) for each in TABLE.add(allocation)):
        allocation.forget_values()
    storage.lab_ownership = _Ownership(allocation)
    return allocation


def allocation_at(address: int) -> Allocation | None:
    """For a raw pointer. Memory that the table does not know is looked up in torch's allocator, which is slow.

    The result is then not listed. It has no bytes if the tensor at that address has been freed.
    """
    if found := listed_at(address):
        return found
    for segment in torch.cuda.memory_snapshot():
        start = segment["address"]
        for block in segment["blocks"] if start <= address < start + segment["total_size"] else ():
            is_live = block["state"] == "active_allocated"
            if is_live and start <= address < start + block["requested_size"]:
                return Allocation(start, block["requested_size"], segment["device"])
            # A graph's own pool keeps freed blocks for its replays.
            if not is_live and start <= address < start + block["size"] and not any(segment["segment_pool_id"]):
                return Allocation(address, 0, segment["device"])
            start += block["size"]
    return None


def operand_of(name: str, tensor: torch.Tensor) -> Operand:
    storage = tensor.untyped_storage()
    start = storage.data_ptr() + tensor.storage_offset() * tensor.element_size()
    return Operand(name, start, start + extent_of(tensor), allocation_of(tensor))


def extent_of(tensor: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    return int((last + 1) * tensor.element_size())


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill its extent, in whatever order."""
    return bool(tensor.is_contiguous() or in_memory_order(tensor).is_contiguous())


def is_huge(dtype: torch.dtype, elements: int) -> bool:
    return elements >= SETTINGS.huge_elements and dtype.is_floating_point


def forget_values(allocation: Allocation) -> None:
    """For the output of a launch that has computed nothing."""
    send_once(ValuesMissing())
    allocation.forget_values()


def _is_current(allocation: Allocation) -> bool:
    """A storage can give up its memory and live on, as after `resize_`. Its old entry then leaves the table."""
    if TABLE.is_preferred(allocation):
        return True
    storage = storage_with(allocation.owner) if allocation.owner else None
    if storage is not None and storage.data_ptr() == allocation.start == allocation.end - storage.nbytes():
        return True
    TABLE.free(allocation)
    return False

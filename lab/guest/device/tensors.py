"""Finds the allocation behind a tensor or an address. A storage enters the table when it is first asked for."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import torch

from ..internals.torch_names import (
    current_device,
    has_memory,
    identity_of,
    local_part_of,
    storage_with,
    without_torch_functions,
)
from ..internals.torch_patches import allocate_directly
from ..memory.allocation import Allocation, Operand
from ..memory.history import Access, Use
from ..memory.overlap import Steps
from ..memory.table import TABLE
from ..protocol import ValuesMissing
from ..protocol.settings import Settings
from ..reporting import send_once
from ..reporting.own_errors import forwards_a_call
from ..settings import SETTINGS
from . import library
from .host import WHOLE_ADDRESS_SPACE, in_memory_order

NO_RESERVE, _FIXED = 0x4000, 0x10
A_GRAPH = -1
"""The owner of an allocation that has been freed since its capture, and that a replay has listed again."""
A_BLOCK = -2
"""The owner of a block of torch's allocator that is known only from a raw pointer, until its storage is seen."""
THE_PROGRAM = -3
"""The owner of a kernel's variable, and of what a program has from `cudaMalloc`. It stays until it is freed."""
# Once a job has dropped its values, a tensor with this many floats has none.
_LARGE_ELEMENTS = 1 << 22
_FEWEST_BYTES_RELEASED = 4 << 20
_libc = ctypes.CDLL(None)
_hide_from_the_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))
_blocks = library.block_counts()

shrunk_storages: set[int] = set()
"""The identities of those that were made smaller but not empty, and whose tensors may thus reach past their ends."""
watchers_of_the_host: list[Callable[[], None]] = []
"""Each is called before a CPU tensor loses its values."""


class _Ownership:
    """Lives on a storage's Python object, which torch keeps for as long as the storage, and frees its allocation."""

    __slots__ = ("allocation",)

    def __init__(self, allocation: Allocation, storage: torch.UntypedStorage) -> None:
        self.allocation, storage.lab_ownership = allocation, self
        # With an older torch, the collector of cycles clears the attributes of a storage that a tensor still uses.
        _hide_from_the_collector(storage)

    def __del__(self, free: Any = TABLE.free) -> None:
        free(self.allocation)


def known_allocation_of(tensor: torch.Tensor) -> Allocation | None:
    """None if the table has no entry for the tensor's memory, which is then written and has values."""
    allocation = TABLE.find(tensor.data_ptr())
    if allocation is None or allocation.is_plain:
        return allocation
    user = tensor.untyped_storage() if allocation.owner == A_GRAPH else None
    return allocation if _is_current(allocation, user) else None


def allocation_of(tensor: torch.Tensor) -> Allocation:
    """Several storages can share one, as after DLPack, and so does an alias on the host."""
    storage = tensor.untyped_storage()
    if storage is WHOLE_ADDRESS_SPACE:
        aliased = TABLE.find(tensor.data_ptr())
        assert aliased is not None, "an alias's own tensor must be an operand of the launch"
        return aliased
    found = listed_at(storage.data_ptr(), storage)
    if (
        found
        and found.owner == A_BLOCK
        and (found.start, found.end - found.start) == (storage.data_ptr(), storage.nbytes())
    ):
        found.owner = identity_of(storage)
        _Ownership(found, storage)
    return found if found and storage.data_ptr() + storage.nbytes() <= found.end else enter(storage)


def listed_at(address: int, user: torch.UntypedStorage | None = None) -> Allocation | None:
    found = TABLE.find(address)
    return found if found and _is_current(found, user) else None


def enter(storage: torch.UntypedStorage) -> Allocation:
    """Give a storage a new allocation, which is written and has values."""
    card = storage.device.index if storage.device.type == "cuda" else None
    allocation = Allocation(storage.data_ptr(), storage.nbytes(), card, identity_of(storage))
    # The table may know a part of this memory from another storage.
    if any(not each.has_values and _is_current(each, storage) for each in TABLE.add(allocation)):
        allocation.forget_values()
    _Ownership(allocation, storage)
    return allocation


def allocation_at(address: int) -> Allocation | None:
    """For a raw pointer. Memory that the table does not know is looked up in torch's allocator, which is slow.

    It has no bytes if the tensor at that address has been freed.
    """
    if found := listed_at(address):
        return found
    blocks = list(_blocks_within(address, address + 1))
    if not blocks and (run := library.mapped_run(address)):
        return Allocation(*run)
    if not blocks and (other := library.block_around(address)) and other[2] >= 0:
        return Allocation(*other)
    for segment, start, block in blocks:
        is_live = block["state"] == "active_allocated"
        if is_live and address < start + block["requested_size"]:
            allocation = Allocation(start, block["requested_size"], segment["device"], A_BLOCK)
            allocation.blocks_freed = _blocks.freed
            TABLE.add(allocation)
            return allocation
        # A graph's own pool keeps freed blocks for its replays.
        if not is_live and not any(segment["segment_pool_id"]):
            return Allocation(address, 0, segment["device"])
    return None


def may_be_freed(allocation: Allocation) -> bool:
    """No finalizer tells the table when a block without a known storage is freed."""
    return not allocation.is_listed or allocation.owner == A_BLOCK


def is_allocated(start: int, end: int) -> bool:
    """Whether a live tensor has any of these bytes. It asks torch's allocator, which is slow."""
    return any(
        block["state"] == "active_allocated" and start < first + block["requested_size"]
        for _, first, block in _blocks_within(start, end)
    )


def _blocks_within(start: int, end: int) -> Iterator[tuple[Any, int, Any]]:
    """Each block of torch's allocator that has any of these bytes, after its segment and its first address."""
    for segment in _segments(_blocks.allocated, _blocks.freed, library.count_unmappings()):
        first = segment["address"]
        for block in segment["blocks"] if first < end and start < first + segment["total_size"] else ():
            if first < end and start < first + block["size"]:
                yield segment, first, block
            first += block["size"]


@lru_cache(maxsize=1)
def _segments(*counts: int) -> list[Any]:
    """They stay the same for as long as the allocator's counts do."""
    return list(torch.cuda.memory_snapshot()) if torch.cuda.get_allocator_backend() == "native" else []


@forwards_a_call
def allocate(shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For a result that the caller is about to write, which therefore needs no marks."""
    if device.type != "cuda":
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    if device.index in (None, current_device()):
        return allocate_directly(tuple(shape), tuple(strides), dtype)
    with torch.cuda.device(device):
        return allocate_directly(tuple(shape), tuple(strides), dtype)


def operand_of(name: str, tensor: torch.Tensor) -> Operand:
    storage = tensor.untyped_storage()
    start = storage.data_ptr() + tensor.storage_offset() * tensor.element_size()
    return Operand(name, start, start + extent_of(tensor), allocation_of(tensor), steps_of(tensor))


def access_to(use: Use, tensor: torch.Tensor, is_partial: bool = False) -> Access | None:
    """None if it has no bytes. Every operator comes through here, so it does not look for the allocation."""
    if tensor.layout is not torch.strided or tensor.is_nested or not (size := tensor.nbytes):
        return None
    start, shown = tensor.data_ptr(), (tensor.dtype, tensor.shape)
    if tensor.is_contiguous():
        # This is several times faster than the class's own constructor.
        return tuple.__new__(Access, (use, start, start + size, None, shown, is_partial, None))
    extent, steps = _layout(tensor.shape, tensor.stride(), tensor.element_size())
    return Access(use, start, start + extent, steps, shown, is_partial)


def steps_of(tensor: torch.Tensor) -> Steps | None:
    return None if tensor.is_contiguous() else _layout(tensor.shape, tensor.stride(), tensor.element_size())[1]


@lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[int, Steps | None]:
    """The extent in bytes, and the steps if there are gaps."""
    extent = size * (1 + sum((length - 1) * stride for length, stride in zip(shape, strides)))
    steps = sorted((stride * size, length) for stride, length in zip(strides, shape) if stride and length > 1)
    while steps and steps[0][0] <= size:
        stride, length = steps.pop(0)
        size += stride * (length - 1)
    return extent, ((1, size), *steps) if steps else None


def extent_of(tensor: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    return _layout(tensor.shape, tensor.stride(), tensor.element_size())[0]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill its extent, in whatever order."""
    return bool(tensor.is_contiguous() or in_memory_order(tensor).is_contiguous())


def is_whole(tensor: torch.Tensor) -> bool:
    """Whether its elements fill its storage."""
    return is_dense(tensor) and tensor.nbytes == allocation_of(tensor).end - allocation_of(tensor).start


def is_huge(dtype: torch.dtype, elements: int) -> bool:
    if not SETTINGS.has_dropped_values:
        return elements >= SETTINGS.huge_elements and dtype.is_floating_point
    # An attention mask grows with the square of a sequence's length.
    if dtype is torch.bool:
        return elements >= Settings.huge_elements
    return elements >= min(SETTINGS.huge_elements, _LARGE_ELEMENTS) and dtype.is_floating_point


def has_values(tensor: torch.Tensor) -> bool:
    with without_torch_functions():
        tensor = local_part_of(tensor)
        allocation = known_allocation_of(tensor) if has_memory(tensor) and tensor.numel() else None
    return allocation is None or allocation.has_values


def forget_values(allocation: Allocation, stand_in: float | None = None) -> None:
    """For the output of a launch that has computed nothing."""
    send_once(ValuesMissing())
    if allocation.card is None:
        for watch in watchers_of_the_host:
            watch()
    if allocation.has_values and allocation.end - allocation.start >= _FEWEST_BYTES_RELEASED:
        _release(allocation)
    allocation.forget_values(stand_in)


def restore_values(tensor: torch.Tensor) -> None:
    """For a tensor that is about to be written in full."""
    if tensor.numel() and is_whole(tensor):
        allocation = allocation_of(tensor)
        allocation.has_values, allocation.shadow, allocation.sparse_limit = True, None, None
        allocation.why_undecided = None


def note_zeroed(tensor: torch.Tensor) -> None:
    """A very large tensor is sparse from now on. One of integers never loses its values, as they may be indices."""
    is_large = tensor.nbytes >= Settings.huge_elements or is_huge(tensor.dtype, tensor.numel())
    if is_large and tensor.is_cuda and is_whole(tensor):
        most = SETTINGS.huge_elements * tensor.element_size() if tensor.is_floating_point() else math.inf
        allocation_of(tensor).sparse_limit = most


def _release(allocation: Allocation) -> None:
    """Give its pages back to the system, and no longer count them against what a fork may reserve."""
    if allocation.card is None:
        storage = storage_with(allocation.owner) if allocation.owner else None
        # Only torch's own allocator makes a resizable storage, so this maps no file and is not numpy's.
        if storage is None or not storage.resizable() or storage.is_shared():
            return
    first, last = -(-allocation.start // mmap.PAGESIZE) * mmap.PAGESIZE, allocation.end // mmap.PAGESIZE * mmap.PAGESIZE
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE | _FIXED
    _libc.mmap(ctypes.c_void_p(first), ctypes.c_size_t(last - first), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)


def _is_current(allocation: Allocation, user: torch.UntypedStorage | None) -> bool:
    """A storage can give up its memory and live on, as after `resize_`. Its old entry then leaves the table.

    So does a graph's, once a new tensor has its memory. `user` is the storage that asks, if there is one.
    """
    if TABLE.is_preferred(allocation) or allocation.owner == THE_PROGRAM:
        return True
    if allocation.owner == A_BLOCK:
        is_current = _has_kept_its_block(allocation)
    elif allocation.owner != A_GRAPH:
        storage = storage_with(allocation.owner) if allocation.owner else None
        is_current = storage is not None and storage.data_ptr() == allocation.start == allocation.end - storage.nbytes()
    elif user is not None:
        # Only a storage that owns its memory is resizable.
        is_current = not user.resizable()
    else:
        is_current = library.is_mapped(allocation.start) and not is_allocated(allocation.start, allocation.end)
    if not is_current:
        TABLE.free(allocation)
    return is_current


def _has_kept_its_block(allocation: Allocation) -> bool:
    history = library.history_of(allocation.start, allocation.blocks_freed)
    allocation.blocks_freed = _blocks.freed
    if history is not library.BlockHistory.FORGOTTEN:
        return history is library.BlockHistory.NOT_FREED
    return any(
        (first, block["requested_size"], block["state"])
        == (allocation.start, allocation.end - first, "active_allocated")
        for _, first, block in _blocks_within(allocation.start, allocation.start + 1)
    )

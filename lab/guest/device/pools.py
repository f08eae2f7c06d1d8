"""The memory that is set aside for graphs, where a tensor of a capture lives on after it has been freed.

A server keeps only the address of such a tensor, and writes it between two graphs. So after a replay the table lists
the capture's allocations again, and a storage that borrows one of those addresses shares its marks and its values.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch

from ..internals.torch_names import storage_with
from ..internals.torch_patches import after_inductor_rebuilds_a_storage
from ..memory.allocation import Allocation, Operand
from ..memory.shadow import Origin
from ..memory.table import TABLE
from ..reporting import unchecked
from .tensors import A_GRAPH, enter


class _Replay(threading.local):
    def __init__(self) -> None:
        self.used: dict[Allocation, None] = {}
        """In the order of their last use."""


_replay = _Replay()
_used_by: dict[int, Iterable[Allocation]] = {}
_last_replayed_at: dict[int, Allocation] = {}
_captured_owners: set[int] = set()


def install() -> None:
    after_inductor_rebuilds_a_storage(_keep_without_values)


def follow(graph: object, capture: int) -> None:
    """For a graph whose capture is ending."""
    _segments_of_pools.cache_clear()
    weakref.finalize(graph, _let_go, capture)


def is_in_a_pool(address: int) -> bool:
    """Whether it lies in memory that is set aside for graphs."""
    return any(start <= address < end for start, end in _segments_of_pools())


@cache
def _segments_of_pools() -> list[tuple[int, int]]:
    segments = (each for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"]))
    return [(each["address"], each["address"] + each["total_size"]) for each in segments]


def note_captured(operands: Sequence[Operand]) -> None:
    _captured_owners.update(operand.allocation.owner for operand in operands)


@contextmanager
def replaying(capture: int) -> Iterator[None]:
    _used_by[capture] = _replay.used = {}
    try:
        yield
    finally:
        for allocation in _replay.used:
            _last_replayed_at[allocation.start] = allocation
            if _is_freed(allocation):
                _list_again(allocation)


def allocate_again(allocation: Allocation, origin: Origin) -> None:
    """In a replay, for a tensor that was allocated during the capture."""
    allocation.mark_uninitialised(origin)
    _note_use(allocation)


def note_replayed(reads: Sequence[Operand], writes: Sequence[Operand]) -> None:
    """Call this before the launch runs. What was written to an allocation while it was not listed is unknown."""
    for operand in (*reads, *writes):
        allocation = operand.allocation
        if allocation.shadow and allocation not in _replay.used and _is_freed(allocation):
            allocation.shadow = None
            if operand in reads or operand.size < allocation.end - allocation.start:
                unchecked(
                    "Uninitialised values were not followed from one graph to the next in a tensor that was freed "
                    "after the capture, and whose memory another tensor has."
                )
        _note_use(allocation)


def _note_use(allocation: Allocation) -> None:
    _replay.used.pop(allocation, None)
    _replay.used[allocation] = None


def _is_freed(allocation: Allocation) -> bool:
    return bool(allocation.owner) and not allocation.is_listed and is_in_a_pool(allocation.start)


def _list_again(allocation: Allocation) -> None:
    allocation.owner = A_GRAPH
    for replaced in TABLE.add(allocation):
        if _keeps_its_place(replaced):
            TABLE.add(replaced)


def _keeps_its_place(allocation: Allocation) -> bool:
    """A living tensor does, unless it only borrows the memory and no graph uses it."""
    storage = None if allocation.owner <= 0 else storage_with(allocation.owner)
    return storage is not None and (storage.resizable() or allocation.owner in _captured_owners)


def _let_go(capture: int) -> None:
    for allocation in _used_by.pop(capture, ()):
        if allocation.owner == A_GRAPH:
            TABLE.free(allocation)


def _keep_without_values(storage: torch.UntypedStorage) -> None:
    replayed = _last_replayed_at.get(storage.data_ptr())
    if replayed and not replayed.is_listed and not replayed.has_values:
        enter(storage).forget_values(replayed.stand_in)

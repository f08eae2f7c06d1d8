"""The table from an address to its allocation."""

from __future__ import annotations

import os
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .allocation import Allocation


class Table:
    """Allocations never overlap, so a new one takes the place of any that it meets."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._allocations: list[Allocation] = []
        self._freed: list[Allocation] = []
        self._preferred: Sequence[Allocation] = ()
        self._make_lock()
        os.register_at_fork(after_in_child=self._make_lock)

    def add(self, allocation: Allocation) -> list[Allocation]:
        """Returns those that it has replaced. An allocation without bytes has no address, and is not listed."""
        if allocation.start == allocation.end:
            return []
        with self._lock:
            self._drop_freed()
            first, last = bisect_right(self._starts, allocation.start), bisect_left(self._starts, allocation.end)
            if first and self._allocations[first - 1].end > allocation.start:
                first -= 1
            replaced = self._allocations[first:last]
            self._starts[first:last], self._allocations[first:last] = [allocation.start], [allocation]
        for each in replaced:
            each.is_listed = False
        allocation.is_listed = True
        return replaced

    def free(self, allocation: Allocation) -> None:
        """A finalizer may call this in the middle of another method, so the entry is only dropped later."""
        if allocation.is_listed:
            allocation.is_listed = False
            self._freed.append(allocation)

    def find(self, address: int) -> Allocation | None:
        for allocation in self._preferred:
            if allocation.start <= address < allocation.end:
                return allocation
        with self._lock:
            index = bisect_right(self._starts, address)
            found = self._allocations[index - 1] if index else None
        return found if found and address < found.end and found.is_listed else None

    @contextmanager
    def preferring(self, allocations: Sequence[Allocation]) -> Iterator[None]:
        """A graph's replay uses the allocations of its capture, though most of those have been freed since."""
        before, self._preferred = self._preferred, allocations
        try:
            yield
        finally:
            self._preferred = before

    def is_preferred(self, allocation: Allocation) -> bool:
        return allocation in self._preferred

    def _drop_freed(self) -> None:
        while self._freed:
            allocation = self._freed.pop()
            index = bisect_left(self._starts, allocation.start)
            if self._allocations[index : index + 1] == [allocation] and not allocation.is_listed:
                del self._starts[index], self._allocations[index]

    def _make_lock(self) -> None:
        self._lock = threading.RLock()


TABLE = Table()

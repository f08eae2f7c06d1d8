"""The latest launches of all streams, and the search for accesses among them that nothing orders.

It goes by addresses and not by allocations, since a launch can still be at work on memory that has been freed.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

from .allocation import Allocation
from .overlap import Steps, share_a_byte

# The host waits once a card's queue is full, so far older work has finished.
LAUNCHES_KEPT = 8192

Use = Literal["reads", "writes", "updates atomically", "uses"]
HOST = -1
"""It stands in the place of a stream."""


class Access(NamedTuple):
    """What a launch does to one tensor."""

    use: Use
    start: int
    end: int
    steps: Steps | None = None
    """None if the tensor fills all the bytes from `start` to `end`."""
    shown: Any = None
    """Its dtype and shape, or its name."""
    is_partial: bool = False
    """The launch touches only some of these bytes, which indices or a kernel's own arithmetic choose."""
    pinned: Allocation | None = None
    """Its allocation, if it lies in the host's memory."""

    def covers(self, other: Access) -> bool:
        if self.steps is None:
            return not self.is_partial and self.start <= other.start and other.end <= self.end
        return not self.is_partial and (self.start, self.steps) == (other.start, other.steps)

    def meets(self, other: Access) -> bool:
        if self.start >= other.end or other.start >= self.end:
            return False
        return share_a_byte(self.start, self._steps(), other.start, other._steps())

    def _steps(self) -> Steps:
        return self.steps or ((1, self.end - self.start),)


class Work(NamedTuple):
    """One launch."""

    stream: int
    time: int
    name: object
    accesses: Sequence[Access]
    place: Any = None
    blocks_freed: int = 0
    """How many blocks the allocator had taken back by then."""


class Conflict(NamedTuple):
    """Two accesses that nothing orders, and that may not happen in any order."""

    earlier_work: Work
    earlier: Access
    later: Access

    @property
    def is_certain(self) -> bool:
        """Otherwise they may have kept to different parts of the memory that they share."""
        is_whole = not (self.earlier.is_partial or self.later.is_partial)
        return is_whole or self.earlier.covers(self.later) or self.later.covers(self.earlier)


Span = dict[Hashable, tuple[Work, Access]]


class History:
    """While all work is in order, a launch is only appended. The index by address is built when a search needs it."""

    def __init__(self) -> None:
        self._log: deque[Work] = deque(maxlen=LAUNCHES_KEPT)
        self._latest_times: dict[int, int] = {}
        self._added = 0
        self._forget_index()

    def add(self, work: Work) -> None:
        self._log.append(work)
        self._latest_times[work.stream] = work.time
        self._added += 1

    def has_only(self, stream: int) -> bool:
        return len(self._latest_times) == (stream in self._latest_times)

    def reads(self, pinned: Allocation) -> bool:
        return any(each.pinned is pinned and each.use != "writes" for work in self._log for each in work.accesses)

    def conflicts(
        self, stream: int, accesses: Sequence[Access], known_time: Callable[[int], int],
        is_harmless: Callable[[Work, Access], bool] = lambda work, access: False,
    ) -> list[Conflict]:  # fmt: skip
        """`known_time` says up to when another stream's work has finished before this stream's next launch."""
        known = {other: known_time(other) for other in self._latest_times if other != stream}
        if all(self._latest_times[other] <= time for other, time in known.items()):
            return []
        self._update_index()
        found = []
        for later in accesses:
            for span in self._spans[self._spans_within(later)]:
                for key, work, earlier in list(_unordered(span, later, known)):
                    if is_harmless(work, earlier):
                        del span[key]
                    else:
                        found.append(Conflict(work, earlier, later))
        return found

    def _forget_index(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._spans: list[Span] = []
        """Each has the accesses of one run of addresses, and no two of them overlap."""
        self._indexed_from = self._indexed_to = self._added - len(self._log)

    def _update_index(self) -> None:
        if self._added - self._indexed_from > 2 * LAUNCHES_KEPT or self._added - self._indexed_to > len(self._log):
            self._forget_index()
        for work in reversed(list(islice(reversed(self._log), self._added - self._indexed_to))):
            for access in work.accesses:
                self._index(work, access)
        self._indexed_to = self._added

    def _spans_within(self, access: Access) -> slice:
        return slice(bisect_right(self._ends, access.start), bisect_left(self._starts, access.end))

    def _index(self, work: Work, access: Access) -> None:
        within = self._spans_within(access)
        span, *others = self._spans[within] or [{}]
        for other in others:
            span.update(other)
        if access.use == "writes":
            # Whatever races with an access that this one has overwritten also races with this one.
            for key in [key for key, (_, earlier) in span.items() if access.covers(earlier)]:
                del span[key]
        span[work.stream, access.use, access.start, access.end, access.steps, access.is_partial] = work, access
        self._starts[within] = [min([access.start, *self._starts[within]])]
        self._ends[within] = [max([access.end, *self._ends[within]])]
        self._spans[within] = [span]


def _unordered(span: Span, later: Access, known: dict[int, int]) -> Iterator[tuple[Hashable, Work, Access]]:
    for key, (work, earlier) in span.items():
        may_commute = earlier.use == later.use != "writes"
        if work.time > known.get(work.stream, work.time) and not may_commute and earlier.meets(later):
            yield key, work, earlier

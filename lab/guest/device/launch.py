"""The one way in which anything touches the card's memory: operators, kernels, collectives, copies and replays.

A launch says what it reads and writes. The rules about skipped kernels, other cards, freed memory, missing values and
races are applied here, and so is the recording into a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import torch

from ..internals.torch_names import current_device, on_host
from ..memory.allocation import Allocation, Operand
from ..memory.history import Access
from ..memory.shadow import Origin
from ..memory.table import TABLE
from ..protocol import WorkNotDone
from ..protocol.settings import HOW_TO_GET_VALUES
from ..reporting import found, send_once_per_test, unsupported
from ..reporting.frames import frame_at, nearest_place
from . import graphs, library, pinned, pools, races, streams
from .library import BlockHistory
from .marks import forget_routing, origin_of_marks
from .tensors import forget_values, is_allocated, known_allocation_of, may_be_freed

Work = Callable[[bool], Any]
"""Does a launch's work on the host. It is told whether it has values to compute with, or can only check indices."""

_blocks = library.block_counts()


class Launch:
    """One piece of work on a card. It holds no CUDA tensor, since a graph may keep it."""

    def __init__(
        self, name: str, card: int | None, *, reads: Sequence[Operand], writes: Sequence[Operand],
        indices: Sequence[Operand] = (), indexed: Sequence[Operand] = (), reports_accesses: bool = False,
        marks_its_outputs: bool = False,
    ) -> None:  # fmt: skip
        """`card` is None if it may cross cards, as a copy does.

        `indices` are the operands that decide addresses. Of those in `indexed`, it touches only what they choose.

        An executor that `reports_accesses` may leave an operand untouched. It asks `why_unusable` for those that it
        does touch, and it forgets the values of those that it writes without computing. One that
        `marks_its_outputs` does only the latter.
        """
        library.raise_unnoticed_error(is_torch=False)
        streams.catch_up()
        self.name, self._card = name, card
        self._writes, self._indices, self._reports_accesses = writes, indices, reports_accesses
        self._marks_its_outputs = marks_its_outputs or reports_accesses
        self._reads, self._operands, self._indexed = reads, [*reads, *writes], indexed
        self._unmappings, self._blocks_freed = library.count_unmappings(), _blocks.freed
        self._outside_the_pool: list[Operand] | None = None
        self._only_reserved: set[int] = set()
        """Ends of operands that had no memory at the capture either, as in a cache that grows within its addresses."""
        self._require_usable()

    @cached_property
    def accesses(self) -> list[Access]:
        """What the search for races is told. A caller that knows better may replace it until the work has ended."""
        return [
            access
            for use, operands in (("reads", self._reads), ("writes", self._writes))
            for each in operands
            if (access := access_for(use, each, is_partial=bool(self._indices) and each not in self._indices))
        ]

    def start(self, work: Work, stream: int | None = None) -> Any:
        """Do the work now and return its result, or record it in the graph that is being captured."""
        result = None
        if graphs.is_capturing(stream):
            self._captured_at = nearest_place()
            self._only_reserved = {end for operand in self._operands for end in _unmapped_ends(operand)}
            pools.note_captured(self._operands)
            graphs.record(lambda: self._replay(work), stream)
        else:
            result = self.run(work)
        self._tell_stream(stream)
        return result

    def run_on_the_host(self, work: Work) -> None:
        self.run(work)
        streams.host_accessed(self.name, self.accesses)

    def _tell_stream(self, stream: int | None) -> None:
        streams.launched(self.name, current_device() if self._card is None else self._card, self.accesses, stream)

    def why_unusable(self, operand: Operand) -> str | None:
        """A clause that follows the operand's name, if touching it is an illegal access."""
        allocation = operand.allocation
        if not (allocation.card is None or self._card is None or library.reaches(self._card, allocation.card)):
            return f"which is on cuda:{allocation.card}, while the launch is on cuda:{self._card} with no peer access"
        if allocation.start == allocation.end and operand.start < operand.end:
            return "whose memory was freed"
        if self._unmappings != library.count_unmappings() and not self._is_mapped(operand):
            return "whose memory was freed after the graph was captured"
        return None

    def _is_mapped(self, operand: Operand) -> bool:
        return _unmapped_ends(operand) <= self._only_reserved

    def _require_usable(self) -> None:
        for operand in () if self._reports_accesses else self._operands:
            why = self.why_unusable(operand) if operand.start < operand.end else None
            if why or operand.end > max(operand.start, operand.allocation.end):
                message = f"{self.name} uses {operand.name}, {why or 'which reaches past the end of its storage'}"
                found("illegal-address", message, argument=operand.name.strip("`"))

    def has_values(self) -> bool:
        return all(operand.allocation.has_values for operand in self._operands)

    def _replay(self, work: Work) -> None:
        streams.catch_up()
        self._require_usable()
        self._check_for_new_owners()
        for access in self.accesses:
            if access.pinned:
                pinned.make_way_for(access)
        pools.note_replayed(self._reads, self._writes)
        with TABLE.preferring([operand.allocation for operand in self._operands]):
            self.run(work)
        self._tell_stream(None)
        if self._unmappings != library.count_unmappings() and all(map(self._is_mapped, self._operands)):
            self._unmappings = library.count_unmappings()

    def _check_for_new_owners(self) -> None:
        """A graph keeps only its own pool. The allocator hands out any other block once its tensor is gone."""
        if self._outside_the_pool is None:
            on_a_card = (each for each in self._operands if each.allocation.card is not None and each.start < each.end)
            self._outside_the_pool = [each for each in on_a_card if not pools.is_in_a_pool(each.start)]
        gone = [each for each in self._outside_the_pool if may_be_freed(each.allocation)]
        self._blocks_freed = self._blocks_freed if gone else _blocks.freed
        for operand in gone:
            # A storage that only borrows its memory leaves the table too, and frees nothing.
            was_freed = library.history_of(operand.start, self._blocks_freed) is not BlockHistory.NOT_FREED
            if was_freed and is_allocated(operand.start, operand.end):
                races.report_new_owner(self.name, operand.name, self._captured_at)

    def run(self, work: Work) -> Any:
        """For work that is never captured, and whose caller tells the stream itself."""
        for operand in () if self._reports_accesses else self._operands:
            if operand.allocation.is_too_much(operand.size) and operand not in self._indexed:
                forget_values(operand.allocation)
        for operand in self._operands:
            _require_decided(operand.allocation)
        for operand in self._operands if self._reports_accesses else self._indices:
            forget_routing(operand.allocation)
        has_values = self.has_values()
        if not has_values:
            for operand in self._indices:
                if not operand.allocation.has_values:
                    report_missing_values(f"{operand.name} of {self.name}")
        with on_host():
            result = work(has_values)
        if not (has_values or self._marks_its_outputs):
            self.forget_written_values()
        return result

    def forget_written_values(self, stand_in: float | None = None, *, but: Sequence[Operand] = ()) -> None:
        for operand in self._writes:
            if operand.start < operand.end and operand not in but:
                forget_values(operand.allocation, stand_in)


def access_for(use: Any, operand: Operand, *, is_partial: bool = False) -> Access | None:
    """None if it has no bytes, or lies in pageable memory, which no stream uses after its call has returned."""
    name, start, end, allocation, steps = operand
    if start >= end or (allocation.card is None and not (allocation.is_listed and pinned.is_pinned(start))):
        return None
    return Access(use, start, end, steps, name, is_partial, allocation if allocation.card is None else None)


def _unmapped_ends(operand: Operand) -> set[int]:
    is_on_a_card = operand.allocation.card is not None and operand.start < operand.end
    return {end for end in (operand.start, operand.end - 1) if is_on_a_card and not library.is_mapped(end)}


def _require_decided(allocation: Allocation | None) -> None:
    if allocation and allocation.why_undecided:
        send_once_per_test(WorkNotDone(allocation.why_undecided))


def require_written(user: str, tensor: torch.Tensor) -> None:
    """For a tensor whose values are about to decide something outside any launch, such as a branch of the script."""
    _require_decided(known_allocation_of(tensor))
    if origin := origin_of_marks(tensor):
        report_uninitialised(f"{user} reads a value that comes from", origin)


def report_uninitialised(use: str, origin: Origin, argument: str | None = None) -> NoReturn:
    allocated_at = frame_at(origin.file, origin.line, origin.function)
    found("uninitialised-read", f"{use} {origin.describe()}", argument=argument, inner_frames=[allocated_at])


def report_missing_values(user: str) -> NoReturn:
    unsupported(f"{user} needs the values of a tensor that has none on the virtual GPU; {HOW_TO_GET_VALUES}")

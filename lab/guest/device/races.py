"""Words a race between two streams, or between a stream and the host."""

from __future__ import annotations

import linecache

from ..memory.history import Access, Conflict, Work
from ..memory.shadow import summary
from ..protocol import WorkNotDone
from ..reporting import is_first_in_test, report_finding, send_once_per_test
from ..reporting.frames import short_place

NCCLS_STREAM = "NCCL's stream"

stream_names: dict[int, str] = {}


def name_stream(timeline: int, card: int, *, is_default: bool) -> None:
    """Side streams are numbered in the order of their first use."""
    number = 1 + sum(name.startswith("side stream") for name in stream_names.values())
    name = "the default stream" + (f" of cuda:{card}" if card else "") if is_default else f"side stream {number}"
    stream_names.setdefault(timeline, name)


def report(conflict: Conflict, work: Work, *, is_reused: bool = False) -> None:
    """The script goes on, as on a card, where a race raises no error."""
    before, earlier, later = conflict
    if not is_first_in_test((before.name, before.place, work.name, work.place, conflict.is_certain)):
        return
    first, second = _describe(before, earlier), _describe(work, later)
    if not conflict.is_certain:
        reason = f"{second}, and nothing orders that after {first}; the lab cannot tell whether they touch the same"
        send_once_per_test(WorkNotDone(f"{reason} elements"))
        return
    memory = "memory that the allocator has reused" if is_reused else "the same memory"
    lines = [
        f"{_actor(work)} {later.use} {_tensor(later)} while {_actor(before)} may still be using {memory}",
        f"first: {first}: {linecache.getline(*before.place).strip()}",
        f"then: {second}: {linecache.getline(*work.place).strip()}",
        _remedy(before, work, is_reused=is_reused),
    ]
    report_finding("race", "\n  ".join(lines))


def report_new_owner(launch: str, operand: str, captured_at: tuple[str, int]) -> None:
    if is_first_in_test((launch, operand, captured_at)):
        lines = [
            f"a graph replays {launch} on {operand}, whose memory was freed and now belongs to another tensor",
            f"captured at {short_place(captured_at)}: {linecache.getline(*captured_at).strip()}",
            "a graph keeps no tensor alive, so keep that one, and copy new values into it",
        ]
        report_finding("race", "\n  ".join(lines), argument=operand.strip("`"))


def _remedy(before: Work, work: Work, *, is_reused: bool) -> str:
    busy, waiting = stream_names[before.stream], stream_names.get(work.stream)
    if waiting is None:
        return f"to order them, call `synchronize()` on {busy}, or on an event recorded after the first access"
    if is_reused:
        return f"to order them, call the first tensor's `record_stream` with {busy} before it is freed"
    if busy == NCCLS_STREAM:
        return f"to order them, call `wait()` on the collective's handle, with {waiting} as the current stream"
    if waiting == NCCLS_STREAM:
        waiting = "the stream that starts the collective"
    return f"to order them, have {waiting} wait for {busy} in between, with `wait_stream` or `wait_event`"


def _describe(work: Work, access: Access) -> str:
    return f"{_actor(work)} {access.use} {_tensor(access)} at {short_place(work.place)}"


def _actor(work: Work) -> str:
    stream = stream_names.get(work.stream)
    return f"{work.name} on {stream}" if stream else str(work.name)


def _tensor(access: Access) -> str:
    if isinstance(access.shown, str):
        return access.shown
    return f"a {'pinned ' if access.pinned else ''}tensor {summary(*access.shown)}"

"""Finds races between streams, and between a stream and the host. `native/order.c` knows what has waited for what."""

from __future__ import annotations

import ctypes
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import torch

from ..internals.torch_names import current_device, raw_stream
from ..internals.torch_patches import replace_sleep
from ..memory.history import HOST, Access, History, Work
from ..reporting.frames import nearest_place
from . import library, pinned, races
from .card import current_card
from .library import BlockHistory

_cuda = library.load()
_time = ctypes.c_uint64.in_dll(_cuda, "lab_time")
_open_captures = ctypes.c_int.in_dll(_cuda, "lab_open_captures")
_blocks = library.block_counts()
_history = History()
_histories_of_captures: defaultdict[int, History] = defaultdict(History)
"""A capture runs nothing, so its launches can only race with each other."""
_lock = threading.RLock()

before_next_launch: set[Callable[[], None]] = set()
"""Each finishes work that was left undone for as long as nothing came after it, such as a receive."""


def install() -> None:
    replace_sleep(lambda cycles: _cuda.lab_sleep(_current_timeline(None), cycles / current_card().clock_mhz / 1000))
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]
    pinned.install()


def launched(name: object, card: int, accesses: Sequence[Access], stream: int | None = None, depth: int = 0) -> None:
    """Checks work against that of all other streams, and remembers it. The card's current stream is the default.

    At least `depth` of the callers are the lab's own.
    """
    handle = raw_stream(card) if stream is None else stream
    capture = _open_captures.value and _cuda.lab_capture_of(handle)
    history = _histories_of_captures[capture] if capture else _history
    work = Work(_timeline(handle, card), _time.value, name, accesses, nearest_place(depth + 1), _blocks.freed)
    with _lock:
        if not history.has_only(work.stream):
            _check(history, work)
        history.add(work)
    for access in accesses:
        if access.pinned and not capture:
            pinned.guard(work, access)


def is_the_only_one(stream: int) -> bool:
    """Whether all work so far has been on this stream, and it is the default one."""
    return not stream and _history.has_only(_timeline(stream, current_device()))


def host_accessed(name: object, accesses: Sequence[Access]) -> None:
    """For what the lab itself does for the host. All later launches come after it, so it is not remembered."""
    with _lock:
        _check(_history, Work(HOST, _time.value, name, accesses, nearest_place()))


def host_waits_for(card: int, stream: int | None = None) -> None:
    _cuda.lab_wait_for_timeline(HOST, _timeline(raw_stream(card) if stream is None else stream, card))


def order(card: int, stream: int, *, after: int) -> None:
    """Unlike a wait for an event, this brings neither stream into the other's capture."""
    _cuda.lab_wait_for_timeline(_timeline(stream, card), _timeline(after, card))


class Moment(NamedTuple):
    """A point in the work of a stream."""

    card: int
    timeline: int
    time: int


def now(card: int) -> Moment:
    return Moment(card, _current_timeline(card), _time.value)


def comes_after(moment: Moment) -> bool:
    """Whether the next launch on its card's current stream does."""
    current = _current_timeline(moment.card)
    return current == moment.timeline or _cuda.lab_known_time(current, moment.timeline) >= moment.time


def catch_up() -> None:
    """Call this before a launch looks at memory."""
    for finish in list(before_next_launch):
        finish()


def join_cards(card: int, other: int) -> None:
    """The current streams of two cards wait for each other, as they do around torch's copies between them."""
    one, another = _current_timeline(card), _current_timeline(other)
    _cuda.lab_wait_for_timeline(one, another)
    _cuda.lab_wait_for_timeline(another, one)


def new_stream(name: str, card: int) -> torch.cuda.Stream:
    """One that is not from torch's pool, and that findings call by this name."""
    handle, non_blocking = ctypes.c_void_p(), 1
    with torch.cuda.device(card):
        _cuda.cudaStreamCreateWithFlags(ctypes.byref(handle), non_blocking)
    races.stream_names[_cuda.lab_timeline(handle, card)] = name
    return torch.cuda.ExternalStream(handle.value, card)


def forget_capture(capture: int) -> None:
    _histories_of_captures.pop(capture, None)


def _current_timeline(card: int | None) -> int:
    card = current_device() if card is None else card
    return _timeline(raw_stream(card), card)


@cache
def _timeline(handle: int, card: int) -> int:
    timeline: int = _cuda.lab_timeline(handle, card)
    races.name_stream(timeline, card, is_default=timeline == _cuda.lab_timeline(0, card))
    return timeline


def _check(history: History, work: Work) -> None:
    known_time = partial(_cuda.lab_known_time, work.stream)
    for conflict in history.conflicts(work.stream, work.accesses, known_time, partial(_is_harmless, history)):
        is_reused = _history_of(conflict.earlier_work, conflict.earlier) is BlockHistory.FREED
        races.report(conflict, work, is_reused=is_reused)


def _is_harmless(history: History, work: Work, access: Access) -> bool:
    return _was_freed_in_order(work, access) or (access.use == "reads" and _was_discarded(history, work))


def _was_discarded(history: History, work: Work) -> bool:
    """Whether all that it writes is pinned memory which was freed unused, so that what it reads no longer matters.

    A host that has looked at that memory has either waited for the work, or has been reported for not waiting.
    """
    written = [each.pinned for each in work.accesses if each.use != "reads"]
    return bool(written) and all(each and not each.is_listed and not history.reads(each) for each in written)


def _was_freed_in_order(work: Work, access: Access) -> bool:
    """torch holds freed pinned memory and a collective's tensors for as long as needed, and others if told to."""
    if access.pinned:
        return not access.pinned.is_listed
    history = _history_of(work, access)
    if history is BlockHistory.FREED:
        return races.stream_names[work.stream] == races.NCCLS_STREAM
    return history is not BlockHistory.NOT_FREED


def _history_of(work: Work, access: Access) -> BlockHistory:
    if access.pinned:
        return BlockHistory.NOT_FREED
    return library.history_of(access.start, work.blocks_freed, work.stream, work.time)

"""NCCL's own streams, and the handles by which a script waits for them."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from ..device import races, streams
from ..internals.process_groups import work_of
from . import ranks


class Communicator:
    """What this process knows about one process group."""

    def __init__(self, members: ranks.Members | None = None) -> None:
        self.members = members
        """None unless it is one of NCCL's groups."""
        self._streams: dict[tuple[int, int | None], torch.cuda.Stream] = {}

    def stream(self, card: int, peer: int | None = None) -> torch.cuda.Stream:
        """A send or a receive outside a batch has a stream for its peer."""
        if (card, peer) not in self._streams:
            self._streams[card, peer] = streams.new_stream(races.NCCLS_STREAM, card)
        return self._streams[card, peer]

    @contextmanager
    def launching(self, card: int, *, is_async: bool, peer: int | None = None) -> Iterator[None]:
        """Within this, the current stream is the one that the call runs on."""
        own, current = self.stream(card, peer), torch.cuda.current_stream(card)
        if is_async:
            own.wait_stream(current)
            with torch.cuda.stream(own):
                yield
            return
        # NCCL runs the calls of a communicator one after another, whatever their streams.
        streams.order(card, current.cuda_stream, after=own.cuda_stream)
        yield
        streams.order(card, own.cuda_stream, after=current.cuda_stream)

    def host_waits(self, *, also_for_current_streams: bool = False) -> None:
        for (card, _), stream in self._streams.items():
            streams.host_waits_for(card, stream.cuda_stream)
            if also_for_current_streams:
                streams.host_waits_for(card)


_communicators: weakref.WeakKeyDictionary[Any, Communicator] = weakref.WeakKeyDictionary()


def communicator_of(group: Any) -> Communicator:
    if group not in _communicators:
        _communicators[group] = Communicator()
    return _communicators[group]


def register(group: Any, key: str, pids: tuple[int, ...]) -> None:
    _communicators[group] = Communicator(ranks.Members(key, pids))
    ranks.join(pids.index(os.getpid()))


def leave(groups: Sequence[Any]) -> None:
    for communicator in (communicators := list(map(communicator_of, groups))):
        communicator.host_waits()
    ranks.leave([each.members.key for each in communicators if each.members])


def host_waits_for(handle: Any) -> None:
    """A stream of the lab's own waits for the handle, and the host for that stream."""
    with torch.cuda.stream(stream := _stream_for_polling(torch.cuda.current_device())):
        handle.get_future().wait()
    streams.host_waits_for(stream.device_index, stream.cuda_stream)


@cache
def _stream_for_polling(card: int) -> torch.cuda.Stream:
    return streams.new_stream(races.NCCLS_STREAM, card)


def handle_for(tensors: Sequence[torch.Tensor], *, is_async: bool) -> Any:
    """Waiting for an asynchronous call's handle makes a stream wait for what the current stream has got so far."""
    future = torch.futures.Future(devices=list({each.device for each in tensors}) if is_async else None)
    future.set_result(list(tensors))
    return work_of(future)

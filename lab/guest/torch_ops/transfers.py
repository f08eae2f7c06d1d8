"""Sends and receives. As on a card, they return at once, and only the work that comes after one waits for its peer.

A message is a file that the sender leaves for the receiver. Tags are ignored, as NCCL ignores them.
"""

from __future__ import annotations

import ctypes
import json
import os
import time
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from ..device import streams
from ..device.marks import mark_written, origin_of_marks
from ..device.tensors import allocation_of, forget_values, is_dense, restore_values
from ..internals.torch_names import on_host
from ..memory.shadow import summary
from ..protocol import UNMATCHED_SUFFIX, WorkNotDone
from ..reporting import found, rank, send_once_per_test
from ..reporting.frames import short_place
from . import ranks

# NCCL's buffer for a peer holds this much, so a smaller send can end before its receive has begun.
_BUFFERED_BYTES = 4 << 20


class Transfer:
    """One send or receive, made on the current stream. `batch` is shared by those that run at the same time."""

    def __init__(
        self, members: ranks.Members, own: int, peer: int, tensor: Tensor, *, is_send: bool, batch: object
    ) -> None:
        if not is_dense(tensor):
            raise ValueError("Tensors for P2P must be non-overlapping and dense")
        self._members, self._peer, self._tensor, self.is_send, self.batch = members, peer, tensor, is_send, batch
        self._own, self.group = own, members.key
        self._queue = members.key if batch else f"{members.key}.{min(own, peer)}.{max(own, peer)}"
        self._route = f"{members.key}.{own}.{peer}" if is_send else f"{members.key}.{peer}.{own}"
        what = summary(tensor.dtype, tuple(tensor.shape))
        self._call = f"{'send' if is_send else 'recv'} of {what} at {short_place()}"
        self.handle: Any = None
        self.is_awaited = False
        """Whether the script's own stream comes after it, and so does every later call of NCCL."""

    def start(self, has_values: bool) -> None:
        self.moment = streams.now(self._tensor.get_device())
        self._number = ranks.count_call(self._counter(self.is_send))
        for received in [each for each in _unfinished if each.is_send and each.is_ready()]:
            received.finish()
        self._meet_the_peer()
        self.is_buffered = self.is_send and self._tensor.nbytes <= _BUFFERED_BYTES
        # NCCL connects a route at its first use, which takes both ranks whatever the size.
        needs_its_receive = self._number == 1 or self._tensor.nbytes > _BUFFERED_BYTES
        if self.is_send:
            self._leave_message(has_values)
            # The card's memory must not stay in use for the lab's sake.
            del self._tensor
        else:
            streams.before_next_launch.add(finish_receives)
            if needs_its_receive:
                ranks.write(self._file(of_the_send=False))
        if needs_its_receive or not self.is_send:
            _unfinished.append(self)

    def _meet_the_peer(self) -> None:
        """The first of the two leaves a file, and the second removes it. The lab looks for those that remain."""
        path = ranks.path_of(f"{self._route}.{self._number}{UNMATCHED_SUFFIX}")
        try:
            with open(path, "x", errors="replace") as file:
                file.write(f"no call of rank {self._peer} matches rank {self._own}'s {self._call}")
        except FileExistsError:
            os.remove(path)

    def is_ready(self) -> bool:
        return os.path.exists(ranks.path_of(self._file(of_the_send=not self.is_send)))

    def finish(self) -> None:
        _unfinished.remove(self)
        ranks.wait_for(self._has_ended, self._wait)
        path = ranks.path_of(self._file(of_the_send=not self.is_send))
        if not self.is_send:
            with open(path, "rb") as message, on_host():
                self._take(message)
        os.remove(path)

    def _counter(self, of_the_send: bool) -> str:
        return f"{self._route}.{'sent' if of_the_send else 'posted'}"

    def _file(self, *, of_the_send: bool) -> str:
        return f"{self._counter(of_the_send)}.{self._number}"

    def _memory(self) -> Any:
        return (ctypes.c_char * self._tensor.nbytes).from_address(self._tensor.data_ptr())

    def _leave_message(self, has_values: bool) -> None:
        if origin := origin_of_marks(self._tensor):
            reason = f"the lab cannot check what rank {self._peer} does with {origin.describe()}"
            send_once_per_test(WorkNotDone(reason))
        heading = json.dumps([self._tensor.nbytes, has_values, f"rank {rank()}: {self._call}"]) + "\n"
        ranks.write(self._file(of_the_send=True), heading.encode(), self._memory() if has_values else b"")

    def _take(self, message: Any) -> None:
        size, has_values, their_call = json.loads(message.readline())
        if size != self._tensor.nbytes:
            lines = ["a send and its receive differ in size", their_call, f"rank {rank()}: {self._call}"]
            found("collective-mismatch", "\n  ".join(lines))
        if not size:
            return
        if not has_values:
            forget_values(allocation_of(self._tensor))
            return
        restore_values(self._tensor)
        mark_written(self._tensor)
        if allocation_of(self._tensor).has_values:
            message.readinto(self._memory())

    def _has_ended(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.is_ready() and time.monotonic() < deadline:
            time.sleep(0.001)
        # The peer may make its call just before it ends, so the file is looked for again.
        is_gone = not self.is_ready() and ranks.is_gone(self._members.pids[self._peer], self._members.key)
        if is_gone and not self.is_ready():
            raise torch.distributed.DistBackendError("NCCL error: Connection closed by peer")
        return self.is_ready()

    def _wait(self) -> ranks.Wait:
        counter, peers = self._counter(not self.is_send), [self._members.pids[self._peer]]
        return ranks.Wait(self._call, self._members.key, counter, self._number, peers, self._queue, self.is_awaited)


_unfinished: list[Transfer] = []


def note_awaited() -> None:
    """Call this while the script's own stream is the current one."""
    for transfer in _unfinished:
        transfer.is_awaited = transfer.is_awaited or streams.comes_after(transfer.moment)


def finish_due(*, sends: bool = True, receives: bool = True, batch: object = None) -> None:
    """Wait for the transfers that the current stream comes after, apart from those of this batch."""
    for transfer in list(_unfinished):
        is_wanted = (sends if transfer.is_send else receives) and (batch is None or transfer.batch is not batch)
        if is_wanted and not transfer.is_buffered and streams.comes_after(transfer.moment):
            transfer.finish()
    if all(each.is_send for each in _unfinished):
        streams.before_next_launch.discard(finish_receives)


def finish_first_sends(groups: Collection[str]) -> None:
    """Before these groups are destroyed. A card's host would have waited in such a send already."""
    for transfer in [each for each in _unfinished if each.is_buffered and each.group in groups]:
        transfer.finish()


def finish_receives() -> None:
    """Before the script's own work. A send holds up nothing that the lab computes."""
    note_awaited()
    finish_due(sends=False)


def is_waiting_for_its_peer(handle: Any) -> bool:
    return any(each.handle is handle and not each.is_ready() for each in _unfinished)

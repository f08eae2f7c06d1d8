"""Writes calls down at once, since a process may not survive its next kernel.

Two files are rotated, so the latest calls are always there and a long job cannot fill the disk. A third keeps the
few that must not be overwritten.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Hashable, Sequence

from ..protocol.calls import CALLS_FILE, Call, Constant, Launched, Moment, Returned, Tensor
from ..reporting import OUTPUT, note

BYTES_OF_A_GENERATION = 8 << 20
MOST_KEPT = 5_000

_encode = json.JSONEncoder(default=vars, check_circular=False, separators=(",", ":")).encode


class Entry:
    """A call's encoded lines, and which files already hold them."""

    def __init__(self, call: Call) -> None:
        self.call, self.lines = call, _line(call)
        self.generation = -1
        self.is_kept = False

    def signature(self) -> Hashable:
        return self.call.title, self.call.grad_enabled, *(_outline(each.value) for each in self.call.arguments)


class _Files:
    def __init__(self) -> None:
        self.generation = self.written = 0
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.descriptors: dict[object, int] = {}
        self.kept: set[Hashable] = set()
        self.generation += 1

    def append(self, part: object, lines: bytes) -> None:
        if part not in self.descriptors:
            path = os.path.join(OUTPUT, CALLS_FILE.format(pid=os.getpid(), part=part))
            self.descriptors[part] = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC, 0o666)
        os.write(self.descriptors[part], lines)

    def append_to_ring(self, lines: bytes) -> None:
        self.append(self.generation % 2, lines)
        self.written += len(lines)
        if self.written > BYTES_OF_A_GENERATION:
            self.generation, self.written = self.generation + 1, 0
            if self.generation % 2 in self.descriptors:
                os.ftruncate(self.descriptors[self.generation % 2], 0)


_files = _Files()


def write(entries: Sequence[Entry], moment: Moment) -> None:
    with _files.lock:
        missing = [entry for entry in entries if entry.generation != _files.generation]
        for entry in missing:
            entry.generation = _files.generation
        _files.append_to_ring(b"".join([*(entry.lines for entry in missing), _line(moment)]))


def add(entry: Entry, news: Returned | Launched) -> None:
    line = _line(news)
    entry.lines += line
    with _files.lock:
        _files.append_to_ring(line)
        if entry.is_kept:
            _files.append("kept", line)


def keep(entries: Sequence[Entry], moment: Moment, key: Hashable) -> None:
    """Only the first moment with each key is kept."""
    with _files.lock:
        if key in _files.kept:
            return
        if len(_files.kept) >= MOST_KEPT:
            note(f"Only the first {MOST_KEPT:,} distinct calls of a process were recorded.")
            return
        _files.kept.add(key)
        _files.append("kept", b"".join([*(entry.lines for entry in entries if not entry.is_kept), _line(moment)]))
        for entry in entries:
            entry.is_kept = True


def _line(record: Call | Moment | Returned | Launched) -> bytes:
    return _encode({type(record).__name__: record}).encode() + b"\n"


def _outline(value: object) -> object:
    if type(value) is Tensor:
        return (*value.shape, value.dtype)
    return value if type(value) is Constant else type(value)

"""Remembers what made each large tensor, and reports the largest live ones when a card runs out of memory."""

from __future__ import annotations

import sys
from collections import Counter
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..device.host import tensors_in
from ..internals.any_torch import at_start
from ..internals.torch_names import has_memory, observe_out_of_memory
from ..protocol import CardWasFull, LiveTensors
from ..reporting import send
from ..reporting.frames import GUEST_FOLDER, STANDARD_LIBRARY, frame_at, installed_package
from ..settings import SETTINGS

_LARGE_BYTES = 1 << 20
_MOST_GROUPS = 8


class _Source(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    operator: str | None
    place: tuple[str, int, str]


_made_at: dict[int, tuple[int, _Source]] = {}
"""The size and source of the last large tensor at each address. torch's allocator knows which of them still live."""
_last_sent: tuple[str | None, CardWasFull] | None = None


def install() -> None:
    def observe() -> None:
        # The other allocators refuse an observer.
        if torch.cuda.get_allocator_backend() == "native":
            observe_out_of_memory(_report)

    at_start(torch.cuda, observe)


def remember_results(operator: str, arguments: Any, results: Any) -> None:
    given = tensors_in(arguments)
    for tensor in tensors_in(results):
        # An operator that writes to an argument returns that argument.
        if tensor.is_cuda and has_memory(tensor) and not any(tensor is each for each in given):
            remember(tensor.data_ptr(), tensor.nbytes, tensor.shape, tensor.dtype, operator)


def remember(address: int, size: int, shape: Any, dtype: torch.dtype, operator: str | None = None) -> None:
    if size < _LARGE_BYTES:
        return
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _only_passes_calls_on(frame.f_code.co_filename):
        frame = frame.f_back
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
    _made_at[address] = size, _Source(tuple(shape), dtype, operator, place)


@cache
def _only_passes_calls_on(file: str) -> bool:
    package = installed_package(file)
    return package == "torch" if package else file.startswith((GUEST_FOLDER, STANDARD_LIBRARY))


def _report(device: int, *sizes: int) -> None:
    global _last_sent
    counts: Counter[_Source] = Counter()
    totals: Counter[_Source] = Counter()
    allocated = 0
    for segment in torch.cuda.memory_snapshot():
        address = segment["address"]
        for block in segment["blocks"] if segment["device"] == device else ():
            if block["state"] == "active_allocated":
                allocated += block["size"]
                size, source = _made_at.get(address, (0, None))
                if source and size == block["requested_size"]:
                    counts[source] += 1
                    totals[source] += size
            address += block["size"]
    largest = [_describe(source, counts[source], size) for source, size in totals.most_common(_MOST_GROUPS)]
    event = CardWasFull(largest, allocated)
    # A script may catch the error and try again without end.
    if _last_sent != (SETTINGS.test, event):
        _last_sent = SETTINGS.test, event
        send(event)


def _describe(source: _Source, count: int, size: int) -> LiveTensors:
    operator = source.operator and source.operator.removeprefix("aten::").partition(".")[0]
    dtype = str(source.dtype).removeprefix("torch.")
    return LiveTensors(count, size, source.shape, dtype, operator, frame_at(*source.place))

"""CUDA graphs. As on a card, a capture runs nothing, and each replay repeats its launches on the same addresses.

A checker wraps its work in `run_or_record`. The function that it passes should hold aliases (see `host.py`) and not
CUDA tensors, since a graph keeps no tensor alive.
"""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from ..own_errors import forwards_a_call
from . import library
from .host import on_host, untraced

Launch = Callable[[], object]

_cuda = library.load()
_open_captures = ctypes.c_int.in_dll(_cuda, "lab_open_captures")
_launches: defaultdict[int, list[Launch]] = defaultdict(list)


class _Replay(threading.local):
    """An exception cannot pass through the C library, so it waits here."""

    error: BaseException | None = None


_replay = _Replay()


def is_capturing() -> bool:
    """Whether a launch on the current stream goes into a graph."""
    return bool(_open_captures.value and _current_capture())


def run_or_record(launch: Launch) -> None:
    """Call `launch` within `on_host()`: now, or at each replay of the graph that is being captured."""
    if is_capturing():
        _launches[_current_capture()].append(launch)
    else:
        with on_host():
            launch()


def install() -> None:
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p)(_run_graph)
    library.set_callback(_cuda, "lab_on_replay", callback)
    replay = torch.cuda.CUDAGraph.replay

    @wraps(replay)
    @forwards_a_call
    def replay_and_raise(*args: Any, **kwargs: Any) -> Any:
        _replay.error = None
        try:
            return replay(*args, **kwargs)
        except RuntimeError:
            if _replay.error is None:
                raise
            raise _replay.error from None

    torch.cuda.CUDAGraph.replay = replay_and_raise


def _current_capture() -> int:
    stream = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
    return int(_cuda.lab_capture_of(stream))


@untraced
def _run_graph(graph: int, stream: int | None) -> int:
    if outer := _cuda.lab_capture_of(stream):
        _launches[outer] += _launches[graph]
        return 0
    try:
        with on_host():
            for launch in _launches[graph]:
                launch()
    except BaseException as error:
        _replay.error = error
        return library.NOT_SUPPORTED
    return 0

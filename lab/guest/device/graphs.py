"""CUDA graphs. As on a card, a capture runs nothing, and each replay repeats its launches on the same addresses."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from ..internals.torch_names import current_device, on_host, raw_stream, untraced
from ..wrapping import before, wrap
from . import library, pools, streams

Launch = Callable[[], object]

_cuda = library.load()
_open_captures = ctypes.c_int.in_dll(_cuda, "lab_open_captures")
_launches: defaultdict[int, list[Launch]] = defaultdict(list)
_generators: defaultdict[int, list[torch.Generator]] = defaultdict(list)
_captures: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()


class _Replay(threading.local):
    """An exception cannot pass through the C library, so it waits here."""

    error: BaseException | None = None
    offsets: tuple[tuple[torch.Generator, int], ...] = ()
    """Where the graph's generators stood before torch moved them past the whole replay."""
    is_seeding = False


_replay = _Replay()


def is_capturing(stream: int | None = None) -> bool:
    """Whether a launch on the stream goes into a graph. The default is the current one."""
    return bool(_open_captures.value and (_current_capture() if stream is None else _cuda.lab_capture_of(stream)))


def is_seeding() -> bool:
    """Whether torch is filling in a graph's seed, which it does on any stream with no wait. That is harmless."""
    return _replay.is_seeding


def record(launch: Launch, stream: int | None = None) -> None:
    """Call `launch` at each replay of the graph that is being captured."""
    _launches[_cuda.lab_add_node(raw_stream(current_device()) if stream is None else stream)].append(launch)


def record_generator(generator: torch.Generator) -> torch.Generator:
    """Returns one that stays with its present state. A replay draws from that as if there were no graph."""
    _generators[_current_capture()].append(generator.graphsafe_get_state())
    return _generators[_current_capture()][-1]


def install() -> None:
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p)(_run_graph)
    library.set_callback(_cuda, "lab_on_replay", callback)
    wrap(torch.cuda.CUDAGraph, "replay", _replay_and_raise)
    for name in ("capture_begin", "replay"):
        wrap(torch.cuda.CUDAGraph, name, _while_seeding)
    before(torch.cuda.CUDAGraph, "capture_end", _forget_launches_with)
    pools.install()


def _replay_and_raise(replay: Callable[..., Any], graph: object, /, *args: Any, **kwargs: Any) -> Any:
    generators = () if is_capturing() else _generators.get(_captures.get(graph, 0), ())
    _replay.error, _replay.offsets = None, tuple((each, each.get_offset()) for each in generators)
    try:
        return replay(graph, *args, **kwargs)
    except RuntimeError:
        if _replay.error is None:
            raise
        raise _replay.error from None


def _while_seeding(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _replay.is_seeding = True
    try:
        return function(*args, **kwargs)
    finally:
        _replay.is_seeding = False


def _forget_launches_with(graph: object) -> None:
    _captures[graph] = _current_capture()
    pools.follow(graph, _captures[graph])
    streams.forget_capture(_captures[graph])
    for recorded in (_launches, _generators):
        weakref.finalize(graph, recorded.pop, _captures[graph], None)


def _current_capture() -> int:
    return int(_cuda.lab_capture_of(raw_stream(current_device())))


@untraced
def _run_graph(graph: int, stream: int | None) -> int:
    if outer := _cuda.lab_add_node(stream):
        _launches[outer] += _launches[graph]
        return 0
    try:
        for generator, offset in _replay.offsets:
            generator.set_offset(offset)
        with on_host(), pools.replaying(graph):
            for launch in _launches[graph]:
                launch()
    except BaseException as error:
        _replay.error = error
        return library.NOT_SUPPORTED
    return 0

"""Gives a script the cards that it names or starts processes for, and reports a script that has hidden them all."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import Any

from ..imports import after_import
from ..internals.torch_patches import before_cuda_starts
from ..protocol import WorkNotDone
from ..reporting import send_once
from ..settings import hand_down
from ..wrapping import wrap
from . import library

# These values ask for the CPU on purpose.
_NO_CARD = ("", "-1")


def install() -> None:
    before_cuda_starts(library.recount_cards)
    # For a device that is given as a number, torch 2.6 counts the cards once and for all before it starts CUDA.
    os.register_at_fork(after_in_child=library.recount_cards)
    after_import("torch.multiprocessing.spawn", _watch_spawning)
    # The package has already taken its own reference to the function.
    after_import("torch.multiprocessing", _watch_spawning)


def count() -> int:
    library.recount_cards()
    visible = ctypes.c_int()
    library.load().cuDeviceGetCount(ctypes.byref(visible))
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()
    if not visible.value and named not in _NO_CARD:
        send_once(WorkNotDone(f"CUDA_VISIBLE_DEVICES={named} names no virtual card, so the script saw no GPU"))
    return visible.value


def _watch_spawning(module: Any) -> None:
    def start(original: Callable[..., Any], fn: Any, args: Any = (), nprocs: int = 1, *more: Any, **named: Any) -> Any:
        hand_down(spawned=nprocs)
        try:
            return original(fn, args, nprocs, *more, **named)
        finally:
            hand_down(spawned=0)

    wrap(module, "start_processes", start)

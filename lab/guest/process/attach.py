"""What the guest adds to each Python process: checkers, and a witness for every way of failing."""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys
import threading
import traceback
from types import ModuleType, TracebackType
from typing import Any

from .. import checkers, device, events
from ..imports import after_import
from . import identity
from .bytecode import share_bytecode
from .overlay import hide_beneath
from .shadows import guard
from .suites import witness_suites

_attached = False


def attach() -> None:
    global _attached
    if _attached:
        return
    if folder := os.environ.get("LAB_BYTECODE"):
        share_bytecode(folder)
    if overlay := os.environ.get("LAB_OVERLAY"):
        hide_beneath(overlay)
    dump_stacks_on_crash_and_hang()
    identity.announce()
    witness_suites()
    _witness_uncaught_exceptions()
    after_import("multiprocessing.process", _witness_workers)
    if "LAB_VIRTUAL_GPU" in os.environ:
        device.install()
    if os.environ["LAB_DEVICE"] == "cuda":
        after_import("torch.cuda.graphs", _witness_graphs)
        if "LAB_COMMAND" in os.environ:
            atexit.register(_print_late_error)
    # On a GPU nothing stands in for a kernel, and so it must be where its loading is the point.
    checkers.install("cuda" if os.environ.get("LAB_REAL_KERNELS") else os.environ["LAB_DEVICE"])
    if guarded := os.environ.get("LAB_GUARDED"):
        guard(guarded)
    _attached = True


def dump_stacks_on_crash_and_hang() -> None:
    stacks = os.open(os.path.join(events.OUTPUT, "stacks.log"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    faulthandler.enable(stacks)
    # The supervisor sends this before it kills a hang. Programs other than Python ignore it.
    faulthandler.register(signal.SIGWINCH, stacks)


def wait_for_the_gpu() -> None:
    """CUDA errors surface late, and a sticky one surfaces again even if it was caught."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        cuda.synchronize()


def _print_late_error() -> None:
    """Only printed, since a process that is shutting down may fail harmlessly. The lab reads a sticky one."""
    try:
        wait_for_the_gpu()
    except Exception:
        traceback.print_exc()


def _witness_uncaught_exceptions() -> None:
    """Threads and exit handlers can die without changing the exit code."""
    show, show_in_thread, show_unraisable = sys.excepthook, threading.excepthook, sys.unraisablehook

    def in_process(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        # Libraries start children that are meant to fail, to find out what a machine can do.
        events.emit_exception(error, decisive=False)
        show(kind, error, trace)

    def in_thread(args: threading.ExceptHookArgs) -> None:
        if args.exc_value is not None and not isinstance(args.exc_value, SystemExit):
            events.emit_exception(args.exc_value, decisive=True)
        show_in_thread(args)

    def unraisable(args: sys.UnraisableHookArgs) -> None:
        if "atexit" in (args.err_msg or "") and isinstance(args.exc_value, Exception):
            events.emit_exception(args.exc_value, decisive=True)
        show_unraisable(args)

    sys.excepthook, threading.excepthook, sys.unraisablehook = in_process, in_thread, unraisable


def _witness_workers(module: ModuleType) -> None:
    """multiprocessing prints a worker's exception itself, and the parent need never look at the exit code."""
    bootstrap = module.BaseProcess._bootstrap

    def witnessed_bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        run = process.run

        def witnessed_run() -> None:
            try:
                run()
            except Exception as error:
                events.emit_exception(error, decisive=True)
                raise

        process.run = witnessed_run
        return bootstrap(process, *args, **kwargs)

    module.BaseProcess._bootstrap = witnessed_bootstrap


def _witness_graphs(module: ModuleType) -> None:
    """Capturing a CUDA graph needs the caching allocator, which the sanitizer's pass would turn off."""
    begin = module.CUDAGraph.capture_begin

    def witnessed_begin(*args: Any, **kwargs: Any) -> Any:
        events.emit("cuda-graph")
        return begin(*args, **kwargs)

    module.CUDAGraph.capture_begin = witnessed_begin

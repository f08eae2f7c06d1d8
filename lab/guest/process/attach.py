"""Attaches the guest to a Python process. This runs at the start of every process of a run."""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys

from .. import checkers, kernels
from ..imports import after_import
from ..protocol import STACKS_FILE, GraphCaptured
from ..reporting import OUTPUT, send_exception, send_once
from ..wrapping import before
from . import endings, files, identity, missing_gpu, suites, unhandled
from .bytecode import share_bytecode
from .overlay import hide_beneath
from .shadows import guard

_attached = False


def attach() -> None:
    global _attached
    if _attached:
        return
    _attached = True
    if folder := os.environ.get("LAB_BYTECODE"):
        share_bytecode(folder)
    if overlay := os.environ.get("LAB_OVERLAY"):
        hide_beneath(overlay)
    dump_stacks_on_crash_and_hang()
    endings.record()
    identity.announce()
    suites.watch()
    unhandled.watch()
    has_gpu = os.environ["LAB_DEVICE"] == "cuda"
    if has_gpu:
        _watch_the_gpu()
    else:
        missing_gpu.watch()
    # A repro about loading the real kernels must load them, even without a GPU.
    if has_gpu or os.environ.get("LAB_REAL_KERNELS"):
        kernels.intercept()
    else:
        checkers.install()
    if guarded := os.environ.get("LAB_GUARDED"):
        guard(guarded)
    if script := os.environ.get("LAB_SCRIPT"):
        files.watch(script)


def dump_stacks_on_crash_and_hang() -> None:
    stacks = os.open(os.path.join(OUTPUT, STACKS_FILE), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    faulthandler.enable(stacks)
    # The supervisor sends this before it kills a hang. Programs other than Python ignore it.
    faulthandler.register(signal.SIGWINCH, stacks)


def wait_for_the_gpu() -> None:
    """CUDA errors surface late, and a sticky one surfaces again even if it was caught."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        cuda.synchronize()


def _watch_the_gpu() -> None:
    def report_graph(*args: object, **kwargs: object) -> None:
        send_once(GraphCaptured())

    # Capturing a CUDA graph needs the caching allocator, which the sanitizer's pass would turn off.
    after_import("torch.cuda.graphs", lambda graphs: before(graphs.CUDAGraph, "capture_begin", report_graph))
    if "LAB_COMMAND" in os.environ:
        atexit.register(_report_late_error)


def _report_late_error() -> None:
    """A process that is shutting down may fail harmlessly, so this is not reported as fatal."""
    try:
        wait_for_the_gpu()
    except Exception as error:
        send_exception(error, "printed")

"""Sets a process up for the GPU that its run has: a real one, the virtual one, or none."""

from __future__ import annotations

import atexit
import sys

from .. import device, packages, torch_ops
from ..imports import after_import
from ..protocol import GraphCaptured
from ..reporting import send_exception, send_once
from ..reporting.own_errors import forwards_a_call
from ..settings import SETTINGS
from ..wrapping import before
from . import cuda_use, missing_gpu, peak_memory


def set_up() -> None:
    # Even with a GPU, torch may be unable to use it, or the script may hide every card from itself.
    missing_gpu.watch()
    if SETTINGS.has_real_gpu:
        _watch_the_card()
    elif SETTINGS.card:
        device.install()
        after_import("torch", torch_ops.take_over)
    # A repro about loading the real kernels must load them, even without a GPU.
    if SETTINGS.has_real_gpu or SETTINGS.loads_real_kernels:
        packages.count_real_kernels()
    elif SETTINGS.card:
        packages.stand_in_for_kernels()
    else:
        packages.refuse_kernels()


@forwards_a_call
def wait_for_the_gpu() -> None:
    """CUDA errors surface late, and a sticky one surfaces again even if it was caught."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        cuda.synchronize()
    if SETTINGS.card and (library := sys.modules.get(f"{device.__name__}.library")):
        library.raise_unnoticed_error(is_torch=False)


def _watch_the_card() -> None:
    def report_graph(*args: object, **kwargs: object) -> None:
        send_once(GraphCaptured())

    # Capturing a CUDA graph needs the caching allocator, which the sanitizer's pass would turn off.
    after_import("torch.cuda.graphs", lambda graphs: before(graphs.CUDAGraph, "capture_begin", report_graph))
    if SETTINGS.is_command:
        atexit.register(_report_late_error)
    cuda_use.watch()
    peak_memory.watch()
    missing_gpu.watch_the_build()


def _report_late_error() -> None:
    """A process that is shutting down may fail harmlessly, so this is not reported as fatal."""
    try:
        wait_for_the_gpu()
    except Exception as error:
        send_exception(error, "printed")

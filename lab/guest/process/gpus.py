"""Sets a process up for the GPU that its run has: a real one, the virtual one, or none."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any

from .. import checkers, device, kernels
from ..device import extensions, hub_kernels, inductor, triton_driver
from ..imports import after_import
from ..mode import is_virtual
from ..own_errors import forwards_a_call
from ..protocol import GraphCaptured, OperatorRan
from ..reporting import send_exception, send_once
from ..wrapping import before
from . import cuda_use, missing_gpu


def set_up() -> None:
    if is_virtual():
        _set_up_virtual()
    elif os.environ["LAB_DEVICE"] == "cuda":
        _set_up_real()
    else:
        _set_up_none()


@forwards_a_call
def wait_for_the_gpu() -> None:
    """CUDA errors surface late, and a sticky one surfaces again even if it was caught."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        cuda.synchronize()


def _set_up_real() -> None:
    def report_graph(*args: object, **kwargs: object) -> None:
        send_once(GraphCaptured())

    # Capturing a CUDA graph needs the caching allocator, which the sanitizer's pass would turn off.
    after_import("torch.cuda.graphs", lambda graphs: before(graphs.CUDAGraph, "capture_begin", report_graph))
    if "LAB_COMMAND" in os.environ:
        atexit.register(_report_late_error)
    cuda_use.watch()
    missing_gpu.watch_on_a_card()
    kernels.intercept()
    kernels.triton.count_compiled_launches()


def _set_up_virtual() -> None:
    def report_operators(probes: Any) -> None:
        # Each operator is probed before it first runs.
        before(probes, "probe", lambda *args: send_once(OperatorRan()))

    after_import(f"{device.__name__}.probes", report_operators)
    device.install()
    triton_driver.install()
    inductor.install()
    # The script can still hide every card from itself.
    missing_gpu.watch()
    if _must_load_real_kernels():
        kernels.intercept()
    else:
        extensions.install()
        hub_kernels.install()
        checkers.install()


def _set_up_none() -> None:
    from ..device import cpu_only

    missing_gpu.watch()
    if _must_load_real_kernels():
        kernels.intercept()
    else:
        checkers.install()
        cpu_only.install()


def _must_load_real_kernels() -> bool:
    """A repro about loading the real kernels must load them, even without a GPU."""
    return bool(os.environ.get("LAB_REAL_KERNELS"))


def _report_late_error() -> None:
    """A process that is shutting down may fail harmlessly, so this is not reported as fatal."""
    try:
        wait_for_the_gpu()
    except Exception as error:
        send_exception(error, "printed")

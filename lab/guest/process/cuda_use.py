"""Reports whether a run on a real card has used CUDA. If it has, a sanitizer that saw no call has failed to attach."""

from __future__ import annotations

import atexit
import ctypes
import mmap
import os
import shutil
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..internals.any_torch import at_start
from ..protocol import CudaUsed
from ..reporting import send_once
from ..settings import SETTINGS
from ..wrapping import before
from .files import words_of

_NOT_INITIALIZED = 3


def watch() -> None:
    atexit.register(_report_own_use)
    # A forked worker leaves through here.
    before(os, "_exit", lambda status: _report_own_use())
    # A helper process that is killed reaches neither of those.
    after_import("torch.cuda", lambda cuda: at_start(cuda, lambda: send_once(CudaUsed())))
    before(os, "system", _report_cuda_programs)
    after_import("subprocess", _watch_programs)


def _has_started_cuda() -> bool:
    """Any library may have started it. A loaded driver proves nothing, since torch and the sanitizer both load it."""
    cuda = sys.modules.get("torch.cuda")
    if hasattr(cuda, "is_initialized") and cuda.is_initialized():  # type: ignore[union-attr]
        return True
    # The sanitizer would take the question for a call of the script's.
    if SETTINGS.is_sanitized:
        return False
    try:
        count_devices = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuDeviceGetCount
    except (OSError, AttributeError):
        return False
    return bool(count_devices(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED)


def _report_own_use() -> None:
    if _has_started_cuda():
        send_once(CudaUsed())


def _watch_programs(subprocess: ModuleType) -> None:
    def report(process: object, /, args: object = (), *more: object, cwd: Any = None, **settings: object) -> None:
        _report_cuda_programs(args, cwd)

    before(subprocess.Popen, "__init__", report)


def _report_cuda_programs(command: object, folder: Any = None) -> None:
    """A program other than Python cannot report for itself, so it counts if it names one of CUDA's libraries."""
    for word in words_of(command):
        with suppress(OSError, ValueError, TypeError):
            program = shutil.which(os.path.join(folder or "", word) if "/" in word else word)
            if program and _names_cuda(program):
                send_once(CudaUsed())


def _names_cuda(program: str) -> bool:
    # nvidia-smi names the driver only to ask for its version.
    if os.path.basename(program) == "nvidia-smi":
        return False
    with open(program, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"libcuda") >= 0

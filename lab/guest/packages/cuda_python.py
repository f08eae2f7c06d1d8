"""cuda-python, whose binding of the runtime holds a copy of NVIDIA's own. That copy cannot reach the virtual GPU.

The one call that servers need goes to the stand-in instead. Any other is unsupported.
"""

from __future__ import annotations

import ctypes
from typing import Any

from ..device import library
from ..imports import after_import
from ..wrapping import replace
from .call import Package


def _adapt(runtime: Any) -> None:
    def capture_info(stream: Any) -> tuple[Any, ...]:
        """Of what follows the capture's id, the graph and its last nodes, the stand-in has nothing to give."""
        status, number, handle = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_void_p(int(stream))
        error = library.load().cudaStreamGetCaptureInfo(handle, ctypes.byref(status), ctypes.byref(number), *[None] * 4)
        return runtime.cudaError_t(error), runtime.cudaStreamCaptureStatus(status.value), number.value, *[None] * 4

    replace(runtime, "cudaStreamGetCaptureInfo", capture_info)


PACKAGE = Package("cuda-python", stand_in=lambda: after_import("cuda.bindings.runtime", _adapt))

"""The virtual GPU: CUDA scripts run as they are, with no card and no driver.

Tensors really are CUDA tensors, so torch's allocator, autograd, autocast, streams and generators run unchanged. A small
C library (`native/`) takes the place of the CUDA runtime, with host memory as device memory. Each of torch's CUDA
kernels is replaced by one that runs the CPU kernel on the same bytes (`operators.py`).

Checkers use three modules. The last two import torch, so import them only once torch has loaded.

- `card`: `current_card()` is the card's profile.
- `host`: `host_alias(tensor)` is a CPU tensor on the same bytes, and within `on_host()` torch calls are plain CPU code.
- `graphs`: `run_or_record(launch)` runs a launch now, or at each replay if a graph is being captured.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..own_errors import forwards_a_call

BUILT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "built", os.uname().machine)
_PROGRAMS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin")
# Packages whose compiled code links or opens NVIDIA's libraries. Those that use ctypes need no entry.
_CUDA_USERS = frozenset({"torch", "triton", "cuda", "cupy", "cupy_backends", "pycuda"})
_DRIVER_LIBRARIES = {"libcuda.so": "libcuda.so.1", "libnvidia-ml.so": "libnvidia-ml.so.1"}


def install() -> None:
    """Give this process the virtual GPU. Nothing is loaded until a user of CUDA is."""
    if _LoadBeforeCudaUsers in sys.meta_path:
        return
    _offer_nvidia_smi()
    # Otherwise Triton finds no driver, and packages such as Unsloth then run `ldconfig` to mend the machine.
    os.environ["TRITON_LIBCUDA_PATH"] = BUILT
    after_import("ctypes", _load_when_opened)
    after_import("torch", _take_over_torch)
    # It goes last, because the hooks above put their own finder first, and that one ends the search.
    sys.meta_path.insert(0, _LoadBeforeCudaUsers)


def start_afresh() -> None:
    """Call this in a child that the lab has forked to run a script, which must not count as the script's own fork."""
    if forks := sys.modules.get(f"{__name__}.forks"):
        forks.forget_parent()


def _offer_nvidia_smi() -> None:
    path = os.environ.get("PATH", os.defpath)
    if path.split(os.pathsep)[0] != _PROGRAMS:
        os.environ["PATH"] = _PROGRAMS + os.pathsep + path
    os.environ.setdefault("LAB_VIRTUAL_GPU_PYTHON", sys.executable)


class _LoadBeforeCudaUsers:
    """A finder that finds nothing. The stand-in's symbols only win if it is loaded before the real runtime."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if name in _CUDA_USERS:
            from . import library

            library.load()


def _load_when_opened(ctypes: Any) -> None:
    open_library = ctypes._dlopen

    @forwards_a_call
    def open_stand_in_first(name: Any, *args: Any) -> Any:
        if isinstance(name, str) and (soname := _DRIVER_LIBRARIES.get(name.removesuffix(".1"))):
            from . import library

            library.recount_cards()
            name = soname
        return open_library(name, *args)

    ctypes._dlopen = open_stand_in_first


def _take_over_torch(torch: ModuleType) -> None:
    from .takeover import take_over

    take_over(torch)

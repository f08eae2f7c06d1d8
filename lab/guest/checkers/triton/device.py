"""One fixed GPU for code that writes Triton kernels, and the truth for all other code.

`torch.cuda.is_available()` stays false for everyone: whoever believed it would put tensors on the GPU.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache, wraps
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

from ...imports import after_import
from ..reporting import cannot_follow

# For later cards, packages choose inline assembly and other compilers, which the checker cannot follow.
NAME = "NVIDIA A100-SXM4-80GB"
CAPABILITY = (8, 0)
PROCESSORS = 108
SHARED_BYTES = 166_912
REGISTERS = 65_536
WARP_SIZE = 32

# torch imports Triton and defines kernels in scripts that never launch one.
_FRAMEWORKS = ("torch", "triton")

_has_kernels = False


def pretend(kernel_class: Any) -> None:
    define = kernel_class.__init__

    @wraps(define)
    def noticing(kernel: Any, fn: Any, *args: Any, **kwargs: Any) -> None:
        global _has_kernels
        define(kernel, fn, *args, **kwargs)
        if not _has_kernels and str(fn.__module__).partition(".")[0] not in _FRAMEWORKS:
            _has_kernels = True
            after_import("torch", _call_tensors_cuda)

    kernel_class.__init__ = noticing
    after_import("triton.runtime.driver", _offer_driver)
    after_import("torch.cuda", _answer_queries)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _writes_triton(frame: FrameType) -> bool:
    """Whether the frame's own module holds Triton or a kernel."""
    if _package(frame) in _FRAMEWORKS:
        return False
    triton = sys.modules["triton"]
    return any(
        value is triton or issubclass(type(value), triton.runtime.KernelInterface)
        for value in list(frame.f_globals.values())
    )


def _gets_answers(frame: FrameType) -> bool:
    """Models set up another package's kernels too, so once there are kernels, anyone but torch may ask."""
    return _package(frame) != "torch" and (_has_kernels or _writes_triton(frame))


def _offer_driver(module: Any) -> None:
    find_driver = getattr(module, "_create_driver", None)

    def create_driver() -> Any:
        frame = sys._getframe(1)
        while _package(frame) == "triton" and frame.f_back:
            frame = frame.f_back
        return find_driver() if find_driver and _package(frame) == "torch" else _Driver()

    module._create_driver = create_driver


class _Driver:
    @property
    def utils(self) -> _Driver:
        return self

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", CAPABILITY[0] * 10 + CAPABILITY[1], WARP_SIZE)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device(os.environ["LAB_DEVICE"])

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return CAPABILITY

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        return {
            "max_shared_mem": SHARED_BYTES,
            "max_num_regs": REGISTERS,
            "multiprocessor_count": PROCESSORS,
            "warpSize": WARP_SIZE,
            "sm_clock_rate": 1_410_000,
            "mem_clock_rate": 1_593_000,
            "mem_bus_width": 5120,
        }

    def _needs_a_gpu(self, *args: Any, **kwargs: Any) -> NoReturn:
        cannot_follow("the Triton checker cannot time a kernel, or load one that was compiled ahead")

    get_benchmarker = get_device_interface = launcher_cls = load_binary = _needs_a_gpu


class _CurrentDevice(str):
    """torch puts a tensor for this device on the CPU. To all other code it is GPU 0."""

    def __index__(self) -> int:
        return 0

    def __str__(self) -> str:
        return "0"

    def __format__(self, form: str) -> str:
        return format(0, form)


@cache
def _properties() -> SimpleNamespace:
    return SimpleNamespace(
        name=NAME,
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        multi_processor_count=PROCESSORS,
        total_memory=80 << 30,
        L2_cache_size=40 << 20,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=SHARED_BYTES,
        shared_memory_per_multiprocessor=SHARED_BYTES + 1024,
        regs_per_multiprocessor=REGISTERS,
        max_threads_per_multi_processor=2048,
        warp_size=WARP_SIZE,
        gcnArchName=NAME,
    )


def _answer_queries(cuda: Any) -> None:
    def answer(name: str, value: Callable[[], object], to: Callable[[FrameType], bool] = _gets_answers) -> None:
        query = getattr(cuda, name)

        @wraps(query)
        def answering(*args: Any, **kwargs: Any) -> Any:
            return value() if to(sys._getframe(1)) else query(*args, **kwargs)

        setattr(cuda, name, answering)

    # Without a GPU each of these raises, so no script that worked is changed.
    answer("get_device_name", lambda: NAME)
    answer("get_device_capability", lambda: CAPABILITY)
    answer("get_device_properties", _properties)
    answer("current_device", lambda: _CurrentDevice(os.environ["LAB_DEVICE"]))
    answer("set_device", lambda: None)
    answer("synchronize", lambda: None)
    # Packages count GPUs to read each one's limits. Scripts count them to choose a device.
    answer("device_count", lambda: 1, lambda frame: _package(frame) != "__main__" and _writes_triton(frame))

    select = cuda.device.__init__

    def select_any(context: Any, device: Any) -> None:
        # torch does nothing for a negative index.
        select(context, -1 if _gets_answers(sys._getframe(1)) else device)

    cuda.device.__init__ = select_any


def _call_tensors_cuda(torch: ModuleType) -> None:
    """Launchers assert `x.is_cuda`, or fall back to torch without it."""
    truth = torch.Tensor.is_cuda
    torch.Tensor.is_cuda = property(lambda tensor: truth.__get__(tensor) or _writes_triton(sys._getframe(1)))

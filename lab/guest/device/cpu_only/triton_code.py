"""One fixed GPU for code that writes Triton kernels, and the truth for all other code.

`torch.cuda.is_available()` is answered last and to the fewest: whoever believes it may put tensors on the GPU.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

from ...imports import after_import
from ...reporting import cannot_follow
from ...wrapping import before
from ..triton_driver import properties_of
from .cards import FOR_TRITON as CARD
from .gates import call_tensors_cuda, open_transformers_gate, with_torch

# torch imports Triton and defines kernels in scripts that never launch one.
_FRAMEWORKS = ("torch", "triton")

_has_kernels = False


def install() -> None:
    after_import("triton.runtime.jit", lambda jit: _pretend(jit.JITFunction))
    after_import("torch._higher_order_ops.triton_kernel_wrap", _refuse_torch_compile)
    open_transformers_gate("is_flash_linear_attention_available")


def _pretend(kernel_class: Any) -> None:
    define = kernel_class.__init__

    @wraps(define)
    def noticing(kernel: Any, fn: Any, *args: Any, **kwargs: Any) -> None:
        global _has_kernels
        define(kernel, fn, *args, **kwargs)
        if not _has_kernels and str(fn.__module__).partition(".")[0] not in _FRAMEWORKS:
            _has_kernels = True
            call_tensors_cuda(_writes_triton)

    kernel_class.__init__ = noticing
    before(kernel_class, "run", lambda *args, **kwargs: _admit_launches())
    after_import("triton.runtime.driver", _offer_driver)
    with_torch(lambda torch: _answer_queries(torch.cuda))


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


def _is_launcher(frame: FrameType) -> bool:
    """A package's module that writes Triton. A script that asks the same wants to choose a device."""
    return _package(frame) not in ("__main__", "__mp_main__") and _writes_triton(frame)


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
    # Before Triton 3.5, a proxy has taken hold of the function already.
    if (proxy := vars(module.driver).get("default")) is not None:
        proxy._init_fn = create_driver


class _Driver:
    @property
    def utils(self) -> _Driver:
        return self

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", CARD.capability[0] * 10 + CARD.capability[1], CARD.warp_size)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device(os.environ["LAB_DEVICE"])

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return CARD.capability

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        return properties_of(CARD)

    def _needs_a_gpu(self, *args: Any, **kwargs: Any) -> NoReturn:
        cannot_follow("the Triton checker cannot time a kernel, or load one that was compiled ahead")

    get_benchmarker = get_device_interface = launcher_cls = load_binary = _needs_a_gpu


class _CurrentDevice(str):
    """torch puts a tensor for this device on the CPU. To all other code it is GPU 0."""

    def __index__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return other == 0 if isinstance(other, int) else super().__eq__(other)

    def __hash__(self) -> int:
        return 0

    def __str__(self) -> str:
        return "0"

    def __format__(self, form: str) -> str:
        return format(0, form)


@cache
def _properties() -> SimpleNamespace:
    return SimpleNamespace(
        name=CARD.name,
        major=CARD.capability[0],
        minor=CARD.capability[1],
        multi_processor_count=CARD.processors,
        total_memory=CARD.memory_mib << 20,
        L2_cache_size=CARD.l2_mib << 20,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=CARD.shared_bytes,
        shared_memory_per_multiprocessor=CARD.shared_bytes + 1024,
        regs_per_multiprocessor=CARD.registers,
        max_threads_per_multi_processor=CARD.threads_per_processor,
        warp_size=CARD.warp_size,
        gcnArchName=CARD.name,
    )


def _answer(cuda: Any, name: str, value: Callable[[], object], to: Callable[[FrameType], bool] = _gets_answers) -> None:
    query = getattr(cuda, name)

    @wraps(query)
    def answering(*args: Any, **kwargs: Any) -> Any:
        return value() if to(sys._getframe(1)) else query(*args, **kwargs)

    setattr(cuda, name, answering)


@cache
def _admit_launches() -> None:
    """Once kernels run, launchers that size their grids by the kind of device must find a kind that they know."""

    def asks_for_a_launcher(frame: FrameType) -> bool:
        caller = frame.f_back or frame
        return _is_launcher(frame) or (_package(caller) == _package(frame) and _is_launcher(caller))

    with_torch(lambda torch: _answer(torch.cuda, "is_available", lambda: True, asks_for_a_launcher))


def _answer_queries(cuda: Any) -> None:
    answer = partial(_answer, cuda)
    # Without a GPU each of these raises, so no script that worked is changed.
    answer("get_device_name", lambda: CARD.name)
    answer("get_device_capability", lambda: CARD.capability)
    answer("get_device_properties", _properties)
    answer("current_device", lambda: _CurrentDevice(os.environ["LAB_DEVICE"]))
    answer("set_device", lambda: None)
    answer("synchronize", lambda: None)
    # Packages count GPUs to read each one's limits.
    answer("device_count", lambda: 1, _is_launcher)

    select = cuda.device.__init__

    def select_any(context: Any, device: Any) -> None:
        # torch does nothing for a negative index.
        select(context, -1 if _gets_answers(sys._getframe(1)) else device)

    cuda.device.__init__ = select_any


def _refuse_torch_compile(module: Any) -> None:
    def generate_ttir(*args: Any, **kwargs: Any) -> NoReturn:
        cannot_follow("the Triton checker cannot follow a kernel into torch.compile; try --env TORCHDYNAMO_DISABLE=1")

    module.generate_ttir = generate_ttir

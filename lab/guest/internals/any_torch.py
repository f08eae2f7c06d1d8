"""The private names of torch that are also used without the virtual GPU, and so with any release of torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..wrapping import before, wrap


def around_start(cuda: Any, wrapper: Callable[[Callable[[], None]], None]) -> None:
    """`cuda` is the module `torch.cuda`, which a package that only imitates torch may leave empty."""
    if hasattr(cuda, "current_stream"):
        wrap(cuda, "_lazy_init", wrapper)


def at_start(cuda: Any, witness: Callable[[], None]) -> None:
    if hasattr(cuda, "current_stream"):
        cuda._lazy_call(witness)


def before_peaks_are_reset(torch: Any, witness: Callable[..., None]) -> None:
    """Whichever of the two functions this release of torch has."""
    for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        if hasattr(getattr(torch, "_C", None), name):
            before(torch._C, name, witness)


def around_calls_of_modules(module_class: type, wrapper: Callable[..., Any]) -> None:
    wrap(module_class, "_call_impl", wrapper)


def is_changed_in_place(tensor: Any) -> bool:
    """Whether an operator has written it. An inference tensor does not count its writes, so one may have."""
    return bool(tensor.is_inference() or tensor._version)

"""The adapter for Triton. A call's first argument is the kernel, and its grid is among the keywords."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from ..imports import after_import
from ..protocol import KernelCalled, TestReachedKernel
from ..reporting import send_once, send_once_per_test
from ..wrapping import before, wrap
from .call import Handler, KernelCall

NAME = "Triton"


def package_of(kernel: Any) -> str:
    package = str(kernel.fn.__module__).partition(".")[0]
    return _package_of_compiled(kernel.fn.__name__) if package == "torch" else _named(package)


def _named(package: str) -> str:
    return "__main__" if package == "__mp_main__" else package


def _package_of_compiled(name: str) -> str:
    """Inductor copies the source of a kernel that it did not write itself. torch.compile still knows the original."""
    table = getattr(sys.modules.get("torch._higher_order_ops.triton_kernel_wrap"), "kernel_side_table", None)
    for original in list(getattr(table, "id_to_kernel", {}).values()):
        # An autotuner holds the kernel, which holds the function.
        while hasattr(original, "fn"):
            original = original.fn
        if getattr(original, "__name__", None) == name:
            return _named(str(original.__module__).partition(".")[0])
    return "torch"


def intercept(handle: Handler) -> None:
    def call(run: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_launch = not (kwargs.get("warmup") or 0 in grid_of(kernel, args, kwargs))
        return handle(KernelCall(NAME, package_of(kernel), kernel.fn.__name__, run, (kernel, *args), kwargs, is_launch))

    after_import("triton.runtime.jit", lambda jit: wrap(jit.JITFunction, "run", call))


def count_compiled_launches() -> None:
    """On a card, Inductor launches binaries that it has compiled ahead, and `JITFunction.run` never sees them."""

    def count(tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        _count_compiled(tuner.fn.__name__)
        send_once_per_test(TestReachedKernel())

    def watch(heuristics: Any) -> None:
        before(heuristics.CachingAutotuner, "run", count)

    after_import("torch._inductor.runtime.triton_heuristics", watch)


@cache
def _count_compiled(name: str) -> None:
    send_once(KernelCalled(_package_of_compiled(name), name))


def grid_of(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int]:
    grid = kwargs.get("grid")
    # A grid that cannot be worked out here is left for the launch to fail on.
    with suppress(Exception):
        return list(map(int, grid({**dict(zip(kernel.arg_names, args)), **kwargs}) if callable(grid) else grid or ()))
    return []

"""The adapter for Triton. A call's first argument is the kernel, and its grid is among the keywords."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..imports import after_import
from ..wrapping import wrap
from .call import Handler, KernelCall

NAME = "Triton"


def package_of(kernel: Any) -> str:
    package = str(kernel.fn.__module__).partition(".")[0]
    return "__main__" if package == "__mp_main__" else package


def intercept(handle: Handler) -> None:
    def call(run: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_launch = not (kwargs.get("warmup") or 0 in grid_of(kernel, args, kwargs))
        return handle(KernelCall(NAME, package_of(kernel), kernel.fn.__name__, run, (kernel, *args), kwargs, is_launch))

    after_import("triton.runtime.jit", lambda jit: wrap(jit.JITFunction, "run", call))


def grid_of(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int]:
    grid = kwargs.get("grid")
    # A grid that cannot be worked out here is left for the launch to fail on.
    with suppress(Exception):
        return list(map(int, grid({**dict(zip(kernel.arg_names, args)), **kwargs}) if callable(grid) else grid or ()))
    return []

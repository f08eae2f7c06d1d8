"""The Triton checker. Kernels stay what `triton.jit` made them; only their launch is taken over.

Until a kernel is launched, nothing is loaded but this file and `autotune`.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any, NoReturn

from ...imports import after_import
from ...kernels.call import KernelCall
from ...reporting import cannot_follow


def prepare() -> None:
    after_import("triton.runtime.autotuner", _take_over_autotuning)
    after_import("triton.runtime.interpreter", _check_interpreted_kernels_too)


def check(call: KernelCall) -> _NeverCompiled:
    if call.is_launch:
        try:
            from .launch import launch
        except (ImportError, AttributeError) as error:
            cannot_follow(f"the Triton checker cannot load Triton's interpreter: {error}")
        options = {name: value for name, value in call.kwargs.items() if name not in ("grid", "warmup")}
        launch(call.args[0], call.kwargs["grid"], call.args[1:], options)
    return _NeverCompiled()


def _take_over_autotuning(autotuner: ModuleType) -> None:
    from . import autotune

    autotune.take_over(autotuner)


class _NeverCompiled:
    """A launch returns the compiled kernel, which few callers look at."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        cannot_follow(f"the Triton checker compiles nothing, so a kernel has no `{name}`")

    def __getitem__(self, grid: object) -> NoReturn:
        cannot_follow("the Triton checker cannot launch a kernel that was compiled ahead")


def _check_interpreted_kernels_too(interpreter: Any) -> None:
    """With TRITON_INTERPRET=1, `triton.jit` makes another class, whose launches would go unchecked."""
    from triton.runtime.jit import JITFunction

    interpreter.InterpretedFunction = type("InterpretedFunction", (JITFunction,), {})

"""The Triton checker. Kernels stay what `triton.jit` made them; only their launch is taken over.

Until a kernel is launched, nothing is loaded but this file, `device` and `autotune`.
"""

from __future__ import annotations

import sys
from functools import wraps
from types import ModuleType
from typing import Any, NoReturn

from ...imports import after_import
from ...reporting import cannot_follow, reached
from ..gates import open_transformers_gate


def watch() -> None:
    def report_launches(jit: ModuleType) -> None:
        run = jit.JITFunction.run

        @wraps(run)
        def reporting_run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
            if not kwargs.get("warmup"):
                report_launch(kernel)
            return run(kernel, *args, **kwargs)

        jit.JITFunction.run = reporting_run

    after_import("triton.runtime.jit", report_launches)


def check() -> None:
    after_import("triton", _take_over)
    after_import("triton.runtime.interpreter", _check_interpreted_kernels_too)
    after_import("torch._higher_order_ops.triton_kernel_wrap", _refuse_torch_compile)
    open_transformers_gate("is_flash_linear_attention_available")


def report_launch(kernel: Any) -> None:
    package = str(kernel.fn.__module__).partition(".")[0]
    reached("__main__" if package == "__mp_main__" else package, kernel.fn.__name__)


def _take_over(triton: ModuleType) -> None:
    from . import autotune, device

    def launch_checked(jit: ModuleType) -> None:
        jit.JITFunction.run = _run
        device.pretend(jit.JITFunction)

    after_import("triton.runtime.jit", launch_checked)
    after_import("triton.runtime.autotuner", autotune.take_over)


def _run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> _NeverCompiled:
    if not warmup:
        try:
            from .launch import launch
        except (ImportError, AttributeError) as error:
            cannot_follow(f"the Triton checker cannot load Triton's interpreter: {error}")
        # Under torch.compile, the checker's own numpy code would be traced.
        untraced = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
        untraced(launch)(kernel, grid, args, kwargs)
    return _NeverCompiled()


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


def _refuse_torch_compile(module: Any) -> None:
    def generate_ttir(*args: Any, **kwargs: Any) -> NoReturn:
        cannot_follow("the Triton checker cannot follow a kernel into torch.compile; try --env TORCHDYNAMO_DISABLE=1")

    module.generate_ttir = generate_ttir

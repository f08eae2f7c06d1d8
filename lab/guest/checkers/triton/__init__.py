"""The Triton checker. Kernels stay what `triton.jit` made them; only their launch is taken over.

Until a kernel is launched, nothing is loaded but this file, `device` and `autotune`.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any, NoReturn

from ...imports import after_import
from ...kernels.call import KernelCall
from ...reporting import cannot_follow
from ..gates import open_transformers_gate


def prepare() -> None:
    after_import("triton", _take_over)
    after_import("triton.runtime.interpreter", _check_interpreted_kernels_too)
    after_import("torch._higher_order_ops.triton_kernel_wrap", _refuse_torch_compile)
    open_transformers_gate("is_flash_linear_attention_available")


def check(call: KernelCall) -> _NeverCompiled:
    if call.is_launch:
        try:
            from .launch import launch
        except (ImportError, AttributeError) as error:
            cannot_follow(f"the Triton checker cannot load Triton's interpreter: {error}")
        options = {name: value for name, value in call.kwargs.items() if name not in ("grid", "warmup")}
        launch(call.args[0], call.kwargs["grid"], call.args[1:], options)
    return _NeverCompiled()


def _take_over(triton: ModuleType) -> None:
    from . import autotune, device

    after_import("triton.runtime.jit", lambda jit: device.pretend(jit.JITFunction))
    after_import("triton.runtime.autotuner", autotune.take_over)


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

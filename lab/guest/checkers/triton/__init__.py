"""The Triton checker. Triton's real front end compiles each launch to its IR, TTIR, and numpy walks that.

    compiled, front_end, stored    what `triton.compile` returns here, and how it is made and kept
    shared_memory, autotune        whether a kernel fits the card, and which configuration runs
    widths                         how wide the real compiler makes each load and store
    launch, arguments              one launch, from its arguments to its report
    programs, sampling             its batches of programs, and what is left out of a huge one
    mlir, flows, plan, walker      the IR, the steps that it becomes, and their control flow
    integers, formats, undefined   the values of a walk
    arithmetic, blocks, combiners, libdevice, ptx    the operations that compute
    accesses, memory, transfers, atomics             the operations on memory, and their checks

Until a kernel is compiled, nothing is loaded but this file and `autotune`.
"""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from ...imports import after_import
from ...kernels.call import KernelCall
from ...reporting import cannot_follow


def prepare() -> None:
    after_import("triton", _replace_compiler)
    after_import("triton.runtime.autotuner", _take_over_autotuning)
    after_import("triton.runtime.interpreter", _check_interpreted_kernels_too)
    after_import("torch._higher_order_ops.triton_kernel_wrap", _launch_on_meta_tensors_too)


def check(call: KernelCall) -> Any:
    """Triton's own code binds the arguments and specialises the kernel, and then launches what `_compile` gave it."""
    return call.run()


def _replace_compiler(triton: Any) -> None:
    # A folder that is called `triton` is imported under that name too.
    if hasattr(triton, "compiler"):
        triton.compile = triton.compiler.compile = triton.compiler.compiler.compile = _compile


def _compile(*args: Any, **kwargs: Any) -> Any:
    try:
        from .compiled import CompiledKernel
    except ImportError as error:
        cannot_follow(f"the Triton checker cannot load: {error}")
    # A finding names its line.
    os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
    return CompiledKernel(*args, **kwargs)


def _take_over_autotuning(autotuner: ModuleType) -> None:
    from . import autotune

    autotune.take_over(autotuner)


def _check_interpreted_kernels_too(interpreter: Any) -> None:
    """With TRITON_INTERPRET=1, `triton.jit` makes another class, whose launches would go unchecked."""
    from triton.runtime.jit import JITFunction

    interpreter.InterpretedFunction = type("InterpretedFunction", (JITFunction,), {})


def _launch_on_meta_tensors_too(module: Any) -> None:
    """`torch.library.wrap_triton` launches nothing for meta tensors, which are all that a shapes-only run has."""
    if os.environ["LAB_DEVICE"] == "meta":
        import torch

        launcher = module.triton_kernel_wrapper_mutation
        launcher.py_kernels[torch._C.DispatchKey.Meta] = module.triton_kernel_wrapper_mutation_dense
        launcher._dispatch_cache.clear()

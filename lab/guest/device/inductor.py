"""Sends the kernels of torch.compile the way of all other Triton kernels, so that the Triton checker gets them.

Inductor would compile each kernel ahead and launch the binary itself. Here nothing is compiled, and a launch runs the
kernel's first configuration through `JITFunction.run`.
"""

from __future__ import annotations

import os
from typing import Any

from ..imports import after_import
from ..reporting import cannot_follow, note


def install() -> None:
    # Its pool of workers only compiles.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    after_import("torch._inductor.runtime.triton_heuristics", _take_over)


def _take_over(heuristics: Any) -> None:
    heuristics.CachingAutotuner.precompile = lambda *args, **kwargs: None
    heuristics.CachingAutotuner.run = _run


def _run(tuner: Any, /, *args: Any, stream: object, benchmark_run: bool = False, **kwargs: Any) -> Any:
    try:
        kernel, config = tuner.fn, tuner.configs[0]
        args, grid = tuner._interpret_args_grid(args, config)
        arguments = {**_arguments(tuner, config, args), **kwargs}
    except Exception as error:
        cannot_follow(f"the virtual GPU cannot launch the kernels of this torch's Inductor: {error}")
    if tuner.custom_kernel and len(tuner.configs) > 1:
        note(f"Under torch.compile, only the first configuration of {kernel.fn.__name__} was checked.")
    # These are the options that Inductor compiles with.
    options = {"debug": tuner.inductor_meta.get("assert_indirect_indexing", True), "sanitize_overflow": False}
    return kernel.run(grid=grid, warmup=False, **{"num_warps": config.num_warps, **options, **arguments})


def _arguments(tuner: Any, config: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    """By name. A launch passes no constants, and its numbers have the types that Inductor has declared."""
    parameters, types = tuner.fn.params, tuner.triton_meta["signature"]
    constants = {**tuner.triton_meta["constants"], **config.all_kwargs()}
    arguments = {each.name: constants[each.name] for each in parameters if each.is_constexpr and each.name in constants}
    for parameter, value in zip([each for each in parameters if not each.is_constexpr], args):
        declared = types.get(parameter.name, "constexpr")
        if isinstance(value, (int, float)) and declared != "constexpr":
            parameter.annotation_type, parameter.do_not_specialize = declared, True
        arguments[parameter.name] = value
    return arguments

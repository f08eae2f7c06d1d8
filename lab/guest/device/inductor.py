"""Sends the kernels of torch.compile the way of all other Triton kernels, so that the Triton checker gets them.

Inductor would compile each kernel ahead, time its configurations and launch the binary itself. Here a launch runs the
first configuration that fits the card through `JITFunction.run`, and every candidate takes the same time.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ..imports import after_import
from ..own_errors import forwards_a_call, mark_as_replaced
from ..reporting import cannot_follow, note
from ..wrapping import wrap

_MILLISECONDS = 1.0


def install() -> None:
    # Its pool of workers only compiles.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    after_import("torch._inductor.runtime.triton_heuristics", _take_over_launches)
    after_import("torch._inductor.runtime.benchmarking", _take_over_timing)


def _take_over_launches(heuristics: Any) -> None:
    mark_as_replaced(heuristics)
    heuristics.CachingAutotuner.precompile = _precompile
    heuristics.CachingAutotuner.run = _run


class _Launcher(SimpleNamespace):
    """Stands for a kernel's binary, which is never made."""


def _precompile(tuner: Any, /, *args: Any, **kwargs: Any) -> None:
    """Inductor reads a launcher's figures when it weighs one fusion against another."""
    tuner.launchers = [_Launcher(config=tuner.configs[0], n_regs=0, n_spills=0, shared=0, store_cubin=False)]


def _take_over_timing(benchmarking: Any) -> None:
    for each in list(vars(benchmarking).values()):
        if isinstance(each, type) and "benchmark_gpu" in vars(each):
            wrap(each, "benchmark_gpu", _run_once)


def _run_once(original: object, benchmarker: object, /, _callable: Callable[[], object], *_: Any, **kwargs: Any) -> Any:
    """A card runs each candidate, so a fault in any of them counts. A CPU's timings would only make runs differ."""
    _callable()
    return [_MILLISECONDS] if kwargs.get("return_mode") == "all" else _MILLISECONDS


def _run(tuner: Any, /, *args: Any, stream: object, benchmark_run: bool = False, **kwargs: Any) -> Any:
    from triton.runtime.errors import OutOfResources

    if not tuner.launchers:
        _precompile(tuner)
    if tuner.custom_kernel and len(tuner.configs) > 1:
        note(f"Under torch.compile, only the first configuration of {tuner.fn.fn.__name__} was checked.")
    for config in tuner.configs[:-1]:
        with suppress(OutOfResources):
            return _launch(tuner, config, args, kwargs)
    return _launch(tuner, tuner.configs[-1], args, kwargs)


@forwards_a_call
def _launch(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        args, grid = tuner._interpret_args_grid(args, config)
        arguments = {**_arguments(tuner, config, args), **kwargs}
    except Exception as error:
        cannot_follow(f"the virtual GPU cannot launch the kernels of this torch's Inductor: {error}")
    # These are the options that Inductor compiles with.
    options = {"debug": tuner.inductor_meta.get("assert_indirect_indexing", True), "sanitize_overflow": False}
    options |= {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return tuner.fn.run(grid=grid, warmup=False, **{**options, **arguments})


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

"""Tells when a run is compiling, so that a slow compiler is not taken for a hang.

A compiler is either a program of its own, or a function that keeps a marker file while it runs. The supervisor looks
for both, and stops the run's clock while it sees one.
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from ..imports import after_import
from ..internals.compilers import COMPILERS_OF_TORCH
from ..protocol import COMPILE_TIME_FILE, COMPILING_FILE
from ..reporting import OUTPUT
from ..wrapping import wrap

# These do the work for nvcc, gcc and ninja. A build tool is not listed, since it may also run the job.
_PROGRAMS = frozenset(
    {"nvcc", "cicc", "cudafe++", "ptxas", "nvlink", "cc1", "cc1plus", "clang", "clang++", "zig", "ld"}
)
# A release that lacks one of these names has another of them.
_FUNCTIONS = {
    "triton.compiler.compiler": ("compile",),
    "cutlass.base_dsl.compiler": ("compile", "CompileCallable._compile"),
    "cutlass.base_dsl.dsl": ("BaseDSL.generate_original_ir", "BaseDSL.compile_and_jit"),
    **COMPILERS_OF_TORCH,
}

_calls = itertools.count()


def watch() -> None:
    for module, names in _FUNCTIONS.items():
        after_import(module, partial(_wrap_compilers, names))


def _wrap_compilers(names: tuple[str, ...], module: ModuleType) -> None:
    for name in names:
        class_name, _, function = name.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if hasattr(owner, function):
            wrap(owner, function, _with_a_marker)


def _with_a_marker(compiler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    marker = os.path.join(OUTPUT, COMPILING_FILE.format(pid=os.getpid(), call=next(_calls)))
    with suppress(OSError):
        os.close(os.open(marker, os.O_WRONLY | os.O_CREAT, 0o666))
    try:
        return compiler(*args, **kwargs)
    finally:
        with suppress(OSError):
            os.unlink(marker)


def time_allowed(limit: float, compile_seconds: float) -> float:
    """Compiling does not count, but it has the same limit for itself, so that a compiler that hangs is stopped too."""
    return limit + min(compile_seconds, limit)


def seconds_so_far() -> float:
    """How long the run has compiled, as the supervisor last wrote it down."""
    with suppress(OSError, ValueError), open(os.path.join(OUTPUT, COMPILE_TIME_FILE)) as file:
        return float(file.read())
    return 0


class CompileClock:
    """The supervisor's count of the seconds in which some process of the run was compiling."""

    def __init__(self, interval: float) -> None:
        self.seconds = 0.0
        self._interval, self._last_look = interval, time.monotonic()

    def look(self, processes: Callable[[], Iterable[int]]) -> None:
        now = time.monotonic()
        if now - self._last_look < self._interval:
            return
        # A process that was killed while it compiled has left its marker file behind.
        prefix = COMPILING_FILE.partition("{")[0]
        markers = {name.split(".")[1] for name in os.listdir(OUTPUT) if name.startswith(prefix)}
        if any(str(pid) in markers or _is_a_compiler(pid) for pid in processes()):
            self.seconds += now - self._last_look
            self._write_down()
        self._last_look = now

    def _write_down(self) -> None:
        path = os.path.join(OUTPUT, COMPILE_TIME_FILE)
        with suppress(OSError):
            with open(f"{path}.new", "w") as file:
                file.write(str(self.seconds))
            os.replace(f"{path}.new", path)


def _is_a_compiler(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/comm", errors="replace") as name:
        return name.read().strip() in _PROGRAMS
    return False

"""Checkers stand in for a GPU. Each knows the contract of one package's kernels, and no model, repro or version."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

from .. import kernels
from ..kernels.call import KernelCall
from ..protocol import CHECKER_FILE
from ..reporting import OUTPUT, kernels_in_progress
from . import flash_attn, flash_attn_4, flashinfer, gates, triton


class Checker(Protocol):
    """What a checker's module provides."""

    def prepare(self) -> None:
        """Set the import hooks that let the package load, and reach its kernels, without a GPU."""

    def check(self, call: KernelCall) -> Any:
        """Check a call against the kernel's contract, and return what the kernel would."""


CHECKERS: dict[str, Checker] = {
    kernels.flash_attn.NAME: flash_attn,
    kernels.flash_attn_4.NAME: flash_attn_4,
    kernels.flashinfer.NAME: flashinfer,
    kernels.triton.NAME: triton,
}


def install() -> None:
    gates.await_torch()
    for checker in CHECKERS.values():
        checker.prepare()
    kernels.intercept(_check)


def _check(call: KernelCall) -> Any:
    # Under torch.compile, the checker's own code would be traced.
    untraced = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
    return untraced(_check_untraced)(call)


def _check_untraced(call: KernelCall) -> Any:
    with _at_work(call):
        return CHECKERS[call.adapter].check(call)


@contextmanager
def _at_work(call: KernelCall) -> Iterator[None]:
    """Leaves a sign for the lab, so that a slow checker is not taken for a script that hangs."""
    sign = _sign_of(os.getpid())
    os.pwrite(sign, call.adapter.encode(), 0)
    kernels_in_progress.append(call.name)
    try:
        yield
    finally:
        kernels_in_progress.pop()
        if not kernels_in_progress:
            os.ftruncate(sign, 0)


@cache
def _sign_of(pid: int) -> int:
    return os.open(os.path.join(OUTPUT, CHECKER_FILE.format(pid=pid)), os.O_WRONLY | os.O_CREAT, 0o666)

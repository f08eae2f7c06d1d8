"""Checkers stand in for kernels. Each knows the contract of one package's kernels, and no model, repro or version."""

from __future__ import annotations

import sys
from typing import Any, Protocol

from .. import kernels
from ..kernels.call import KernelCall
from ..reporting import stop_if_own_error, working_on
from . import flash_attn, flash_attn_4, flashinfer, triton


class Checker(Protocol):
    """What a checker's module provides."""

    def prepare(self) -> None:
        """Set the import hooks that let the package load, and reach its kernels, without a real GPU."""

    def check(self, call: KernelCall) -> Any:
        """Check a call against the kernel's contract, and return what the kernel would."""


CHECKERS: dict[str, Checker] = {
    kernels.flash_attn.NAME: flash_attn,
    kernels.flash_attn_4.NAME: flash_attn_4,
    kernels.flashinfer.NAME: flashinfer,
    kernels.triton.NAME: triton,
}


def install() -> None:
    for checker in CHECKERS.values():
        checker.prepare()
    kernels.intercept(_check)


def _check(call: KernelCall) -> Any:
    # Under torch.compile, the checker's own code would be traced.
    untraced = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
    return untraced(_check_untraced)(call)


def _check_untraced(call: KernelCall) -> Any:
    with working_on(call.adapter, call.name):
        try:
            return CHECKERS[call.adapter].check(call)
        except Exception as error:
            stop_if_own_error(error)
            raise

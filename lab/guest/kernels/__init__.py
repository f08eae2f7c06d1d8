"""The one place where kernel calls are intercepted, with or without a GPU.

Each kernel package has an adapter, which hooks the package when it is imported and turns its calls into `KernelCall`s.
Every call is counted here, and then goes to the real kernel or to the checker that stands in for it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from ..protocol import KernelCalled, TestReachedKernel
from ..reporting import send_once, send_once_per_test
from . import flash_attn, flash_attn_4, flashinfer, triton
from .call import Handler, KernelCall

ADAPTERS: dict[str, Callable[[Handler], None]] = {
    adapter.NAME: adapter.intercept for adapter in (flash_attn, flash_attn_4, flashinfer, triton)
}

witnesses: list[Callable[[KernelCall], AbstractContextManager[None]]] = []
"""Each is entered around every launch."""


def intercept(handle: Handler = KernelCall.run) -> None:
    def count_and_handle(call: KernelCall) -> Any:
        if not call.is_launch:
            return handle(call)
        send_once(KernelCalled(call.package, call.name))
        send_once_per_test(TestReachedKernel())
        with ExitStack() as entered:
            for witness in witnesses:
                entered.enter_context(witness(call))
            return handle(call)

    for hook in ADAPTERS.values():
        hook(count_and_handle)

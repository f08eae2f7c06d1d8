"""xformers. It calls torch's attention operators, flash-attn's or Triton, apart from its own build of FlashAttention 3.

That one is checked at xformers' two operators, whose parameters keep their names while the extension's change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...imports import after_import
from ..call import Handler, KernelCall, Package

NAME = "xformers"
FLASH_3 = "xformers.ops.fmha.flash3"


def _intercept(handle: Handler) -> None:
    def hook(flash3: Any) -> None:
        from ...internals.torch_names import implementation_of

        for name in {"mha_fwd", "mha_bwd"} & set(vars(flash3)):
            operator = getattr(flash3, name)
            operator.register_kernel("cuda", calling(name, implementation_of(operator)))

    def calling(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: handle(KernelCall(NAME, NAME, name, function, args, kwargs))

    after_import(FLASH_3, hook)


def _check(call: KernelCall) -> Any:
    from inspect import signature

    from ..contracts import own_failures_are_unsupported
    from . import flash3

    with own_failures_are_unsupported(NAME, call.name):
        return getattr(flash3, call.name)(**signature(call.function).bind(*call.args, **call.kwargs).arguments)


PACKAGE = Package(NAME, intercept=_intercept, check=_check)

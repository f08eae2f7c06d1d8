"""flash-attn 2, whose kernels are the functions of one compiled extension. The package's Python layer stays real."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

from ...imports import stand_in
from ...reporting import unsupported
from ..call import KernelCall, Package
from ..extensions import intercept_extension

NAME = "flash-attn"
EXTENSION = "flash_attn_2_cuda"
KERNELS = ("fwd", "varlen_fwd", "bwd", "varlen_bwd", "fwd_kvcache")


def _stand_in() -> None:
    stand_in(EXTENSION, lambda module: vars(module).update(dict.fromkeys(KERNELS, _no_real_kernel)))


def _check(call: KernelCall) -> Any:
    from ..contracts import own_failures_are_unsupported
    from . import extension, releases

    with own_failures_are_unsupported(NAME, call.name):
        return releases.as_installed(call, getattr(extension, call.name), partial(extension.launch, call.name))


def _no_real_kernel(*args: Any, **kwargs: Any) -> NoReturn:
    unsupported("flash-attn's real kernels need a GPU")


_intercept = partial(intercept_extension, NAME, EXTENSION, KERNELS)
PACKAGE = Package(NAME, intercept=_intercept, stand_in=_stand_in, let_import=_stand_in, check=_check)

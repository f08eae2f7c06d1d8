"""The flash-attn 2 checker. It replaces the compiled extension; the package's Python layer stays real."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ...imports import stand_in
from ...kernels.call import KernelCall
from ...kernels.flash_attn import EXTENSION, KERNELS, NAME
from ...mode import is_virtual
from ...reporting import CheckerCannotFollow, CheckerFinding, cannot_follow, working_on


def prepare() -> None:
    stand_in(EXTENSION, lambda module: vars(module).update(dict.fromkeys(KERNELS, _no_real_kernel)))


def check(call: KernelCall) -> Any:
    from . import extension

    name = call.name
    if name not in ("fwd", "varlen_fwd", "bwd", "varlen_bwd"):
        cannot_follow(f"the flash-attn checker does not know the kernel {name}")
    kernel = getattr(extension, name)
    try:
        arguments = inspect.signature(kernel).bind(*call.args, **call.kwargs).arguments
    except TypeError:
        cannot_follow(f"the flash-attn checker does not know {name} with {len(call.args)} arguments")

    def compute(on_the_cpu: dict[str, Any]) -> Any:
        with working_on(NAME, name), _own_failures_are_gaps(name):
            return kernel(**on_the_cpu)

    if not is_virtual():
        return compute(arguments)
    from . import virtual

    with _own_failures_are_gaps(name):
        return virtual.run(name, arguments, compute)


@contextmanager
def _own_failures_are_gaps(kernel: str) -> Iterator[None]:
    """The checker's own failure says nothing about the real kernel."""
    import torch

    from .contract import Rejected

    try:
        yield
    except (Rejected, CheckerFinding, CheckerCannotFollow, torch.cuda.OutOfMemoryError):
        raise
    except Exception as error:
        cannot_follow(f"the flash-attn checker could not compute {kernel}: {error}")


def _no_real_kernel(*args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow("flash-attn's real kernels need a GPU")

"""The flash-attn 2 checker. It replaces the compiled extension; the package's Python layer stays real."""

from __future__ import annotations

from typing import Any, NoReturn

from ...imports import stand_in
from ...kernels.call import KernelCall
from ...kernels.flash_attn import EXTENSION, KERNELS, NAME
from ...mode import is_virtual
from ...reporting import cannot_follow, working_on


def prepare() -> None:
    stand_in(EXTENSION, lambda module: vars(module).update(dict.fromkeys(KERNELS, _no_real_kernel)))


def check(call: KernelCall) -> Any:
    import torch

    from ..contracts import own_failures_are_gaps
    from . import extension, releases

    name = call.name
    kernel = getattr(extension, name)

    def compute(on_the_cpu: dict[str, Any]) -> Any:
        with working_on(NAME, name), own_failures_are_gaps(NAME, name), torch.no_grad():
            return kernel(**on_the_cpu)

    def run(arguments: dict[str, Any]) -> Any:
        if not is_virtual():
            return compute(arguments)
        from . import virtual

        return virtual.run(name, arguments, compute)

    if any(getattr(value, "is_meta", False) for value in call.args):
        cannot_follow("the flash-attn checker needs the values in its tensors, and a shapes-only run has none")
    with own_failures_are_gaps(NAME, name):
        return releases.as_installed(call, kernel, run)


def _no_real_kernel(*args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow("flash-attn's real kernels need a GPU")

"""mamba-ssm, whose one compiled extension is Mamba 1's selective scan. Its other kernels are Triton's."""

from __future__ import annotations

from typing import Any

from ..call import KernelCall
from ..extensions import arguments_of, package_with_extension

NAME = "mamba-ssm"
_INPUTS = ("u", "delta", "A", "B", "C", "D", "z", "delta_bias")
_PARAMETERS = {
    "fwd": (*_INPUTS, "softplus"),
    "bwd": (*_INPUTS, "dout", "x", "out", "dz", "softplus", "recompute_out_z"),
}


def _check(call: KernelCall) -> Any:
    from ..contracts import own_failures_are_unsupported
    from . import extension

    arguments = arguments_of(call, _PARAMETERS[call.name])
    inputs = {name: arguments.pop(name) for name in _INPUTS}
    with own_failures_are_unsupported(NAME, call.name):
        return getattr(extension, call.name)(inputs, **arguments)


PACKAGE = package_with_extension(NAME, "selective_scan_cuda", tuple(_PARAMETERS), _check)

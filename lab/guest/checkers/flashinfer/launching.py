"""Runs a kernel's stand-in on the bytes of its tensors: at once, or at each replay of a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ...kernels.flashinfer import NAME
from ...mode import is_virtual
from ...reporting import current_kernel, working_on
from ..contracts import own_failures_are_gaps
from .modules import Call

Compute = Callable[[], None]


def launch(call: Call, check: Callable[[Call], Compute], *, written: tuple[str, ...]) -> None:
    """`check` gets the call with CPU tensors, follows its indices, and returns the rest of the kernel's work.

    That work is left out if a tensor is too huge to have values, and then the `written` ones have none either.
    """
    tensors = {name: value for name, value in call.arguments.items() if isinstance(value, Tensor)}
    if any(tensor.is_meta for tensor in tensors.values()):
        call.cannot_follow("the tensors of a shapes-only run")
    kernel = current_kernel() or call.symbol

    def work(on_the_cpu: Call, has_values: bool) -> None:
        with working_on(NAME, kernel), own_failures_are_gaps(NAME, on_the_cpu.symbol):
            compute = check(on_the_cpu)
            if has_values:
                compute()

    if not is_virtual():
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            work(call, True)
        return
    from ...device import huge
    from ...device.graphs import run_or_record
    from ...device.host import host_alias, on_host

    with on_host():
        device = tensors[written[0]].device
        for name, tensor in tensors.items():
            if not tensor.is_cuda or tensor.device != device:
                call.cannot_follow(f"{name} on {tensor.device}, since the kernel takes it for memory of its own card")
        data = [tensor for name, tensor in tensors.items() if "workspace" not in name]
        huge.require_values("the FlashInfer checker", [tensor for tensor in data if not tensor.is_floating_point()])
        has_values = huge.pass_on_lack_of_values(data, [tensors[name] for name in written if name in tensors])
        aliases = {name: host_alias(tensor) for name, tensor in tensors.items()}
    on_the_cpu = replace(call, arguments={**call.arguments, **aliases})
    run_or_record(lambda: work(on_the_cpu, has_values))

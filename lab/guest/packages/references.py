"""Runs a package's reference in the place of a compiled kernel, as one launch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch import Tensor

from ..device.host import host_alias
from ..device.launch import Launch
from ..device.tensors import operand_of
from ..internals.torch_names import on_host
from ..reporting import current_kernel, working_on
from ..torch_ops.uninitialised import following_marks
from .contracts import own_failures_are_unsupported

Reference = Callable[[dict[str, Any], bool], None]
"""Takes the arguments with CPU tensors, and whether they have values. It checks the indices in either case."""


def launch_reference(
    checker: str, arguments: Mapping[str, Any], reference: Reference, *, card: int, written: Collection[str],
    scratch: Collection[str] = (),
) -> None:  # fmt: skip
    """The contents of `scratch` arguments do not matter. Integer tensors that are only read decide addresses."""
    kernel = current_kernel() or checker
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    with on_host():
        operands = {name: operand_of(f"`{name}`", tensor) for name, tensor in tensors.items() if name not in scratch}
        reads = {name: operand for name, operand in operands.items() if name not in written}
        launch = Launch(
            kernel,
            card,
            reads=list(reads.values()),
            writes=[operand for name, operand in operands.items() if name in written],
            indices=[operand for name, operand in reads.items() if not tensors[name].is_floating_point()],
        )
        on_the_cpu = {**arguments, **{name: host_alias(tensor) for name, tensor in tensors.items()}}

    def work(has_values: bool) -> None:
        with working_on(kernel), own_failures_are_unsupported(checker, kernel):
            following_marks(reference, on_the_cpu, has_values)

    launch.start(work)

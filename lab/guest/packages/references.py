"""Runs a package's reference in the place of a compiled kernel, as one launch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..device.host import CPU, LOWEST_ADDRESS, host_alias
from ..device.launch import Launch
from ..device.tensors import allocation_at, allocation_of, operand_of
from ..internals.torch_names import on_host, storage_at
from ..memory.allocation import Operand
from ..protocol import ReferenceUsed
from ..reporting import current_kernel, found, send_once, unsupported, working_on
from ..torch_ops.uninitialised import following_marks
from .contracts import own_failures_are_unsupported

Reference = Callable[[dict[str, Any], bool], None]
"""Takes the arguments with CPU tensors, and whether they have values. It checks the indices in either case."""


class Pointer(NamedTuple):
    """A raw address, with the number of elements that the kernel touches there. The reference gets a flat tensor."""

    address: int
    dtype: torch.dtype
    elements: int
    offset: int = 0
    """The elements that it skips first."""


def pointer_into(tensor: Tensor, dtype: torch.dtype, elements: int) -> Pointer:
    """For a kernel that takes a tensor's address, and its dtype and size from another tensor."""
    with on_host():
        allocation_of(tensor)
        return Pointer(tensor.data_ptr(), dtype, elements)


def launch_reference(
    checker: str, arguments: Mapping[str, Any], reference: Reference, *, card: int | None, written: Collection[str],
    scratch: Collection[str] = (), indices: Collection[str] | None = None, indexed: Collection[str] = (),
    chosen: Collection[str] = (),
) -> None:  # fmt: skip
    """The contents of `scratch` arguments do not matter. `card` is None for a function that runs on the host.

    `indices` decide addresses, so they must have values. By default they are the integers that are only read. Of the
    `indexed` tensors, such as caches, it touches only what those choose. It writes its `chosen` outputs even without
    values, as routing and sampling make up legal indices.
    """
    kernel = current_kernel() or checker
    send_once(ReferenceUsed(checker))
    given = {name: value for name, value in arguments.items() if isinstance(value, (Tensor, Pointer))}
    with on_host():
        operands = {name: _operand_of(kernel, name, value) for name, value in given.items() if name not in scratch}
        reads = [name for name in operands if name not in written]
        if indices is None:
            indices = [name for name in reads if not given[name].dtype.is_floating_point]
        launch = Launch(
            kernel,
            card,
            reads=[operands[name] for name in reads],
            writes=[operand for name, operand in operands.items() if name in written],
            indices=[operand for name, operand in operands.items() if name in indices],
            indexed=[operand for name, operand in operands.items() if name in indexed],
            marks_its_outputs=True,
        )
        on_the_cpu = {**arguments, **{name: _alias_of(value) for name, value in given.items()}}

    def work(has_values: bool) -> None:
        with working_on(kernel), own_failures_are_unsupported(checker, kernel):
            if has_values or chosen or any(operands[name].allocation.shadow for name in {*indices} & {*operands}):
                following_marks(reference, on_the_cpu, has_values)
            else:
                # It only checks indices that are all written, and following marks would take most of its time.
                reference(on_the_cpu, has_values)
        if not has_values:
            launch.forget_written_values(but=[operands[name] for name in chosen if name in operands])

    if card is None:
        launch.run_on_the_host(work)
    else:
        launch.start(work)


def launch_on_data(
    checker: str, reference: Callable[..., None], *, card: int | None, reads: Mapping[str, Any],
    writes: Mapping[str, Any],
) -> None:  # fmt: skip
    """For a kernel that takes no indices. `reference` gets the arguments by name, and only if they have values."""

    def compute(on_the_cpu: dict[str, Any], has_values: bool) -> None:
        if has_values:
            reference(**on_the_cpu)

    launch_reference(checker, {**reads, **writes}, compute, card=card, written=tuple(writes), indices=())


def _alias_of(argument: Tensor | Pointer) -> Tensor:
    if not isinstance(argument, Pointer):
        return host_alias(argument)
    address, dtype, elements, offset = argument
    storage = storage_at(address + offset * dtype.itemsize, CPU, elements * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device=CPU).set_(storage, 0, (elements,), (1,))


def _operand_of(kernel: str, name: str, argument: Tensor | Pointer) -> Operand:
    if not isinstance(argument, Pointer):
        return operand_of(f"`{name}`", argument)
    address, dtype, elements, offset = argument
    if address < LOWEST_ADDRESS:
        found("illegal-address", f"{kernel} uses {elements} elements of `{name}`, which has no memory", argument=name)
    allocation = allocation_at(address)
    if allocation is None:
        unsupported(f"{kernel} is given an address for `{name}` that lies in no tensor that the virtual GPU knows")
    if address % dtype.itemsize:
        found("misaligned-address", f"`{name}` of {kernel} is not aligned for {dtype}", argument=name)
    room = (allocation.end - address) // dtype.itemsize
    if 0 < room < offset + elements:
        message = f"{kernel} uses {offset + elements} elements of `{name}`, which has {room}"
        found("illegal-address", message, argument=name)
    start = address + offset * dtype.itemsize
    return Operand(f"`{name}`", start, start + elements * dtype.itemsize, allocation)

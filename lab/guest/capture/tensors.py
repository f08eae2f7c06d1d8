"""Describes a tensor: its place in its storage, and the values that decide addresses."""

from __future__ import annotations

from contextlib import suppress

import torch

from ..internals.torch_names import has_memory, on_host
from ..protocol.calls import Opaque, Tensor
from ..settings import SETTINGS

MOST_VALUES = 1 << 16


def describe_tensor(tensor: torch.Tensor, *, with_floats: bool) -> Tensor | Opaque:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if not is_plain or not has_memory(tensor):
        return Opaque(type(tensor).__name__)
    values = bounds = None
    if (with_floats or not tensor.is_floating_point()) and tensor.numel() and not tensor.is_complex():
        # After a fault, a card answers every call with an error. That is for the job to find out.
        with suppress(RuntimeError):
            values, bounds = _virtual_values(tensor) if SETTINGS.card and tensor.is_cuda else _values(tensor)
    return Tensor(
        list(tensor.shape), list(tensor.stride()), int(tensor.storage_offset()),
        tensor.untyped_storage().nbytes() // tensor.element_size(), str(tensor.dtype), tensor.device.type,
        tensor.requires_grad, id(tensor), values, bounds,
    )  # fmt: skip


def _values(tensor: torch.Tensor) -> tuple[list[float] | None, list[float] | None]:
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return None, None
    if tensor.numel() > MOST_VALUES:
        return None, [tensor.min().item(), tensor.max().item()]
    values = tensor.detach().flatten().tolist()
    return values, [min(values), max(values)]


def _virtual_values(tensor: torch.Tensor) -> tuple[list[float] | None, list[float] | None]:
    """Looking at uninitialised memory through the virtual GPU would be a finding, so this reads an alias."""
    from ..device.host import LOWEST_ADDRESS, quick_alias
    from ..device.marks import origin_of_marks
    from ..device.tensors import known_allocation_of

    with on_host():
        allocation = known_allocation_of(tensor)
        if tensor.data_ptr() < LOWEST_ADDRESS or (allocation and not allocation.has_values) or origin_of_marks(tensor):
            return None, None
        return _values(quick_alias(tensor))

"""Describes a tensor: its place in its storage, and the values that decide addresses."""

from __future__ import annotations

from contextlib import suppress

import torch

from ..mode import is_virtual
from ..protocol.calls import Opaque, Tensor

MOST_VALUES = 1 << 16


def describe_tensor(tensor: torch.Tensor, *, with_floats: bool) -> Tensor | Opaque:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if not is_plain or tensor.is_nested or not torch._C._has_storage(tensor):
        return Opaque(type(tensor).__name__)
    values = bounds = None
    if (with_floats or not tensor.is_floating_point()) and tensor.numel() and not tensor.is_complex():
        # After a fault, a card answers every call with an error. That is for the job to find out.
        with suppress(RuntimeError):
            values, bounds = _virtual_values(tensor) if is_virtual() and tensor.is_cuda else _values(tensor)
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
    """Read behind the virtual GPU's back, for which a look at unwritten memory would be a finding."""
    from ..device.contents import MARKS, contents_of
    from ..device.host import on_host, quick_alias

    contents = contents_of(tensor)
    if not contents.has_values:
        return None, None
    with on_host():
        values, bounds = _values(quick_alias(tensor))
    is_unwritten = contents.origin and bounds and MARKS[tensor.element_size()] in bounds
    return (None, None) if is_unwritten else (values, bounds)

"""Moves a CPU kernel's results into device memory, laid out as the CUDA kernel would have left them."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import torch

from ..device.host import quick_alias
from ..device.marks import mark_written
from ..device.tensors import allocate
from ..reporting import unsupported
from .schemas import Schema


class Layout(NamedTuple):
    """All that there is to a tensor, apart from its values."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def layouts_of(result: Any, keep: bool = False) -> Any:
    """The same structure as `result`, with a layout, or else None, for each item.

    With `keep`, a tensor stands for its own layout, and `to_device` writes to it.
    """
    if isinstance(result, (list, tuple)):
        return [layouts_of(item, keep) for item in result]
    if not isinstance(result, torch.Tensor) or not _is_dense(result):
        return None
    if any(stride == 0 and size > 1 for size, stride in zip(result.shape, result.stride())):
        return None
    return result if keep else Layout(result.shape, result.stride(), result.dtype, result.device)


def to_device(schema: Schema, result: Any, layouts: Any, device: torch.device, written: dict[int, Any]) -> Any:
    """`written` has the caller's own tensors, by the id of their aliases. Those are returned as they are."""
    if isinstance(result, torch.Tensor):
        if id(result) in written:
            return written[id(result)]
        if _is_dense(result):
            return _copy_to_device(result, layouts, device)
        if result.is_quantized:
            unsupported(f"the virtual GPU has no quantized tensors, and {schema} makes one")
        return result.to(device)
    if isinstance(result, (list, tuple)):
        if not isinstance(layouts, list) or len(layouts) != len(result):
            layouts = [None] * len(result)
        items = [to_device(schema, item, layout, device, written) for item, layout in zip(result, layouts)]
        return items if isinstance(result, list) else tuple(items)
    return result


def write_back(tensor: torch.Tensor, alias: torch.Tensor) -> None:
    """Give an `out` argument the shape and values of its alias, if the kernel changed the alias's shape or place."""
    if alias.shape == tensor.shape and alias.data_ptr() == tensor.data_ptr():
        return
    values = alias.clone()
    if values.shape != tensor.shape:
        tensor.resize_(values.shape).as_strided_(values.shape, values.stride())
    quick_alias(tensor).copy_(values)
    mark_written(tensor)


def fill_in(schema: Schema, targets: Any, values: Any) -> None:
    """Copy the results of a replayed call into the tensors that the capture returned."""
    if isinstance(targets, (list, tuple)):
        for target, value in zip(targets, values):
            fill_in(schema, target, value)
    elif isinstance(targets, torch.Tensor) and isinstance(values, torch.Tensor) and values.numel():
        if targets.shape != values.shape:
            unsupported(f"the virtual GPU cannot replay {schema}, whose results have other shapes on the CPU")
        targets.copy_(values)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_quantized and not tensor.is_nested


def _copy_to_device(values: torch.Tensor, layout: Any, device: torch.device) -> torch.Tensor:
    # Results that only serve the backward kernel can have another shape on the CPU, whose backward kernel gets them.
    if layout is not None and not isinstance(layout, list) and layout.shape == values.shape:
        tensor = allocate(*layout) if type(layout) is Layout else layout
    else:
        tensor = allocate(values.shape, torch.empty_like(values, device="meta").stride(), values.dtype, device)
    is_same_bytes = tensor.dtype is values.dtype and not values.is_conj() and not values.is_neg()
    if is_same_bytes and tensor.is_contiguous() and values.is_contiguous():
        ctypes.memmove(tensor.data_ptr(), values.data_ptr(), values.nbytes)
    elif tensor.is_cuda:
        quick_alias(tensor).copy_(values)
    else:
        tensor.copy_(values)
    return tensor

"""Replaces the tensors among a launch's arguments by where they lie, which is all that a kernel is told of them.

A CUDA graph repeats a launch on the same addresses, and keeps no tensor alive.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import torch
from triton.runtime.jit import TensorWrapper, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from ...mode import is_virtual
from .values import Unfollowable


class NotOnTheGpu(Exception):
    """Triton's own launcher refuses this argument too."""


@dataclass(frozen=True)
class Placement:
    """A tensor's place in its storage. `offset` and `extent` are in bytes."""

    pointer_type: str
    storage: int
    """The storage's address. For a tensor without values, a number that tells its storage from others."""
    storage_bytes: int
    offset: int
    extent: int
    element_bytes: int
    has_values: bool


def placed(name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        items = [placed(f"{name}[{index}]", item) for index, item in enumerate(value)]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, TensorDescriptor):
        descriptor = copy.copy(value)
        descriptor.base = placed(name, value.base)
        return descriptor
    if hasattr(value, "data_ptr"):
        tensor = value.base if isinstance(value, TensorWrapper) else value
        _require_reachable(name, tensor)
        return _placement(tensor, mangle_type(value))
    return value


def is_on_the_device(tensor: Any) -> bool:
    return bool(tensor.device.type == ("cuda" if is_virtual() else "cpu"))


def _require_reachable(name: str, tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise Unfollowable(f"takes as `{name}` something other than a torch tensor")
    if is_on_the_device(tensor) or (tensor.is_meta and not is_virtual()):
        return
    if not tensor.is_cpu:
        raise Unfollowable(f"takes as `{name}` a tensor on the device {tensor.device}")
    # A null pointer is passed on unchecked, and a card can read pinned memory.
    if tensor.data_ptr() and not tensor.is_pinned():
        raise NotOnTheGpu(f"Pointer argument (`{name}`) cannot be accessed from Triton (cpu tensor?)")


def _placement(tensor: Any, pointer_type: str) -> Placement:
    storage, size = tensor.untyped_storage(), tensor.element_size()
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    return Placement(
        pointer_type=pointer_type,
        storage=storage._cdata if tensor.is_meta else storage.data_ptr(),
        storage_bytes=storage.nbytes(),
        offset=tensor.storage_offset() * size,
        extent=(last + 1) * size if tensor.numel() else 0,
        element_bytes=size,
        has_values=not tensor.is_meta,
    )

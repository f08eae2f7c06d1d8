"""The interpreter's values, and three marks that the checker carries along with them.

unknown   It depends on a tensor that has no values. An unknown boolean is true wherever it may be.
anchor    Which tensor a pointer came from: an argument's key, or an address that was read from memory.
          One number for all lanes, or one for each.
exact     What an integer or pointer would be if no 32-bit step had wrapped. Absent if none has.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, _convert_float, _get_np_dtype

Array = Any
Handle = Any
Type = Any

UNKNOWN, ANCHOR, EXACT = "unknown", "anchor", "exact"

# Linux loads a program no lower, so a smaller integer is not an address.
LOWEST_ADDRESS = 1 << 22

_TORCH_FLOATS = {"fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


class Unfollowable(Exception):
    """Its message continues "the kernel …"."""


@cache
def _numpy_type(name: str) -> Any:
    return _get_np_dtype(tl.dtype(name))


def numpy_type(dtype: Type) -> Any:
    return np.dtype(np.uint64) if dtype.is_ptr() else _numpy_type(dtype.name)


def numbers(value: Handle) -> Array:
    """The interpreter keeps narrow floats as raw bits, and would do its arithmetic on those."""
    name = value.dtype.name
    if name == "bf16":
        return (value.data.astype(np.uint32) << 16).view(np.float32)
    if name == "fp16":
        return value.data.astype(np.float32)
    if name in _TORCH_FLOATS:
        return torch.from_numpy(value.data.copy()).view(_TORCH_FLOATS[name]).float().numpy()
    if name.startswith("fp8"):
        return _convert_float(value.data, value.dtype, tl.float32, None).view(np.float32)
    return value.data


def stored(data: Array, dtype: Type) -> Array:
    """The inverse of `numbers`, rounding to the nearest even as a GPU does."""
    name = dtype.name
    if name == "bf16":
        single = data.astype(np.float32, copy=False)
        bits = single.view(np.uint32)
        return np.where(np.isnan(single), 0x7FFF, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
    if name in _TORCH_FLOATS:
        narrow = _TORCH_FLOATS[name]
        largest = torch.finfo(narrow).max
        return torch.from_numpy(data.astype(np.float32)).clamp(-largest, largest).to(narrow).view(torch.uint8).numpy()
    if name.startswith("fp8"):
        return _convert_float(data.astype(np.float32), tl.float32, dtype, None).view(np.uint8)
    return data.astype(numpy_type(dtype), copy=False)


def is_unknown(*values: Handle) -> bool:
    return any(UNKNOWN in value.attr for value in values)


def unknown(shape: tuple[int, ...], dtype: Type) -> Handle:
    return TensorHandle(np.full(shape, dtype.is_bool(), numpy_type(dtype)), dtype, {UNKNOWN: True})


def computed(data: Array, dtype: Type, *sources: Handle) -> Handle:
    """A new value. Of the marks, it takes only `unknown`."""
    return unknown(data.shape, dtype) if is_unknown(*sources) else TensorHandle(stored(data, dtype), dtype)


def exact(value: Handle) -> Array:
    return value.attr[EXACT] if EXACT in value.attr else value.data.astype(np.int64)


def with_exact(value: Handle, unwrapped: Array) -> Handle:
    if UNKNOWN not in value.attr and (unwrapped != value.data.astype(np.int64, copy=False)).any():
        value.attr[EXACT] = unwrapped
    return value


def anchors(value: Handle) -> Array:
    return np.broadcast_to(np.asarray(value.attr.get(ANCHOR, 0), np.int64), value.data.shape)


def moved(move: Callable[..., Array], *values: Handle) -> Handle:
    """Lanes change places, and their marks go with them."""
    result = TensorHandle(move(*[value.data for value in values]), values[0].dtype.scalar)
    marks = {mark for value in values for mark in value.attr}
    if UNKNOWN in marks:
        result.attr[UNKNOWN] = True
    if EXACT in marks:
        result.attr[EXACT] = move(*map(exact, values))
    if ANCHOR in marks:
        first = values[0].attr.get(ANCHOR)
        is_shared = isinstance(first, int) and all(value.attr.get(ANCHOR) is first for value in values)
        result.attr[ANCHOR] = first if is_shared else move(*map(anchors, values))
    return result

"""Follows page indices into the cache. The kernels trust them, and read or write wherever they lead."""

from __future__ import annotations

import torch
from torch import Tensor

from ...device.marks import origin_of_marks
from ...device.tensors import known_allocation_of
from ...internals.torch_names import on_host
from ...reporting import found
from ..contracts import require, require_written_indices
from .modules import Call

_HND = 1


def require_int32(call: Call, name: str) -> None:
    tensor = call[name]
    if tensor.dtype != torch.int32:
        is_refused = f"CHECK_INPUT_TYPE({name}, dl_int32)" in call.source
        require(not is_refused, f"{name} is {tensor.dtype}, but must be torch.int32")
    if tensor.dtype != torch.int32 or tensor.dim() != 1 or not tensor.is_contiguous():
        call.unsupported(f"a {name} that is no contiguous list of int32, which is what the native code takes it for")


def entries(call: Call, name: str, start: int, stop: int, reader: str) -> list[int]:
    """These entries of an index tensor. `reader` says what makes the kernel read them."""
    if name not in call.tables:
        require_int32(call, name)
        with on_host():
            call.tables[name] = call[name].numpy(), origin_of_marks(call[name]) is not None
    (table, has_marks), size = call.tables[name], len(call.tables[name][0])
    if start < stop and (start < 0 or stop > size):
        outside = start if start < 0 else stop - 1
        found("illegal-address", f"{reader} needs {name}[{outside}], but that has {size} entries", argument=name)
    if has_marks and known_allocation_of(call[name]).has_unwritten(*_bytes_of(call[name], start, stop)):  # type: ignore[union-attr]
        require_written_indices(name, call[name][start:stop])
    return list(table[start : max(start, stop)].tolist())


def _bytes_of(table: Tensor, start: int, stop: int) -> tuple[int, int]:
    return table.data_ptr() + start * table.element_size(), table.data_ptr() + stop * table.element_size()


def caches_of(call: Call, layout: int) -> tuple[Tensor, Tensor]:
    """The keys and the values, each as (pages, tokens, heads, size)."""
    k, v = call["paged_k_cache"], call["paged_v_cache"]
    if k.dim() != 4 or k.shape[1:3] != v.shape[1:3] or k.stride(-1) != 1 or v.stride(-1) != 1:
        call.unsupported("caches that differ in shape, or whose last dimension is not contiguous")
    if k.stride() != v.stride() and "PAGED_KV_STRIDE_MODE" not in call.source:
        call.unsupported("caches whose strides differ")
    return (k.transpose(1, 2), v.transpose(1, 2)) if layout == _HND else (k, v)


def check_pages(name: str, first_slot: int, pages: list[int], count: int, request: int) -> None:
    if not pages or (min(pages) >= 0 and max(pages) < count):
        return
    for slot, page in enumerate(pages, first_slot):
        if not 0 <= page < count:
            message = f"{name}[{slot}] names page {page} for request {request}, but the cache has {count} pages"
            found("illegal-address", message, argument=name)


def rows_in(pages: list[int], keys: range, page_size: int) -> tuple[Tensor, Tensor]:
    """The page of each key and its place there. `pages` begins with that of the first key."""
    positions = torch.arange(len(keys)) + keys.start % page_size
    return torch.tensor(pages, dtype=torch.int64)[positions // page_size], positions % page_size

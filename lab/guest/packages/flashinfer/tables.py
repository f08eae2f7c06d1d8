"""The small kernels around paged attention, which fill the cache and prepare its tables."""

from __future__ import annotations

import math

import torch

from ...reporting import found
from ..contracts import check_alignment, require
from .launching import Compute, launch
from .modules import Call
from .pages import caches_of, check_pages, entries
from .requests import check_length


def append(call: Call) -> None:
    launch(call, _check_append, written=("paged_k_cache", "paged_v_cache"))


def pages_to_offsets(call: Call) -> None:
    launch(call, _check_offsets, written=("vector_sparse_offsets",))


def pack_masks(call: Call) -> None:
    launch(call, _check_masks, written=("y",))


def _check_append(call: Call) -> Compute:
    (k, v), keys, values = caches_of(call, call["layout"]), call["append_key"], call["append_value"]
    tokens, batch = len(keys), len(call["kv_last_page_len"])
    require(len(call["kv_indptr"]) == batch + 1, f"kv_indptr must have {batch + 1} entries")
    for name in ("batch_indices", "positions"):
        require(len(call[name]) == tokens, f"{name} must have an entry for each of the {tokens} keys")
    alike = all(new.shape == (tokens, *k.shape[2:]) and new.stride(-1) == 1 for new in (keys, values))
    if not alike or {keys.dtype, values.dtype, v.dtype} != {k.dtype} or k.element_size() > 2 or k.shape != v.shape:
        call.unsupported("new keys or values whose shape or dtype is not that of the cache")
    if k.shape[3] not in (64, 128, 256) or not k.is_floating_point():
        call.unsupported(f"the head size {k.shape[3]} in {k.dtype}")
    threads = k.shape[2] * min(k.shape[3] * k.element_size() // 16, 32)
    require(threads <= 1024, f"invalid configuration argument: {k.shape[2]} heads need a block of {threads} threads")
    requests, positions = (entries(call, name, 0, tokens, "the new keys") for name in ("batch_indices", "positions"))
    pages = []
    for request, position in zip(requests, positions):
        if request < 0 or position < 0:
            call.unsupported("a new key whose request or position is below zero")
        (start,) = entries(call, "kv_indptr", request, request + 1, f"request {request}")
        slot = start + position // k.shape[1]
        pages += entries(call, "kv_indices", slot, slot + 1, f"position {position} of request {request}")
        check_pages("kv_indices", slot, pages[-1:], len(k), request)
    check_alignment(append_key=keys, append_value=values, paged_k_cache=k, paged_v_cache=v)

    def compute() -> None:
        rows = torch.tensor(pages, dtype=torch.int64), torch.tensor(positions, dtype=torch.int64) % k.shape[1]
        for cache, new in ((k, keys), (v, values)):
            cache.view(torch.uint8)[rows] = new.view(torch.uint8)

    return compute


def _check_offsets(call: Call) -> Compute:
    batch, page_size, offsets = call["batch_size"], call["block_size"], call["vector_sparse_offsets"]
    indptr = entries(call, "block_sparse_indptr", 0, batch + 1, "the batch")
    starts, lengths = (entries(call, name, 0, batch, "the batch") for name in ("vector_sparse_indptr", "kv_len_arr"))
    for request, (start, length) in enumerate(zip(starts, lengths)):
        slots, positions = range(*indptr[request : request + 2]), torch.arange(max(length, 0))
        stop = slots.start + math.ceil(length / page_size)
        pages = entries(call, "block_sparse_indices", slots.start, stop, f"request {request}")
        check_length(call, request, slots, length, page_size)
        if start + length > len(offsets):
            message = f"the batch has {start + length} keys, but the wrapper's buffer for them holds {len(offsets)}"
            found("illegal-address", message, argument="vector_sparse_offsets")
        first_rows = torch.tensor(pages, dtype=torch.int64)[positions // page_size] * call["stride_block"]
        offsets[start : start + length] = first_rows + positions % page_size * call["stride_n"]
    return lambda: None


def _check_masks(call: Call) -> Compute:
    bits, packed = call["x"], call["y"]
    require(call["bitorder"] in ("big", "little"), "bitorder must be 'big' or 'little'")
    count = len(call["input_indptr"])
    edges, starts = (entries(call, name, 0, count, "the batch") for name in ("input_indptr", "output_indptr"))
    if bits.dim() != 1 or not bits.is_contiguous() or edges != sorted(edges) or edges[0] < 0:
        call.unsupported("a mask that is not flat, or an indptr that falls")
    if edges[-1] > max(len(bits), edges[0]):
        found("illegal-address", f"the batch needs a mask of {edges[-1]} entries, but it has {len(bits)}", argument="x")

    def compute() -> None:
        shifts = torch.arange(8) if call["bitorder"] == "little" else 7 - torch.arange(8)
        for first, end, start in zip(edges, edges[1:], starts):
            padded = torch.nn.functional.pad(bits[first:end].long(), (0, (first - end) % 8)).view(-1, 8)
            packed[start : start + len(padded)] = (padded << shifts).sum(1)

    return compute

"""Finds the keys of each request as the paged kernels do, and reports where that leads them outside a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...reporting import found
from .modules import Call
from .pages import check_pages, entries
from .planning import Plan

_INDICES = "paged_kv_indices"


@dataclass(frozen=True)
class Request:
    """One sequence that has queries."""

    index: int
    queries: slice
    length: int
    keys: range
    """Its last keys, as far back as they are read."""
    pages: Sequence[int]
    """The pages of those keys."""
    places: Sequence[int] | None = None
    """Set if each key has a page of its own in that list, with this place in it."""


def rows_of(requests: list[Request], page_size: int) -> tuple[Tensor, Tensor]:
    """The page and the place of each key, for requests that read equally many."""
    pages, places = [], []
    for request in requests:
        positions = np.arange(len(request.keys)) + request.keys.start % page_size
        own = np.array(request.pages, np.int64)
        pages.append(own[positions // page_size] if request.places is None else own)
        places.append(positions % page_size if request.places is None else np.array(request.places, np.int64))
    return torch.from_numpy(np.stack(pages)), torch.from_numpy(np.stack(places))


@dataclass(frozen=True)
class _Span:
    """A request's entries of the page indices, and how many keys it is said to have there."""

    index: int
    queries: slice
    slots: range
    length: int


def requests_of(call: Call, plan: Plan, k: Tensor, v: Tensor) -> list[Request]:
    """`k` and `v` are (pages, tokens, heads, size)."""
    page_count, page_size = min(len(k), len(v)), k.shape[1]
    is_hopper = plan.kv_lengths is not None
    if is_hopper and "page_stride" not in call.source:
        return [_by_offsets(call, span, k, page_count) for span in _spans(call, plan, plan.kv_indptr, page_size)]
    indptr = plan.kv_indptr if is_hopper else entries(call, "paged_kv_indptr", 0, plan.batch + 1, "the plan")
    if not is_hopper and "qo_indptr" in call.arguments and call["paged_kv_indptr"][-1] < indptr[-1]:
        call.unsupported("a paged_kv_indptr that goes on past the batch, since its last entry limits all reads")
    spans = _spans(call, plan, indptr, page_size)
    # An access outside a tensor comes first, since it explains more than a length that is wrong.
    read = [_pages_read(call, plan, span, page_size, page_count) for span in spans]
    for span in spans:
        check_length(call, span.index, span.slots, span.length, page_size)
    for span in spans if not is_hopper else ():
        if len(span.slots) != plan.kv_indptr[span.index + 1] - plan.kv_indptr[span.index]:
            call.unsupported(f"another number of pages for request {span.index} than its plan had")
        if span.slots and span.length <= (len(span.slots) - 1) * page_size:
            call.unsupported(f"an empty last page for request {span.index}; its length must be 1 to {page_size}")
    return [Request(span.index, span.queries, span.length, keys, pages) for span, (keys, pages) in zip(spans, read)]


def check_length(call: Call, request: int, slots: range, length: int, page_size: int) -> None:
    """Keys past a request's own pages are taken from those of the next, or from the start of the cache."""
    if slots.stop < slots.start or slots.start < 0:
        message = f"paged_kv_indptr goes from {slots.start} to {slots.stop} for request {request}"
        found("wrong-result", f"{message}, so the kernel reads keys outside its pages", argument="paged_kv_indptr")
    if length and not slots:
        # Servers pad a batch in this way, and never look at those outputs.
        call.unsupported(f"{length} keys and no pages for request {request}")
    if not 0 <= length <= len(slots) * page_size:
        last = length - (len(slots) - 1) * page_size
        message = f"the last page of request {request} is said to hold {last} keys, but a page holds {page_size}"
        found("wrong-result", message, argument="paged_kv_last_page_len")


def _spans(call: Call, plan: Plan, indptr: list[int], page_size: int) -> list[_Span]:
    spans = []
    for index in range(plan.batch):
        queries, slots = slice(*plan.qo_indptr[index : index + 2]), range(*indptr[index : index + 2])
        if queries.start == queries.stop:
            continue
        length = 0
        if plan.kv_lengths is not None:
            length = plan.kv_lengths[index]
        elif slots:
            (last,) = entries(call, "paged_kv_last_page_len", index, index + 1, f"request {index}")
            length = (len(slots) - 1) * page_size + last
        spans.append(_Span(index, queries, slots, length))
    return spans


def _first_in_window(call: Call, span: _Span) -> int:
    window = call["window_left"]
    return max(0, span.length - (span.queries.stop - span.queries.start) - window) if window >= 0 else 0


def _pages_read(call: Call, plan: Plan, span: _Span, page_size: int, page_count: int) -> tuple[range, list[int]]:
    """The keys that the kernel is sure to read, and their pages."""
    is_hopper = plan.kv_lengths is not None
    first = _first_in_window(call, span) if plan.window is not None or is_hopper else 0
    if span.length <= 0 or (span.slots.start < 0 and not is_hopper):
        return range(0), []
    start, stop = span.slots.start + first // page_size, span.slots.start + (span.length - 1) // page_size + 1
    # Only Hopper's kernel reads past the end of paged_kv_indptr.
    pages = entries(call, _INDICES, start, stop if is_hopper else min(stop, span.slots.stop), f"request {span.index}")
    check_pages(_INDICES, start, pages, page_count, span.index)
    if is_hopper:
        _require_valid_before_window(call, span, call[_INDICES][span.slots.start : start], page_count)
    return range(first, span.length), pages


def _by_offsets(call: Call, span: _Span, k: Tensor, page_count: int) -> Request:
    """Older releases give Hopper's kernel an offset for each key, counted in rows of the cache."""
    first, rows_per_page = span.slots.start + _first_in_window(call, span), k.stride(0) // k.stride(1)
    if k.stride(0) % k.stride(1):
        call.unsupported("a cache whose pages lie no whole number of rows apart")
    offsets = entries(call, _INDICES, first, span.slots.start + span.length, f"request {span.index}")
    pages = [offset // rows_per_page for offset in offsets]
    for page in pages:
        if not 0 <= page < page_count:
            message = f"{_INDICES} names page {page} for request {span.index}, but the cache has {page_count} pages"
            found("illegal-address", message, argument=_INDICES)
    _require_valid_before_window(call, span, call[_INDICES][span.slots.start : first] // rows_per_page, page_count)
    check_length(call, span.index, span.slots, span.length, 1)
    keys, places = range(span.length - len(offsets), span.length), [offset % rows_per_page for offset in offsets]
    return Request(span.index, span.queries, span.length, keys, pages, places)


def _require_valid_before_window(call: Call, span: _Span, pages: Tensor, page_count: int) -> None:
    if ((pages < 0) | (pages >= page_count)).any():
        call.unsupported(f"an absent page before the window of request {span.index}, which a whole tile may reach")

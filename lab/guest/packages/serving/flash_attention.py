"""The forward pass of the servers' own builds of FlashAttention 2 and 3, over packed tokens or a paged cache."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...device.marks import origin_of_marks
from ...reporting import current_kernel, unsupported
from .. import attention
from ..attention import Options
from ..contracts import check_alignment, written_integers
from ..flash_attn import contract, packing
from .launching import check_room, launched


def version_2(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor,
    seqused_k: Tensor | None, block_table: Tensor | None, alibi_slopes: Tensor | None, max_seqlen_q: int,
    max_seqlen_k: int, softmax_scale: float, is_causal: bool, window_size_left: int, window_size_right: int,
    softcap: float,
) -> list[Tensor]:  # fmt: skip
    options = Options(softmax_scale, is_causal, window_size_left, window_size_right, softcap)
    # With lengths and pages, the kernel has no use for this, and vLLM passes one that is uninitialised.
    starts = None if seqused_k is not None and block_table is not None else cu_seqlens_k
    return _launch(q, k, v, out, options, (max_seqlen_q, max_seqlen_k), alibi_slopes=alibi_slopes,
        cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=starts, seqused_k=seqused_k, block_table=block_table)  # fmt: skip


def version_3(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, cu_seqlens_q: Tensor | None, cu_seqlens_k: Tensor | None,
    seqused_k: Tensor | None, page_table: Tensor | None, max_seqlen_q: int | None, max_seqlen_k: int | None,
    softmax_scale: float | None, is_causal: bool, window_size_left: int, window_size_right: int, softcap: float,
    s_aux: Tensor | None = None, sinks: Tensor | None = None, cp_world_size: int = 1,
    q_descale: object = None, k_descale: object = None, v_descale: object = None, is_rotary_interleaved: bool = False,
    scheduler_metadata: object = None, cu_seqlens_k_new: object = None,
) -> list[Tensor | None]:  # fmt: skip
    """The schedule only divides the work. The other unused arguments go with features that are refused."""
    if cu_seqlens_q is None or cp_world_size > 1 or (cu_seqlens_k is None and page_table is None):
        unsupported(f"{current_kernel()} is checked only for packed queries, and without context parallelism")
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    options = Options(scale, is_causal, window_size_left, window_size_right, softcap)
    stated = max_seqlen_q, max_seqlen_k if page_table is None else math.inf
    results = _launch(q, k, v, out, options, stated, sinks=sinks if s_aux is None else s_aux,
        cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k, seqused_k=seqused_k, block_table=page_table)  # fmt: skip
    # The last two are the partial results of a kernel that splits the keys.
    return [*results, q.new_empty(0), q.new_empty(0)]


def _launch(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, options: Options, stated: tuple[Any, Any], **tensors: Any
) -> list[Tensor]:
    if {q.dtype, k.dtype, v.dtype} not in ({torch.float16}, {torch.bfloat16}):
        unsupported(f"{current_kernel()} is checked only for 16-bit floats, and has {q.dtype} and {k.dtype}")
    out = q.new_empty(*q.shape[:-1], v.shape[-1]) if out is None else out
    softmax_lse = q.new_empty(q.shape[1], len(q), dtype=torch.float32)
    _attend(q, k, v, out, softmax_lse, options, stated, **tensors)
    return [out, softmax_lse]


@launched("out", "softmax_lse", indexed=("k", "v"))
def _attend(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, softmax_lse: Tensor, options: Options, stated: tuple[Any, Any], *,
    cu_seqlens_q: Tensor, cu_seqlens_k: Tensor | None, seqused_k: Tensor | None, block_table: Tensor | None,
    alibi_slopes: Tensor | None = None, sinks: Tensor | None = None, has_values: bool,
) -> None:  # fmt: skip
    batch = len(cu_seqlens_q) - 1
    queries = packing.spans_in("cu_seqlens_q", cu_seqlens_q, batch)
    packing.check_within("cu_seqlens_q", queries, "q", len(q))
    packing.check_apart("cu_seqlens_q", queries)
    # The kernels leave a sequence without queries before they look at its keys.
    keys = [span if asking else range(0) for span, asking in zip(_keys(cu_seqlens_k, seqused_k, batch), queries)]
    if block_table is None:
        packing.check_within("cu_seqlens_k", keys, "k", min(len(k), len(v)))
    else:
        keys = [range(contract.first_key_seen(len(a), len(b), options), len(b)) for a, b in zip(queries, keys)]
        _check_pages(keys, block_table, k if len(k) <= len(v) else v)
    for side, spans, most in zip("qk", (queries, keys), stated):
        if (longest := max(map(len, spans), default=0)) > most:
            unsupported(f"max_seqlen_{side} is {most} for {longest} tokens, and {current_kernel()} may skip the rest")
    check_alignment(q=q, k=k, v=v)
    lengths = [(len(asking), len(seen)) for asking, seen in zip(queries, keys)] if has_values else []
    for numbers in attention.batches_of(lengths, one_by_one=alibi_slopes is not None):
        rows, positions = (_tokens_of([spans[each] for each in numbers]) for spans in (queries, keys))
        cached: Any = positions
        if block_table is not None:
            cached = block_table[torch.tensor(numbers)[:, None], positions // k.shape[1]], positions % k.shape[1]
        slopes = alibi_slopes[numbers[0]] if alibi_slopes is not None and alibi_slopes.dim() == 2 else alibi_slopes
        result, sums = attention.forward_of_batch(q[rows], k[cached], v[cached], replace(options, slopes=slopes))
        if sinks is not None:
            with_sinks = torch.logaddexp(sums, sinks.float())
            result, sums = result * (sums - with_sinks).exp().nan_to_num()[..., None], with_sinks
        out[rows], softmax_lse.T[rows] = result.to(out.dtype), sums


def _tokens_of(spans: list[range]) -> Tensor:
    return torch.tensor([span.start for span in spans])[:, None] + torch.arange(len(spans[0]))


def _keys(cu_seqlens_k: Tensor | None, seqused_k: Tensor | None, batch: int) -> list[range]:
    spans = [range(0)] * batch if cu_seqlens_k is None else packing.spans_in("cu_seqlens_k", cu_seqlens_k, batch)
    if seqused_k is None:
        return spans
    check_room("seqused_k", seqused_k, batch, "entries")
    lengths = written_integers("seqused_k", seqused_k[:batch])
    return [range(span.start, span.start + length) for span, length in zip(spans, lengths)]


def _check_pages(keys: list[range], block_table: Tensor, cache: Tensor) -> None:
    """A full batch is checked at once. flash-attn's checker then looks into each sequence that may be at fault."""
    check_room("block_table", block_table, len(keys), "rows")
    size, width = cache.shape[1], block_table.shape[1]
    first, end = torch.tensor([(span.start // size, -(-span.stop // size) if span else 0) for span in keys]).T
    columns = torch.arange(min(width, int(end.max())))
    pages = block_table[: len(keys), : len(columns)]
    is_suspect = torch.ones(len(keys), dtype=torch.bool)
    if not origin_of_marks(pages):
        is_read = (columns >= first[:, None]) & (columns < end[:, None])
        is_suspect = (is_read & ((pages < 0) | (pages >= len(cache)))).any(1) | (end > width)
    for index in is_suspect.nonzero()[:, 0].tolist():
        contract.paged_rows(index, keys[index], block_table, cache)


@launched("out", "lse")
def merge(
    out: Tensor, lse: Tensor | None, first: Tensor, first_lse: Tensor, second: Tensor, second_lse: Tensor, /,
    base: float = math.e,
) -> None:  # fmt: skip
    """Joins the attention over two parts of the keys. Each log-sum-exp is (tokens, heads)."""
    # flash-attn gives +inf for a part without keys.
    sums = torch.stack([first_lse, second_lse]).float().nan_to_num(math.nan, -1e30, -1e30) * math.log(base)
    shares = sums.softmax(0)[..., None]
    out.copy_(first * shares[0] + second * shares[1])
    if lse is not None:
        lse.copy_(sums.logsumexp(0) / math.log(base))

"""Attention over one sequence, in float32, with flash-attn's conventions. Tensors are (tokens, heads, size).

The backward pass is written out because autograd is off inside a torch operator.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..device.marks import is_wholly_marked
from ..internals.torch_names import attention_on_the_cpu

# Scores held at once (64 MB), so that memory grows with the length of a sequence and not with its square.
BLOCK_ELEMENTS = 1 << 24
_TOKENS_IN_A_BATCH = 1 << 13
_LONG = 128


@dataclass(frozen=True)
class Options:
    scale: float
    causal: bool
    window_left: int
    window_right: int
    softcap: float
    dropout: float = 0.0
    seed: int = 0
    slopes: Tensor | None = None
    aligns_first_tokens: bool = False
    """Whether the first query lines up with the first key. Otherwise the last lines up with the last."""
    mask: Tensor | None = None
    """Which keys each query may see, as (queries, keys)."""


@dataclass(frozen=True)
class _Block:
    """Some rows of the attention matrix, as (heads, rows, keys)."""

    rows: slice
    scores: Tensor
    kept: Tensor | float
    softcap_slope: Tensor | float


def forward(q: Tensor, k: Tensor, v: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """The output, and the log-sum-exp of the scores as (heads, tokens)."""
    q, k, v = (_by_head(tensor, q.shape[1]) for tensor in (q, k, v))
    if k.numel() and is_wholly_marked(q):
        # So are the results, and a server's warm-up makes thousands of such calls.
        return q.transpose(0, 1), q[..., 0]
    if _suits_torchs_kernel(q, k, options):
        out, log_sum_exp = attention_on_the_cpu(
            q[None], k[None], v[None], is_causal=options.causal, scale=options.scale
        )
        return out[0].transpose(0, 1), log_sum_exp[0]
    out, log_sum_exp = torch.empty_like(q), q.new_empty(q.shape[:2])
    for block in _blocks(q, k, options):
        # A query that sees no key gets an output of zero and a log-sum-exp of +inf.
        sums = block.scores.logsumexp(-1)
        log_sum_exp[:, block.rows] = sums.masked_fill_(sums == -math.inf, math.inf)
        out[:, block.rows] = ((block.scores - sums[..., None]).exp() * block.kept) @ v
    return out.transpose(0, 1), log_sum_exp


def forward_of_batch(q: Tensor, k: Tensor, v: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """For sequences of equal lengths, along a first dimension. The log-sum-exp is (sequences, tokens, heads)."""
    queries, keys, values = (each.transpose(0, 1).flatten(1, 2) for each in (q, k, v))
    out, log_sum_exp = forward(queries, keys, values, options)
    return out.unflatten(1, (len(q), -1)).transpose(0, 1), log_sum_exp.unflatten(0, (len(q), -1)).mT


def batches_of(lengths: Sequence[tuple[int, int]], *, one_by_one: bool) -> Iterator[list[int]]:
    """The numbers of the sequences that have queries, in batches with the same counts of queries and of keys."""
    alike = defaultdict(list)
    for number, (queries, keys) in enumerate(lengths):
        if queries:
            alike[queries, keys].append(number)
    for counts, numbers in alike.items():
        size = 1 if one_by_one else max(1, _TOKENS_IN_A_BATCH // max(counts))
        yield from (numbers[first : first + size] for first in range(0, len(numbers), size))


def _suits_torchs_kernel(q: Tensor, k: Tensor, options: Options) -> bool:
    """That one is several times faster for long sequences."""
    queries, keys = q.shape[1], k.shape[1]
    is_plain = options.window_left < 0 and (options.causal or options.window_right < 0)
    is_plain &= not (options.softcap or options.dropout) and options.slopes is None and options.mask is None
    return is_plain and min(queries, keys) >= _LONG and (queries == keys or not options.causal)


def backward(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sum_exp: Tensor, options: Options
) -> tuple[Tensor, Tensor, Tensor]:
    """Like the kernel, this trusts `out` and `log_sum_exp`: ring attention passes those of a longer sequence."""
    k_heads = k.shape[1]
    dout, q, k, v, out = (_by_head(tensor, q.shape[1]) for tensor in (dout, q, k, v, out))
    row_sums = (dout * out).sum(-1, keepdim=True)
    dq, dk, dv = torch.empty_like(q), torch.zeros_like(k), torch.zeros_like(v)
    for block in _blocks(q, k, options):
        p = (block.scores - log_sum_exp[:, block.rows, None]).exp()
        dv += (p * block.kept).mT @ dout[:, block.rows]
        dp = dout[:, block.rows] @ v.mT * block.kept
        dscores = p * (dp - row_sums[:, block.rows]) * block.softcap_slope * options.scale
        dq[:, block.rows] = dscores @ k
        dk += dscores.mT @ q[:, block.rows]
    dk, dv = (grouped.unflatten(0, (k_heads, -1)).sum(1) for grouped in (dk, dv))
    return dq.transpose(0, 1), dk.transpose(0, 1), dv.transpose(0, 1)


def _by_head(tensor: Tensor, heads: int) -> Tensor:
    return tensor.float().transpose(0, 1).repeat_interleave(heads // tensor.shape[1], dim=0)


def _blocks(q: Tensor, k: Tensor, options: Options) -> Iterator[_Block]:
    heads, queries, keys = q.shape[0], q.shape[1], k.shape[1]
    generator = torch.Generator().manual_seed(options.seed)
    step = max(1, BLOCK_ELEMENTS // max(1, heads * keys))
    window_right = 0 if options.causal else options.window_right
    for start in range(0, queries, step):
        rows = slice(start, min(start + step, queries))
        scores = q[:, rows] @ k.mT * options.scale
        softcap_slope: Tensor | float = 1.0
        if options.softcap > 0:
            capped = torch.tanh(scores / options.softcap)
            scores, softcap_slope = capped * options.softcap, 1 - capped**2
        shift = 0 if options.aligns_first_tokens else keys - queries
        ahead = torch.arange(keys) - (torch.arange(rows.start, rows.stop)[:, None] + shift)
        if options.slopes is not None:
            scores -= options.slopes[:, None, None] * ahead.abs()
        if options.window_left >= 0:
            scores.masked_fill_(ahead < -options.window_left, -math.inf)
        if window_right >= 0:
            scores.masked_fill_(ahead > window_right, -math.inf)
        if options.mask is not None:
            scores.masked_fill_(~options.mask[rows], -math.inf)
        kept: Tensor | float = 1.0
        if options.dropout > 0:
            kept = (torch.rand(scores.shape, generator=generator) >= options.dropout) / (1 - options.dropout)
        yield _Block(rows, scores, kept, softcap_slope)

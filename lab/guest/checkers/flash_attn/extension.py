"""The entry points of `flash_attn_2_cuda`, on a CPU. Their arguments are the extension's, in its order."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...reporting import cannot_follow
from . import attention, contract
from .attention import Options
from .contract import require, require_indices, require_like

# For each sequence: what selects its rows of q, and what selects its rows of k and v.
Sequences = list[tuple[Any, Any]]


def fwd(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, slopes: Tensor | None,
    dropout: float, scale: float, causal: bool, left: int, right: int, softcap: float,
    return_softmax: bool, generator: object,
) -> list[Tensor]:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _new_seed(dropout), slopes)
    sequences = _batched(q, k, v, options)
    out = _output("out", out, q, zeroed=False)
    log_sum_exp = _forward(q, k, v, out, sequences, options, return_softmax)
    return [out, log_sum_exp.mT.contiguous(), q.new_empty(0), torch.tensor([options.seed, 0])]


def varlen_fwd(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor,
    seqused_k: Tensor | None, leftpad_k: Tensor | None, block_table: Tensor | None, slopes: Tensor | None,
    max_seqlen_q: int, max_seqlen_k: int, dropout: float, scale: float, zero_tensors: bool,
    causal: bool, left: int, right: int, softcap: float, return_softmax: bool, generator: object,
) -> list[Tensor]:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _new_seed(dropout), slopes)
    sequences = _packed(
        q, k, v, options, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k,
        seqused_k, leftpad_k, block_table,
    )  # fmt: skip
    if block_table is not None:
        k, v = k.flatten(0, 1), v.flatten(0, 1)
    out = _output("out", out, q, zeroed=zero_tensors)
    log_sum_exp = _forward(q, k, v, out, sequences, options, return_softmax)
    return [out, log_sum_exp.mT.contiguous(), q.new_empty(0), torch.tensor([options.seed, 0])]


def bwd(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sum_exp: Tensor,
    dq: Tensor | None, dk: Tensor | None, dv: Tensor | None, slopes: Tensor | None,
    dropout: float, scale: float, causal: bool, left: int, right: int, softcap: float,
    deterministic: bool, generator: object, rng_state: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _seed_in(rng_state), slopes)
    sequences = _batched(q, k, v, options)
    gradients = _backward(dout, (q, k, v), out, log_sum_exp, (dq, dk, dv), sequences, options, zeroed=False)
    return [*gradients, torch.zeros(softmax_d_shape(q, None), dtype=torch.float32)]


def varlen_bwd(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sum_exp: Tensor,
    dq: Tensor | None, dk: Tensor | None, dv: Tensor | None, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor,
    slopes: Tensor | None, max_seqlen_q: int, max_seqlen_k: int, dropout: float, scale: float,
    zero_tensors: bool, causal: bool, left: int, right: int, softcap: float,
    deterministic: bool, generator: object, rng_state: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _seed_in(rng_state), slopes)
    sequences = _packed(q, k, v, options, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    gradients = _backward(dout, (q, k, v), out, log_sum_exp, (dq, dk, dv), sequences, options, zero_tensors)
    return [*gradients, torch.zeros(softmax_d_shape(q, cu_seqlens_q), dtype=torch.float32)]


def softmax_d_shape(q: Tensor, cu_seqlens_q: Tensor | None) -> tuple[int, ...]:
    """The shape of the scratch tensor that a backward pass returns last."""
    tokens, heads, _ = q.shape[-3:]
    if cu_seqlens_q is None:
        return len(q), heads, math.ceil(tokens / 128) * 128
    return heads, tokens + 128 * (len(cu_seqlens_q) - 1)


def _batched(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Sequences:
    contract.require_qkv(q, k, v, q_dims=4, k_dims=4)
    require(len(k) == len(q), f"k has a batch of {len(k)}, but q has {len(q)}")
    contract.require_options(options.dropout, options.softcap, options.slopes, len(q), q.shape[2])
    return [(index, index) for index in range(len(q))]


def _packed(
    q: Tensor, k: Tensor, v: Tensor, options: Options,
    cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, max_seqlen_q: int, max_seqlen_k: int,
    seqused_k: Tensor | None = None, leftpad_k: Tensor | None = None, block_table: Tensor | None = None,
) -> Sequences:  # fmt: skip
    batch = cu_seqlens_q.numel() - 1
    contract.require_qkv(q, k, v, q_dims=3, k_dims=3 if block_table is None else 4)
    contract.require_options(options.dropout, options.softcap, options.slopes, batch, q.shape[1])
    require_indices("cu_seqlens_q", cu_seqlens_q, (batch + 1,))
    require_indices("cu_seqlens_k", cu_seqlens_k, (batch + 1,))
    if block_table is not None:
        require_indices("block_table", block_table, (batch, block_table.shape[-1]))
        require(leftpad_k is None, "leftpad_k cannot be used with a block_table")
        multiple = contract.PAGE_MULTIPLE
        require(k.shape[1] % multiple == 0, f"pages hold {k.shape[1]} tokens, not a multiple of {multiple}")

    queries = contract.spans("cu_seqlens_q", cu_seqlens_q)
    contract.check_within("cu_seqlens_q", queries, "q", len(q))
    keys = _used_keys(contract.spans("cu_seqlens_k", cu_seqlens_k), seqused_k, leftpad_k)
    key_rows: list[Any]
    if block_table is None:
        contract.check_within("cu_seqlens_k" if seqused_k is None else "seqused_k", keys, "k", len(k))
        key_rows = [slice(span.start, span.stop) for span in keys]
    else:
        key_rows = [contract.paged_rows(n, len(span), block_table, *k.shape[:2]) for n, span in enumerate(keys)]
    contract.check_longest("q", queries, max_seqlen_q)
    contract.check_longest("k", keys, max_seqlen_k)
    contract.note_uncovered(queries, len(q))
    return [(slice(span.start, span.stop), rows) for span, rows in zip(queries, key_rows)]


def _used_keys(spans: list[range], seqused_k: Tensor | None, leftpad_k: Tensor | None) -> list[range]:
    if seqused_k is not None:
        require_indices("seqused_k", seqused_k, (len(spans),))
        spans = [range(span.start, span.start + max(used, 0)) for span, used in zip(spans, seqused_k.tolist())]
    if leftpad_k is not None:
        require_indices("leftpad_k", leftpad_k, (len(spans),))
        spans = [range(span.start + pad, span.stop) for span, pad in zip(spans, leftpad_k.tolist())]
    return spans


def _output(name: str, given: Tensor | None, model: Tensor, *, zeroed: bool) -> Tensor:
    """NaN marks what the real kernel would leave unwritten, so that no comparison passes by luck."""
    if given is None:
        given = torch.empty_like(model)
    require_like(name, given, model)
    return given.fill_(0 if zeroed else math.nan)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, sequences: Sequences, options: Options, return_softmax: bool
) -> Tensor:
    if return_softmax:
        require(options.dropout > 0, "the attention probabilities can be returned only with dropout")
        cannot_follow("the flash-attn checker cannot return the attention probabilities")
    contract.check_alignment(q=q, k=k, v=v)
    log_sum_exp = torch.full(q.shape[:-1], math.nan, dtype=torch.float32)
    with torch.autocast("cpu", enabled=False):
        for index, (rows, keys) in enumerate(sequences):
            out[rows], by_head = attention.forward(q[rows], k[keys], v[keys], _for_sequence(options, index))
            log_sum_exp[rows] = by_head.T
    return log_sum_exp


def _backward(
    dout: Tensor, inputs: tuple[Tensor, Tensor, Tensor], out: Tensor, log_sum_exp: Tensor,
    given: tuple[Tensor | None, ...], sequences: Sequences, options: Options, zeroed: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    q, k, v = inputs
    require_like("out", out, q)
    require_like("dout", dout, q)
    dq, dk, dv = (
        _output(name, gradient, tensor, zeroed=zeroed)
        for name, gradient, tensor in zip(("dq", "dk", "dv"), given, inputs)
    )
    contract.check_alignment(q=q, k=k, v=v, out=out, dout=dout)
    contract.check_log_sum_exp(log_sum_exp, q)
    with torch.autocast("cpu", enabled=False):
        for index, (rows, keys) in enumerate(sequences):
            dq[rows], dk[keys], dv[keys] = attention.backward(
                dout[rows], q[rows], k[keys], v[keys], out[rows], log_sum_exp.mT[rows].T,
                _for_sequence(options, index),
            )  # fmt: skip
    return dq, dk, dv


def _for_sequence(options: Options, index: int) -> Options:
    slopes = options.slopes
    if slopes is not None and slopes.dim() == 2:
        slopes = slopes[index]
    return replace(options, slopes=slopes, seed=options.seed + index)


def _new_seed(dropout: float) -> int:
    return int(torch.randint(1 << 31, ())) if dropout > 0 else 0


def _seed_in(rng_state: Tensor | None) -> int:
    return 0 if rng_state is None else int(rng_state[0])

"""The entry points of `flash_attn_2_cuda`, on a CPU. Their arguments are the newest extension's, in its order."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from ...reporting import cannot_follow
from .. import attention
from ..attention import Options
from ..contracts import check_alignment, require
from . import contract, kv_cache
from .contract import require_like
from .packing import Packing, Sequences
from .releases import installed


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
    packing = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, seqused_k, leftpad_k, block_table)
    sequences = packing.sequences(q, k, v, options, is_backward=False)
    out = _output("out", out, q, zeroed=zero_tensors)
    log_sum_exp = _forward(q, k, v, out, sequences, options, return_softmax).mT.contiguous()
    if installed().has_log_sum_exp_by_sequence:
        shape = log_sum_exp_shape(q, cu_seqlens_q, max_seqlen_q)
        packed, log_sum_exp = log_sum_exp, log_sum_exp.new_full(shape, math.nan)
        for index, (rows, _) in enumerate(sequences):
            log_sum_exp[index, :, : rows.stop - rows.start] = packed[:, rows]
    return [out, log_sum_exp, q.new_empty(0), torch.tensor([options.seed, 0])]


def fwd_kvcache(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Tensor | None, v: Tensor | None, cache_seqlens: Tensor | None,
    rotary_cos: Tensor | None, rotary_sin: Tensor | None, cache_batch_idx: Tensor | None, leftpad_k: Tensor | None,
    block_table: Tensor | None, slopes: Tensor | None, out: Tensor | None,
    scale: float, causal: bool, left: int, right: int, softcap: float, interleaved: bool, num_splits: int,
) -> list[Tensor]:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, slopes=slopes)
    cache = kv_cache.Cache(k_cache, v_cache, cache_seqlens, cache_batch_idx, leftpad_k, block_table)
    rotary = None if rotary_cos is None else kv_cache.Rotary(rotary_cos, rotary_sin, interleaved)
    q, sequences = kv_cache.append(q, cache, k, v, rotary, options, num_splits)
    out = _output("out", out, q, zeroed=False)
    return [out, _forward(q, k_cache, v_cache, out, sequences, options, return_softmax=False).mT.contiguous()]


def bwd(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sum_exp: Tensor,
    dq: Tensor | None, dk: Tensor | None, dv: Tensor | None, slopes: Tensor | None,
    dropout: float, scale: float, causal: bool, left: int, right: int, softcap: float,
    deterministic: bool, generator: object, rng_state: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _seed_in(rng_state), slopes)
    sequences = _batched(q, k, v, options)
    contract.check_log_sum_exp(log_sum_exp, q.shape[:-1].numel())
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
    packing = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    sequences = packing.sequences(q, k, v, options, is_backward=True)
    contract.check_log_sum_exp(log_sum_exp, math.prod(log_sum_exp_shape(q, cu_seqlens_q, max_seqlen_q)))
    if installed().has_log_sum_exp_by_sequence:
        by_sequence, log_sum_exp = log_sum_exp, log_sum_exp.new_zeros(q.shape[1], len(q))
        for index, (rows, _) in enumerate(sequences):
            log_sum_exp[:, rows] = by_sequence[index, :, : rows.stop - rows.start]
    gradients = _backward(dout, (q, k, v), out, log_sum_exp, (dq, dk, dv), sequences, options, zero_tensors)
    return [*gradients, torch.zeros(softmax_d_shape(q, cu_seqlens_q), dtype=torch.float32)]


def log_sum_exp_shape(q: Tensor, cu_seqlens_q: Tensor | None, max_seqlen_q: int) -> tuple[int, ...]:
    if cu_seqlens_q is not None and installed().has_log_sum_exp_by_sequence:
        return len(cu_seqlens_q) - 1, q.shape[-2], max_seqlen_q
    return (*q.shape[:-3], q.shape[-2], q.shape[-3])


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


def _output(name: str, given: Tensor | None, model: Tensor, *, zeroed: bool) -> Tensor:
    """NaN marks what the real kernel would leave unwritten, so that no comparison passes by luck."""
    if given is None:
        given = torch.empty_like(model)
    require_like(name, given, model)
    return given.fill_(0 if zeroed else math.nan)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, sequences: Sequences, options: Options, return_softmax: bool
) -> Tensor:
    contract.require_grid(len(sequences), contract.heads_launched(q, k, len(sequences), options))
    if return_softmax:
        require(options.dropout > 0, "the attention probabilities can be returned only with dropout")
        cannot_follow("the flash-attn checker cannot return the attention probabilities")
    # The extension copies tensors of any other head size to pad them.
    if q.shape[-1] % 8 == 0:
        check_alignment(q=q, k=k, v=v)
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
    contract.require_grid(len(sequences), q.shape[-2])
    dq, dk, dv = (
        _output(name, gradient, tensor, zeroed=zeroed)
        for name, gradient, tensor in zip(("dq", "dk", "dv"), given, inputs)
    )
    check_alignment(q=q, k=k, v=v, out=out, dout=dout)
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
    return replace(
        options, slopes=slopes, seed=options.seed + index, aligns_first_tokens=installed().aligns_first_tokens
    )


def _new_seed(dropout: float) -> int:
    return int(torch.randint(1 << 31, ())) if dropout > 0 else 0


def _seed_in(rng_state: Tensor | None) -> int:
    return 0 if rng_state is None else int(rng_state[0])

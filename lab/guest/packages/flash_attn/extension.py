"""The entry points of `flash_attn_2_cuda`. Their positional arguments are the newest extension's, in its order.

As in the real extension, `launch` allocates the results at once, and work that a CUDA graph may record fills them in.
That work has CPU tensors. It writes only the rows that the kernel would, so the others stay uninitialised.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...device.card import current_card
from ...reporting import unsupported
from .. import attention
from ..attention import Options
from ..contracts import check_alignment, require
from ..references import launch_reference
from . import NAME, contract, kv_cache
from .contract import require_like, without_long_window
from .packing import Packing, Sequences
from .releases import installed


def launch(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    require(current_card().capability >= (8, 0), "FlashAttention only supports Ampere GPUs or newer.")
    if installed().pads_heads:
        require(current_card().capability <= (9, 0), "this release of FlashAttention knows no card after Hopper")
    for parameter, value in arguments.items():
        require(not isinstance(value, Tensor) or value.is_cuda, f"{parameter} must be on CUDA")
    q, cu_seqlens_q = arguments["q"], arguments.get("cu_seqlens_q")
    like = {"dq": "q", "dk": "k", "dv": "v"} if name.endswith("bwd") else {"out": "q"}
    results = {
        key: torch.empty_like(arguments[of]) if arguments[key] is None else arguments[key] for key, of in like.items()
    }
    if name.endswith("bwd"):
        others = [q.new_zeros(_softmax_d_shape(q, cu_seqlens_q), dtype=torch.float32)]
    else:
        shape = _log_sum_exp_shape(q, cu_seqlens_q, arguments.get("max_seqlen_q", 0))
        results["log_sum_exp"] = q.new_empty(shape, dtype=torch.float32)
        others = []
    if name in ("fwd", "varlen_fwd"):
        # The seed keeps its value even where the attention has none, as the backward pass needs it for no address.
        others = [q.new_empty(0), q.new_zeros(2, dtype=torch.int64)]
        arguments = {**arguments, "rng_state": others[1]}
    appended_to = ("k_cache", "v_cache") if name == "fwd_kvcache" and arguments["k"] is not None else ()
    scratch = _scratch_of_backward(q, arguments) if name.endswith("bwd") else None
    entry_point, is_paged = globals()[name], arguments.get("block_table") is not None
    launch_reference(
        NAME,
        {**arguments, **results},
        lambda on_the_cpu, has_values: entry_point(**on_the_cpu, has_values=has_values),
        card=q.get_device(),
        written=(*results, *appended_to),
        indexed=("k_cache", "v_cache") if name == "fwd_kvcache" else ("k", "v") if is_paged else (),
    )
    del scratch
    return [*results.values(), *others]


def fwd(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, slopes: Tensor | None,
    dropout: float, scale: float, causal: bool, left: int, right: int, softcap: float,
    return_softmax: bool, generator: object, *, log_sum_exp: Tensor, rng_state: Tensor, has_values: bool,
) -> None:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _new_seed(dropout, rng_state), slopes)
    sequences = _batched(q, k, v, options)
    _check_forward(q, k, v, out, sequences, options, return_softmax)
    if has_values:
        _forward(q, k, v, out, list(log_sum_exp), sequences, without_long_window(options, k.shape[1]))


def varlen_fwd(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor,
    seqused_k: Tensor | None, leftpad_k: Tensor | None, block_table: Tensor | None, slopes: Tensor | None,
    max_seqlen_q: int, max_seqlen_k: int, dropout: float, scale: float, zero_tensors: bool,
    causal: bool, left: int, right: int, softcap: float, return_softmax: bool, generator: object,
    *, log_sum_exp: Tensor, rng_state: Tensor, has_values: bool,
) -> None:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _new_seed(dropout, rng_state), slopes)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, seqused_k, leftpad_k, block_table)
    sequences = packing.sequences(q, k, v, options, is_backward=False)
    _check_forward(q, k, v, out, sequences, options, return_softmax)
    if has_values:
        if zero_tensors:
            out.zero_()
            log_sum_exp.fill_(-math.inf)
        options = without_long_window(options, max_seqlen_k)
        _forward(q, k, v, out, _of_packed_sequences(log_sum_exp, sequences), sequences, options)


def fwd_kvcache(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Tensor | None, v: Tensor | None, cache_seqlens: Tensor | None,
    rotary_cos: Tensor | None, rotary_sin: Tensor | None, cache_batch_idx: Tensor | None, leftpad_k: Tensor | None,
    block_table: Tensor | None, slopes: Tensor | None, out: Tensor,
    scale: float, causal: bool, left: int, right: int, softcap: float, interleaved: bool, num_splits: int,
    *, log_sum_exp: Tensor, has_values: bool,
) -> None:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, slopes=slopes)
    cache = kv_cache.Cache(k_cache, v_cache, cache_seqlens, cache_batch_idx, leftpad_k, block_table)
    rotary = None if rotary_cos is None else kv_cache.Rotary(rotary_cos, rotary_sin, interleaved)
    q, sequences = kv_cache.append(q, cache, k, v, rotary, options, num_splits, has_values=has_values)
    _check_forward(q, k_cache, v_cache, out, sequences, options, return_softmax=False)
    if has_values:
        _forward(q, k_cache, v_cache, out, list(log_sum_exp), sequences, options)


def bwd(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sum_exp: Tensor,
    dq: Tensor, dk: Tensor, dv: Tensor, slopes: Tensor | None,
    dropout: float, scale: float, causal: bool, left: int, right: int, softcap: float,
    deterministic: bool, generator: object, rng_state: Tensor | None, *, has_values: bool,
) -> None:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _seed_in(rng_state, dropout), slopes)
    sequences = _batched(q, k, v, options)
    contract.check_log_sum_exp(log_sum_exp, q.shape[:-1].numel())
    _check_backward(dout, (q, k, v), out, (dq, dk, dv), sequences)
    contract.check_backward_runs(q.shape[-1], dropout)
    if has_values:
        options = without_long_window(options, k.shape[1])
        _backward(dout, (q, k, v), out, list(log_sum_exp), (dq, dk, dv), sequences, options)


def varlen_bwd(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sum_exp: Tensor,
    dq: Tensor, dk: Tensor, dv: Tensor, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor,
    slopes: Tensor | None, max_seqlen_q: int, max_seqlen_k: int, dropout: float, scale: float,
    zero_tensors: bool, causal: bool, left: int, right: int, softcap: float,
    deterministic: bool, generator: object, rng_state: Tensor | None, *, has_values: bool,
) -> None:  # fmt: skip
    options = Options(scale, causal, left, right, softcap, dropout, _seed_in(rng_state, dropout), slopes)
    packing = Packing(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    sequences = packing.sequences(q, k, v, options, is_backward=True)
    contract.check_log_sum_exp(log_sum_exp, math.prod(_log_sum_exp_shape(q, cu_seqlens_q, max_seqlen_q)))
    _check_backward(dout, (q, k, v), out, (dq, dk, dv), sequences)
    contract.check_backward_runs(q.shape[-1], dropout)
    if has_values:
        for gradient in (dq, dk, dv) if zero_tensors else ():
            gradient.zero_()
        options = without_long_window(options, max_seqlen_k)
        _backward(dout, (q, k, v), out, _of_packed_sequences(log_sum_exp, sequences), (dq, dk, dv), sequences, options)


def _log_sum_exp_shape(q: Tensor, cu_seqlens_q: Tensor | None, max_seqlen_q: int) -> tuple[int, ...]:
    if cu_seqlens_q is not None and installed().has_log_sum_exp_by_sequence:
        return len(cu_seqlens_q) - 1, q.shape[-2], max_seqlen_q
    return (*q.shape[:-3], q.shape[-2], q.shape[-3])


def _of_packed_sequences(log_sum_exp: Tensor, sequences: Sequences) -> list[Tensor]:
    """Each sequence's part, as (heads, tokens)."""
    if installed().has_log_sum_exp_by_sequence:
        return [log_sum_exp[index, :, : rows.stop - rows.start] for index, (rows, _) in enumerate(sequences)]
    return [log_sum_exp[:, rows] for rows, _ in sequences]


def _softmax_d_shape(q: Tensor, cu_seqlens_q: Tensor | None) -> tuple[int, ...]:
    """The shape of the scratch tensor that a backward pass returns last."""
    tokens, heads, _ = q.shape[-3:]
    if cu_seqlens_q is None:
        return len(q), heads, math.ceil(tokens / 128) * 128
    return heads, tokens + 128 * (len(cu_seqlens_q) - 1)


def _scratch_of_backward(q: Tensor, arguments: dict[str, Any]) -> list[Tensor]:
    """Only its memory matters. The kernel sums dq in float32, and first computes dk and dv for each head of q."""
    heads, size = q.shape[-2:]
    cu_seqlens_q, k = arguments.get("cu_seqlens_q"), arguments["k"]
    multiple, batch = 32 if size <= 128 else 64, len(q) if cu_seqlens_q is None else len(cu_seqlens_q) - 1
    splits = math.ceil(current_card().processors / max(1, batch * heads)) if arguments["deterministic"] else 1
    floats = splits * math.prod(_softmax_d_shape(q, cu_seqlens_q)) * math.ceil(size / multiple) * multiple
    expanded = [k.new_empty(*k.shape[:-2], heads, size) for _ in range(2 * (heads != k.shape[-2]))]
    return [q.new_empty(floats, dtype=torch.float32), *expanded]


def _batched(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Sequences:
    contract.require_qkv(q, k, v, q_dims=4, k_dims=4)
    require(len(k) == len(q), f"k has a batch of {len(k)}, but q has {len(q)}")
    contract.require_options(options.dropout, options.softcap, options.slopes, len(q), q.shape[2])
    return [(index, index) for index in range(len(q))]


def _check_forward(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, sequences: Sequences, options: Options, return_softmax: bool
) -> None:
    require_like("out", out, q)
    contract.require_grid(len(sequences), contract.heads_launched(q, k, len(sequences), options))
    if return_softmax:
        require(options.dropout > 0, "the attention probabilities can be returned only with dropout")
        unsupported("the flash-attn checker cannot return the attention probabilities")
    # The extension copies tensors of any other head size to pad them.
    if q.shape[-1] % 8 == 0:
        check_alignment(q=q, k=k, v=v)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sum_exps: list[Tensor], sequences: Sequences, options: Options
) -> None:
    for index, (rows, keys) in enumerate(sequences):
        out[rows], by_head = attention.forward(q[rows], k[keys], v[keys], _for_sequence(options, index))
        log_sum_exps[index].copy_(by_head)


def _check_backward(
    dout: Tensor, inputs: tuple[Tensor, ...], out: Tensor, gradients: tuple[Tensor, ...], sequences: Sequences
) -> None:
    q, k, v = inputs
    require_like("out", out, q)
    require_like("dout", dout, q)
    contract.require_grid(len(sequences), q.shape[-2])
    for name, gradient, tensor in zip(("dq", "dk", "dv"), gradients, inputs):
        require_like(name, gradient, tensor)
    check_alignment(q=q, k=k, v=v, out=out, dout=dout)


def _backward(
    dout: Tensor, inputs: tuple[Tensor, ...], out: Tensor, log_sum_exps: list[Tensor],
    gradients: tuple[Tensor, ...], sequences: Sequences, options: Options,
) -> None:  # fmt: skip
    (q, k, v), (dq, dk, dv) = inputs, gradients
    for index, (rows, keys) in enumerate(sequences):
        dq[rows], dk[keys], dv[keys] = attention.backward(
            dout[rows], q[rows], k[keys], v[keys], out[rows], log_sum_exps[index], _for_sequence(options, index)
        )


def _for_sequence(options: Options, index: int) -> Options:
    slopes = options.slopes
    if slopes is not None and slopes.dim() == 2:
        slopes = slopes[index]
    return replace(
        options, slopes=slopes, seed=options.seed + index, aligns_first_tokens=installed().aligns_first_tokens
    )


def _new_seed(dropout: float, rng_state: Tensor) -> int:
    if dropout > 0:
        rng_state[0] = torch.randint(1 << 31, ())
    return _seed_in(rng_state, dropout)


def _seed_in(rng_state: Tensor | None, dropout: float) -> int:
    return int(rng_state[0]) if dropout > 0 and rng_state is not None else 0

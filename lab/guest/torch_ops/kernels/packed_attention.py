"""The flash and memory-efficient kernels that xformers, `varlen_attn` and jagged tensors call, dense or packed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .attention import draw_seed, flash_random_state
from .sequences import SequenceAttention, Sequences, as_batches, check_longest, locate

# The values of `custom_mask_type`.
_NO_MASK, _CAUSAL_FROM_THE_FIRST = 0, 1
# Older flash attention gives each packed sequence a row of its own, as long as the longest.
_PADS_LOG_SUMS = torch.__version__ < "2.7"
# The memory-efficient kernel pads each row of its log-sums to a multiple of this.
_LOG_SUM_MULTIPLE = 32


def check_sequences(operator: str, arguments: dict[str, Any]) -> None:
    """For a call whose floats have no values. It does nothing for other operators."""
    if operator not in KERNELS:
        return
    is_flash, given = "flash" in operator, arguments.get
    names = ("cum_seq_q", "cum_seq_k", "seqused_k") if is_flash else ("cu_seqlens_q", "cu_seqlens_k", "seqlen_k")
    starts = [given(name) for name in names]
    query, key = as_batches(is_flash and starts[0] is not None, arguments["query"], arguments["key"])
    longest_key = given("max_k") if operator == "_flash_attention_backward" else None
    _locate(query, key, starts[0], starts[1], starts[2], given("max_q" if is_flash else "max_seqlen_q"), longest_key)


def _locate(
    query: Tensor, key: Tensor, query_starts: Tensor | None, key_starts: Tensor | None, used_keys: Tensor | None,
    longest_query: int | None, longest_key: int | None = None,
) -> Sequences:  # fmt: skip
    sequences = locate(query, key, query_starts, key_starts, used_keys)
    for name, spans, longest in (("query", sequences.queries, longest_query), ("key", sequences.keys, longest_key)):
        if sequences.is_packed and longest is not None:
            check_longest(name, spans, longest)
    return sequences


def _result_like(tokens: Tensor, spans: list[slice], features: int | None = None) -> Tensor:
    if sum(span.stop - span.start for span in spans) != tokens.size(1):
        raise NotImplementedError("its sequences do not cover its tokens")
    return tokens.new_empty(*tokens.shape[:3], features or tokens.size(3))


def _gradients_like(attention: SequenceAttention) -> list[Tensor]:
    queries, keys = attention.sequences.queries, attention.sequences.keys
    return [
        _result_like(attention.query, queries),
        _result_like(attention.key, keys),
        _result_like(attention.value, keys),
    ]


def _flash_log_sums(log_sums: Tensor, sequences: Sequences) -> list[Tensor]:
    if _PADS_LOG_SUMS:
        return _of_each_sequence(log_sums, sequences)
    return [log_sums[..., rows] for rows in sequences.queries]


def _flash(
    query: Tensor, key: Tensor, value: Tensor, query_starts: Tensor | None, key_starts: Tensor | None,
    longest_query: int, longest_key: int, dropout: float, is_causal: bool, return_debug_mask: bool,
    *, scale: float | None = None, window_size_left: int | None = None, window_size_right: int | None = None,
    seqused_k: Tensor | None = None, **others: Any,
) -> tuple[Tensor, ...]:  # fmt: skip
    if unknown := ["a debug mask"] * return_debug_mask + [name for name, given in others.items() if given is not None]:
        raise NotImplementedError(f"it does not cover {unknown[0]}")
    is_packed, seed = query_starts is not None, draw_seed(dropout)
    query, key, value = as_batches(is_packed, query, key, value)
    sequences = _locate(query, key, query_starts, key_starts, seqused_k, longest_query)
    output = _result_like(query, sequences.queries)
    is_padded = is_packed and _PADS_LOG_SUMS
    count, length = (len(sequences.queries), longest_query) if is_padded else query.shape[:2]
    log_sums = torch.full((count, query.size(2), length), math.inf, dtype=torch.float32)
    window = window_size_left, 0 if is_causal else window_size_right
    attention = SequenceAttention(query, key, value, sequences, scale, *window, dropout=dropout, seed=seed)
    attention.forward(output, _flash_log_sums(log_sums, sequences))
    results = (output[0], log_sums if is_padded else log_sums[0]) if is_packed else (output, log_sums)
    return *results, *flash_random_state(seed), query.new_empty(0)


def _flash_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, output: Tensor, log_sums: Tensor,
    query_starts: Tensor | None, key_starts: Tensor | None, longest_query: int, longest_key: int, dropout: float,
    is_causal: bool, random_state: Tensor, unused: Tensor,
    *, scale: float | None = None, window_size_left: int | None = None, window_size_right: int | None = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    is_packed, seed = query_starts is not None, int(random_state.flatten()[0]) if dropout else 0
    grad, query, key, value, output = as_batches(is_packed, grad, query, key, value, output)
    (log_sums,) = as_batches(is_packed and not _PADS_LOG_SUMS, log_sums)
    sequences = _locate(query, key, query_starts, key_starts, None, longest_query, longest_key)
    window = window_size_left, 0 if is_causal else window_size_right
    attention = SequenceAttention(query, key, value, sequences, scale, *window, dropout=dropout, seed=seed)
    grads = _gradients_like(attention)
    attention.backward(grad, output, _flash_log_sums(log_sums, sequences), grads)
    return tuple(each[0] if is_packed else each for each in grads)


def _efficient_attention(
    inputs: tuple[Tensor, Tensor, Tensor], bias: Tensor | None, sequences: Sequences, dropout: float, seed: int,
    mask_type: int, scale: float | None, window_size: int | None,
) -> SequenceAttention:  # fmt: skip
    if bias is not None and sequences.is_packed:
        raise NotImplementedError("it does not cover a bias for packed sequences")
    left, right = (window_size or 0) - 1, None if mask_type == _NO_MASK else 0
    aligns_last = mask_type != _CAUSAL_FROM_THE_FIRST
    return SequenceAttention(*inputs, sequences, scale, left, right, aligns_last, bias, dropout, seed)


def _of_each_sequence(log_sums: Tensor, sequences: Sequences) -> list[Tensor]:
    each = log_sums.split(1) if sequences.is_packed else [log_sums]
    return [sums[..., : rows.stop - rows.start] for sums, rows in zip(each, sequences.queries)]


def _efficient(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, query_starts: Tensor | None,
    key_starts: Tensor | None, longest_query: int | None, longest_key: int | None, dropout: float, mask_type: int,
    wants_log_sums: bool = False, *, scale: float | None = None, seqlen_k: Tensor | None = None,
    window_size: int | None = None,
) -> tuple[Any, ...]:  # fmt: skip
    sequences, seed = _locate(query, key, query_starts, key_starts, seqlen_k, longest_query), draw_seed(dropout)
    attention = _efficient_attention((query, key, value), bias, sequences, dropout, seed, mask_type, scale, window_size)
    if not sequences.is_packed:
        longest_query, longest_key = query.size(1), key.size(1)
    count = len(sequences.queries) if sequences.is_packed else len(query)
    padded = math.ceil((longest_query or 0) / _LOG_SUM_MULTIPLE) * _LOG_SUM_MULTIPLE
    output = _result_like(query, sequences.queries, value.size(3))
    log_sums = torch.full((count, query.size(2), padded), math.inf, dtype=torch.float32)
    attention.forward(output, _of_each_sequence(log_sums, sequences))
    log_sums = log_sums if wants_log_sums else log_sums[..., :0]
    return output, log_sums, torch.tensor(seed), torch.tensor(0), longest_query, longest_key or 0


def _efficient_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, output: Tensor,
    query_starts: Tensor | None, key_starts: Tensor | None, longest_query: int, longest_key: int, log_sums: Tensor,
    dropout: float, seed: Tensor, offset: Tensor, mask_type: int, wants_bias: bool,
    *, scale: float | None = None, num_splits_key: int | None = None, window_size: int | None = None,
    shared_storage_dqdkdv: bool = False,
) -> tuple[Any, ...]:  # fmt: skip
    sequences, drawn = _locate(query, key, query_starts, key_starts, None, longest_query), int(seed) if dropout else 0
    attention = _efficient_attention(
        (query, key, value), bias, sequences, dropout, drawn, mask_type, scale, window_size
    )
    grads = _gradients_like(attention)
    return *grads, attention.backward(grad, output, _of_each_sequence(log_sums, sequences), grads, wants_bias)


KERNELS: dict[str, Callable[..., Any]] = {
    "_flash_attention_forward": _flash,
    "_flash_attention_backward": _flash_backward,
    "_efficient_attention_forward": _efficient,
    "_efficient_attention_backward": _efficient_backward,
}

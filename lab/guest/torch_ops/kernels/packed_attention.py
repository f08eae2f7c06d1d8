"""torch's own flash attention over packed sequences, which `varlen_attn` and jagged tensors use.

Tensors are (tokens, heads, features), and `starts` says where each sequence begins.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...reporting import found
from .attention import Attention


def _sequences(starts: Tensor | None, tokens: Tensor, longest: int, name: str) -> list[slice]:
    if starts is None:
        raise NotImplementedError("it covers only packed sequences")
    edges = starts.tolist()
    if edges[-1] > len(tokens):
        found("illegal-address", f"the {name}'s sequences end at {edges[-1]}, but it has {len(tokens)} tokens")
    parts = [slice(start, end) for start, end in zip(edges, edges[1:])]
    if edges[0] or edges[-1] < len(tokens) or not all(0 < part.stop - part.start <= longest for part in parts):
        raise NotImplementedError(f"the {name}'s sequences are empty, too long, or do not cover its tokens")
    return parts


def _as_batch(tokens: Tensor) -> Tensor:
    return tokens.transpose(0, 1)[None]


def _as_tokens(batches: list[Tensor]) -> Tensor:
    return torch.cat([batch[0].transpose(0, 1) for batch in batches])


def _attentions(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    longest_query: int,
    longest_key: int,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    **others: Any,
) -> list[tuple[slice, Attention]]:
    """Each sequence's rows of the query, and its attention."""
    if unknown := ["dropout"] * bool(dropout) + [name for name, given in others.items() if given is not None]:
        raise NotImplementedError(f"it does not cover {unknown[0]}")
    all_rows = _sequences(query_starts, query, longest_query, "query")
    attentions = []
    for rows, columns in zip(all_rows, _sequences(key_starts, key, longest_key, "key")):
        inputs = [_as_batch(part) for part in (query[rows], key[columns], value[columns])]
        queries, keys = inputs[0].size(2), inputs[1].size(2)
        ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries)
        bias = query.new_zeros(queries, keys)
        for distance, most in ((-ahead, window_size_left), (ahead, 0 if is_causal else window_size_right)):
            if most is not None and most >= 0:
                bias.masked_fill_(distance > most, -torch.inf)
        attentions.append((rows, Attention(inputs[0], inputs[1], inputs[2], bias, 0.0, False, scale)))
    return attentions


def _forward(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    *arguments, return_debug_mask = args
    attentions = _attentions(*arguments, debug_mask=return_debug_mask or None, **options)
    outputs, log_sums, _ = zip(*(attention.forward() for _, attention in attentions))
    random_state = torch.zeros(2, dtype=torch.uint64)
    return _as_tokens(list(outputs)), torch.cat(log_sums, -1)[0], random_state, random_state[1], args[0].new_empty(0)


def _backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    *args: Any,
    **options: Any,
) -> tuple[Tensor, ...]:
    *arguments, _random_state, _unused = args
    grads = [
        attention.backward(_as_batch(grad[rows]), _as_batch(output[rows]), log_sums[None, :, rows], 0)[:3]
        for rows, attention in _attentions(query, key, value, *arguments, **options)
    ]
    return tuple(_as_tokens(list(batches)) for batches in zip(*grads))


KERNELS: dict[str, Callable[..., Any]] = {
    "_flash_attention_forward": _forward,
    "_flash_attention_backward": _backward,
}

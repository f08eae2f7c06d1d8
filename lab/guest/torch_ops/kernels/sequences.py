"""Attention over a batch, or over sequences that are packed into one, as torch's and xformers' kernels take them.

Tensors are (batch, tokens, heads, features). Packed sequences have a batch of one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ...reporting import found, unsupported
from .attention import Attention

# The blocks of torch's attention kernels all divide this.
_LARGEST_BLOCK = 128


@dataclass(frozen=True)
class Sequences:
    """Each sequence's rows of the query, and of the keys and values."""

    queries: list[slice]
    keys: list[slice]
    is_packed: bool


def locate(
    query: Tensor, key: Tensor, query_starts: Tensor | None, key_starts: Tensor | None, used_keys: Tensor | None = None
) -> Sequences:
    """Reads only the shapes of `query` and `key`."""
    if query_starts is None or key_starts is None:
        if used_keys is not None:
            unsupported("the virtual GPU cannot compute attention over a part of a batch's keys")
        return Sequences([slice(0, query.size(1))], [slice(0, key.size(1))], is_packed=False)
    query_edges, key_edges = query_starts.tolist(), key_starts.tolist()
    key_ends = key_edges[1:] if used_keys is None else list(map(sum, zip(key_edges, used_keys.tolist())))
    queries, keys = _spans("query", query_edges, query_edges[1:], query), _spans("key", key_edges, key_ends, key)
    return Sequences(queries, keys, is_packed=True)


def check_longest(name: str, spans: list[slice], stated: int) -> None:
    """The kernel's grid is sized from `stated` in whole blocks, so it silently skips the tokens past those."""
    longest = max((span.stop - span.start for span in spans), default=0)
    if longest > stated:
        message = f"the {name}'s longest sequence is given as {stated}, but one has {longest} tokens"
        if longest > -(-stated // _LARGEST_BLOCK) * _LARGEST_BLOCK:
            found("wrong-result", message)
        unsupported(f"{message}; whether torch's kernel skips some depends on its blocks, which the lab does not know")


def _spans(name: str, starts: list[int], ends: list[int], tokens: Tensor) -> list[slice]:
    spans = list(map(slice, starts, ends))
    for span in spans:
        if span.start < min(span.stop, 0):
            found("illegal-address", f"the {name}'s sequences start at {span.start}, before its first token")
        if span.stop > max(span.start, tokens.size(1)):
            found("illegal-address", f"the {name}'s sequences end at {span.stop}, but it has {tokens.size(1)} tokens")
    if any(span.stop < span.start for span in spans):
        unsupported(f"the virtual GPU does not know what attention does where the {name}'s sequence starts fall")
    return spans


@dataclass(frozen=True)
class SequenceAttention:
    """The inputs of one call. A side of the window is open if it is None or negative."""

    query: Tensor
    key: Tensor
    value: Tensor
    sequences: Sequences
    scale: float | None
    left: int | None
    right: int | None
    aligns_last: bool = True
    """Whether the last query lines up with the last key. Otherwise the first lines up with the first."""
    bias: Tensor | None = None
    dropout: float = 0.0
    seed: int = 0

    def forward(self, output: Tensor, log_sums: list[Tensor]) -> None:
        """Fills in the sequences' rows, and each one's `log_sums`, which are (batch, heads, tokens)."""
        for index, rows, _, attention in self._each():
            attended, sums, _ = attention.forward(self.seed + index)
            output[:, rows] = attended.transpose(1, 2)
            log_sums[index].copy_(sums)

    def backward(
        self, grad: Tensor, output: Tensor, log_sums: list[Tensor], grads: list[Tensor], wants_bias: bool = False
    ) -> Tensor | None:
        """Fills in `grads` for the query, the key and the value, and returns that of the bias."""
        grad_bias = None
        for index, rows, columns, attention in self._each():
            own_grad, own_output = (tensor[:, rows].transpose(1, 2) for tensor in (grad, output))
            parts = attention.backward(own_grad, own_output, log_sums[index], self.seed + index, wants_bias)
            for whole, place, part in zip(grads, (rows, columns, columns), parts[:3]):
                whole[:, place] = part.transpose(1, 2)
            grad_bias = parts[3]
        return grad_bias

    def _each(self) -> Iterator[tuple[int, slice, slice, Attention]]:
        left, right = (-1 if side is None else side for side in (self.left, self.right))
        is_causal = left < 0 and right == 0 and self.bias is None
        for index, (rows, columns) in enumerate(zip(self.sequences.queries, self.sequences.keys)):
            query, key, value = (
                part.transpose(1, 2) for part in (self.query[:, rows], self.key[:, columns], self.value[:, columns])
            )
            bias = self.bias if is_causal or max(left, right) < 0 else self._window(query, key, left, right)
            attention = Attention(query, key, value, bias, self.dropout, is_causal, self.scale, self.aligns_last)
            yield index, rows, columns, attention

    def _window(self, query: Tensor, key: Tensor, left: int, right: int) -> Tensor:
        queries, keys = query.size(2), key.size(2)
        shift = keys - queries if self.aligns_last else 0
        hidden = query.new_full((queries, keys), -torch.inf)
        bias = hidden.triu(shift + right + 1) if right >= 0 else torch.zeros_like(hidden)
        if left >= 0:
            bias += hidden.tril(shift - left - 1)
        return bias if self.bias is None else bias + self.bias


def as_batches(sequences_are_packed: bool, *tensors: Tensor) -> list[Tensor]:
    """Flash attention leaves out the batch's dimension for packed sequences."""
    return [tensor[None] if sequences_are_packed else tensor for tensor in tensors]

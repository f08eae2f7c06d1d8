"""The flash, memory-efficient and cuDNN kernels behind `scaled_dot_product_attention`.

All three share one computation. Tensors are (batch, heads, positions, features). A forward kernel returns the seed of
its dropout in the place of the card's random state, and its backward kernel gets it back.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...device.host import CPU

aten = torch.ops.aten

_CPU_KERNEL_SHARES_KEYS = torch.__version__ >= "2.9"
_FLASH_RETURNS_ONLY_A_SEED = torch.__version__ < "2.7"


class Attention(NamedTuple):
    """The inputs of one call."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    is_causal: bool
    scale: float | None
    # Where there are more keys than queries, flash attention lets the last query see them all.
    aligns_last: bool = False

    def forward(self, seed: int | None = None) -> tuple[Tensor, Tensor, int]:
        """The output, the log of each softmax's denominator, and the seed."""
        if self._suits_cpu_kernel():
            output, log_sums = aten._scaled_dot_product_flash_attention_for_cpu(
                self.query, self.key, self.value, 0.0, self.is_causal, attn_mask=self.bias, scale=self.scale
            )
            return output, log_sums, 0
        seed = draw_seed(self.dropout) if seed is None else seed
        scores = self._scores()
        weights = aten._safe_softmax(scores, -1) * self._kept(scores, seed)
        return (weights @ self._per_query_head(self.value)).to(self.query.dtype), scores.logsumexp(-1), seed

    def backward(
        self, grad: Tensor, output: Tensor, log_sums: Tensor, seed: int, wants_bias: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        query, key, value = self.query, self.key, self.value
        if self._suits_cpu_kernel() and not wants_bias:
            grad_query, grad_key, grad_value = aten._scaled_dot_product_flash_attention_for_cpu_backward(
                grad, query, key, value, output, log_sums, 0.0, self.is_causal, attn_mask=self.bias, scale=self.scale
            )
            return grad_query, grad_key, grad_value, None
        scores = self._scores()
        grad, weights, kept = grad.float(), aten._safe_softmax(scores, -1), self._kept(scores, seed)
        grad_weights = grad @ self._per_query_head(value).mT * kept
        grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
        return (
            (grad_scores @ self._per_query_head(key) * self._scale()).to(query.dtype),
            self._per_key_head(grad_scores.mT @ query.float() * self._scale()).to(key.dtype),
            self._per_key_head((weights * kept).mT @ grad).to(value.dtype),
            grad_scores.to(query.dtype) if wants_bias else None,
        )

    def _suits_cpu_kernel(self) -> bool:
        """torch's fused CPU kernel is faster and needs far less memory, but it covers fewer cases."""
        query, key, value = self.query, self.key, self.value
        is_square = query.size(2) == key.size(2)
        is_plain = not self.dropout and (is_square or not (self.is_causal and self.aligns_last))
        has_like_heads = query.size(1) == key.size(1) or _CPU_KERNEL_SHARES_KEYS
        has_like_shapes = key.shape == value.shape and query.size(0) == key.size(0) and has_like_heads
        has_rows = all(tensor.numel() and tensor.stride(-1) == 1 for tensor in (query, key, value))
        return is_plain and has_like_shapes and has_rows

    def _scale(self) -> float:
        return float(self.query.size(-1) ** -0.5) if self.scale is None else self.scale

    def _scores(self) -> Tensor:
        scores = self.query.float() @ self._per_query_head(self.key).mT * self._scale()
        if self.bias is not None:
            scores = scores + self.bias
        if self.is_causal:
            queries, keys = scores.shape[-2:]
            first_hidden = 1 + (keys - queries if self.aligns_last else 0)
            scores.masked_fill_(scores.new_ones(queries, keys, dtype=torch.bool).triu(first_hidden), -torch.inf)
        return scores

    def _kept(self, scores: Tensor, seed: int) -> Tensor | float:
        if not self.dropout:
            return 1.0
        draws = torch.rand(scores.shape, generator=torch.Generator().manual_seed(seed), device=CPU)
        return (draws >= self.dropout).float() / (1 - self.dropout) if self.dropout < 1 else 0.0

    def _per_query_head(self, tensor: Tensor) -> Tensor:
        return tensor.float().repeat_interleave(self.query.size(1) // tensor.size(1), 1)

    def _per_key_head(self, tensor: Tensor) -> Tensor:
        return tensor.unflatten(1, (self.key.size(1), -1)).sum(2)


def draw_seed(dropout: float) -> int:
    return int(torch.randint(2**62, (), device=CPU)) if dropout else 0


def flash_random_state(seed: int) -> tuple[Tensor, Tensor]:
    state = torch.tensor([seed, 0], device=CPU).view(torch.uint64)
    return _number(seed) if _FLASH_RETURNS_ONLY_A_SEED else state, state[1]


def _number(value: int) -> Tensor:
    return torch.tensor(value, device=CPU)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if return_debug_mask:
        raise NotImplementedError("it has no debug mask")
    output, log_sums, seed = Attention(query, key, value, None, dropout, is_causal, scale, aligns_last=True).forward()
    return output, log_sums, None, None, query.size(2), key.size(2), *flash_random_state(seed), query.new_empty(0)


def _flash_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    longest_query: int,
    longest_key: int,
    dropout: float,
    is_causal: bool,
    seed: Tensor,
    offset: Tensor,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    attention = Attention(query, key, value, None, dropout, is_causal, scale, aligns_last=True)
    return attention.backward(grad, output, log_sums, int(seed.flatten()[0]))[:3]


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_log_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    output, log_sums, seed = Attention(query, key, value, bias, dropout, is_causal, scale).forward()
    padded = torch.nn.functional.pad(log_sums, (0, -query.size(2) % 32))
    return output, padded if wants_log_sums else padded[..., :0], _number(seed), _number(0)


def _efficient_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    log_sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    wanted: list[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    attention = Attention(query, key, value, bias, dropout, is_causal, scale)
    wants_bias = bias is not None and wanted[3]
    return attention.backward(grad, output, log_sums[..., : query.size(2)], int(seed), wants_bias)


def _cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_log_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    output, log_sums, seed = Attention(query, key, value, bias, dropout, is_causal, scale).forward()
    # cuDNN lays the output out like the query.
    if output.shape == query.shape:
        output = torch.empty_like(query).copy_(output)
    statistics = log_sums[..., None].contiguous() if wants_log_sums else None
    return output, statistics, None, None, query.size(2), key.size(2), _number(seed), _number(0), None


def _cudnn_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    longest_query: int,
    longest_key: int,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    attention = Attention(query, key, value, bias, dropout, is_causal, scale)
    grads = attention.backward(grad, output, log_sums.reshape(query.shape[:3]), int(seed))
    return tuple(torch.empty_like(tensor).copy_(grad) for tensor, grad in zip((query, key, value), grads))


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "_scaled_dot_product_cudnn_attention": _cudnn,
    "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
}

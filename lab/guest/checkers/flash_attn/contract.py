"""What flash-attn's kernels require of their arguments.

The real extension checks types and shapes on the host and raises a RuntimeError, as `require` does here.
It never looks at the values in `cu_seqlens` or a block table: its kernels follow them wherever they lead.
Those are the checker's findings.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ...reporting import found, note

LARGEST_HEAD_SIZE = 256
PAGE_MULTIPLE = 256
# The kernels move rows in 128-bit pieces.
ALIGNMENT_BYTES = 16


class Rejected(RuntimeError):
    """The real extension refuses this call too, before it starts a kernel."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    require(tensor.shape == shape, f"{name} has shape {tuple(tensor.shape)}, but must have {tuple(shape)}")


def require_like(name: str, tensor: Tensor, model: Tensor) -> None:
    require(tensor.dtype == model.dtype, f"{name} is {tensor.dtype}, but q is {model.dtype}")
    require_shape(name, tensor, model.shape)
    require(tensor.stride(-1) == 1, f"the last dimension of {name} is not contiguous")


def require_indices(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    require(tensor.dtype == torch.int32, f"{name} is {tensor.dtype}, but must be torch.int32")
    require_shape(name, tensor, shape)
    require(tensor.stride(-1) == 1 or tensor.shape[-1] == 1, f"{name} is not contiguous")


def require_qkv(q: Tensor, k: Tensor, v: Tensor, *, q_dims: int, k_dims: int) -> None:
    require(q.dtype in (torch.float16, torch.bfloat16), f"q is {q.dtype}, but flash-attn takes fp16 or bf16")
    require(k.dtype == q.dtype, f"k is {k.dtype}, but q is {q.dtype}")
    for name, tensor, dims in (("q", q, q_dims), ("k", k, k_dims)):
        require(tensor.dim() == dims, f"{name} has {tensor.dim()} dimensions, but must have {dims}")
        require(tensor.stride(-1) == 1, f"the last dimension of {name} is not contiguous")
    (heads, size), (k_heads, k_size) = q.shape[-2:], k.shape[-2:]
    require(size <= LARGEST_HEAD_SIZE, f"the head size is {size}, but flash-attn stops at {LARGEST_HEAD_SIZE}")
    require(size % 8 == 0, f"the head size is {size}, but must be a multiple of 8")
    require(k_size == size, f"k has head size {k_size}, but q has {size}")
    require(k_heads and heads % k_heads == 0, f"k has {k_heads} heads, which does not divide the {heads} of q")
    require_like("v", v, k)


def require_options(dropout: float, softcap: float, slopes: Tensor | None, batch: int, heads: int) -> None:
    require(batch > 0, "the batch is empty")
    require(dropout < 1, f"dropout is {dropout}, but must be below 1")
    require(not (softcap > 0 and dropout > 0), "softcap and dropout cannot be used together")
    if slopes is not None:
        require(slopes.dtype == torch.float32, f"alibi_slopes is {slopes.dtype}, but must be torch.float32")
        require_shape("alibi_slopes", slopes, (heads,) if slopes.dim() == 1 else (batch, heads))


def check_alignment(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        steps = [step for step, size in zip(tensor.stride()[:-1], tensor.shape) if size > 1]
        for offset in (tensor.storage_offset(), *steps):
            if offset * tensor.element_size() % ALIGNMENT_BYTES and tensor.numel():
                found(
                    "misaligned-address",
                    f"a row of {name} starts {offset * tensor.element_size()} bytes into its storage, "
                    f"which is not a multiple of {ALIGNMENT_BYTES}",
                    argument=name,
                )


def check_log_sum_exp(log_sum_exp: Tensor, q: Tensor) -> None:
    held, needed = log_sum_exp.numel() * log_sum_exp.element_size(), q.shape[:-1].numel() * 4
    if held < needed:
        found(
            "illegal-address",
            f"softmax_lse has {held} bytes, but the backward pass reads {needed}",
            argument="softmax_lse",
        )


def spans(name: str, cu_seqlens: Tensor) -> list[range]:
    """The token range of each sequence."""
    edges = cu_seqlens.tolist()
    if edges[0] < 0:
        found("illegal-address", f"{name} starts at {edges[0]}, before the first token", argument=name)
    for position, (start, end) in enumerate(zip(edges, edges[1:]), 1):
        if end < start:
            found(
                "illegal-address",
                f"{name} falls from {start} to {end} at index {position}, which makes a length of {end - start}",
                argument=name,
            )
    return [range(start, end) for start, end in zip(edges, edges[1:])]


def check_within(source: str, sequences: list[range], tensor: str, tokens: int) -> None:
    end = max((sequence.stop for sequence in sequences if sequence), default=0)
    if end > tokens:
        found("illegal-address", f"{source} ends at {end}, but {tensor} has {tokens} tokens", argument=source)


def check_longest(side: str, sequences: list[range], stated: int) -> None:
    longest = max(map(len, sequences))
    if longest > stated:
        # The launch grid is sized from it, so tokens past it can be skipped without a word.
        found(
            "wrong-result",
            f"max_seqlen_{side} is {stated}, but cu_seqlens_{side} holds a sequence of {longest} tokens",
            argument=f"max_seqlen_{side}",
        )


def note_uncovered(sequences: list[range], tokens: int) -> None:
    """Padding outside every sequence is legal, but easy to read by mistake."""
    covered = sum(map(len, sequences))
    if covered < tokens:
        note(
            f"cu_seqlens_q covers {covered} of the {tokens} tokens of q. The kernel leaves the other rows of "
            "its output unwritten; the checker fills them with NaN."
        )


def paged_rows(sequence: int, length: int, block_table: Tensor, pages: int, page_size: int) -> Tensor:
    """Where a sequence's keys lie in a paged cache that is flattened to rows."""
    room = block_table.shape[1] * page_size
    if length > room:
        found(
            "illegal-address",
            f"sequence {sequence} has {length} keys, but its block_table row holds {room}",
            argument="block_table",
        )
    positions = torch.arange(length)
    used = block_table[sequence].long()[positions // page_size]
    outside = used[(used < 0) | (used >= pages)]
    if len(outside):
        found(
            "illegal-address",
            f"block_table names page {int(outside[0])}, but k has {pages} pages",
            argument="block_table",
        )
    return used * page_size + positions % page_size

"""What flash-attn's kernels require of their arguments.

The real extension checks types and shapes on the host and raises a RuntimeError, as `require` does here.
It never looks at the values in `cu_seqlens` or a block table: its kernels follow them wherever they lead.
Those are the checker's findings.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ...device.card import current_card
from ...device.grids import LARGEST_GRID, GridTooLarge
from ...reporting import found
from ..attention import Options
from ..contracts import require, require_shape, written_integers

LARGEST_HEAD_SIZE = 256
PAGE_MULTIPLE = 256


def require_like(name: str, tensor: Tensor, model: Tensor) -> None:
    require(tensor.dtype == model.dtype, f"{name} is {tensor.dtype}, but q is {model.dtype}")
    require_shape(name, tensor, model.shape)
    require(tensor.stride(-1) == 1, f"the last dimension of {name} is not contiguous")


def require_indices(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    require(tensor.dtype == torch.int32, f"{name} is {tensor.dtype}, but must be torch.int32")
    require_shape(name, tensor, shape)
    require(tensor.stride(-1) == 1 or tensor.shape[-1] == 1, f"{name} is not contiguous")


def require_qkv(q: Tensor, k: Tensor, v: Tensor, *, q_dims: int, k_dims: int, any_size: bool = False) -> None:
    require(q.dtype in (torch.float16, torch.bfloat16), f"q is {q.dtype}, but flash-attn takes fp16 or bf16")
    require(k.dtype == q.dtype, f"k is {k.dtype}, but q is {q.dtype}")
    for name, tensor, dims in (("q", q, q_dims), ("k", k, k_dims)):
        require(tensor.dim() == dims, f"{name} has {tensor.dim()} dimensions, but must have {dims}")
        require(tensor.stride(-1) == 1, f"the last dimension of {name} is not contiguous")
    (heads, size), (k_heads, k_size) = q.shape[-2:], k.shape[-2:]
    require(size <= LARGEST_HEAD_SIZE, f"the head size is {size}, but flash-attn stops at {LARGEST_HEAD_SIZE}")
    require(size % 8 == 0 or any_size, f"the head size is {size}, but must be a multiple of 8")
    require(k_size == size, f"k has head size {k_size}, but q has {size}")
    require(k_heads and heads % k_heads == 0, f"k has {k_heads} heads, which does not divide the {heads} of q")
    require_like("v", v, k)


def require_options(dropout: float, softcap: float, slopes: Tensor | None, batch: int, heads: int) -> None:
    require(batch > 0, "the batch is empty")
    require(dropout < 1, f"dropout is {dropout}, but must be below 1")
    require(not (softcap > 0 and dropout > 0), "softcap and dropout cannot be used together")
    if slopes is not None:
        require(slopes.dtype == torch.float32, f"alibi_slopes is {slopes.dtype}, but must be torch.float32")
        require(slopes.stride(-1) == 1, "ALiBi slopes tensor must have contiguous last dimension")
        require_shape("alibi_slopes", slopes, (heads,) if slopes.dim() == 1 else (batch, heads))


def require_grid(sequences: int, heads: int) -> None:
    """The kernels' grid has the sequences on its second axis and the heads on its third."""
    for name, count, largest in (("sequences", sequences, LARGEST_GRID[1]), ("heads", heads, LARGEST_GRID[2])):
        if count > largest:
            raise GridTooLarge(f"no GPU can launch a grid for {count} {name} in flash-attn: the limit is {largest}")


def heads_launched(q: Tensor, k: Tensor, sequences: int, options: Options) -> int:
    """With one query in each sequence, the forward pass takes the heads of a group for the tokens of one head."""
    is_plain = options.window_left < 0 and options.window_right < 0 and not options.dropout and options.slopes is None
    return int((k if is_plain and q.shape[:-2].numel() == sequences else q).shape[-2])


def require_paging(block_table: Tensor, batch: int, k: Tensor, leftpad_k: Tensor | None) -> None:
    require_indices("block_table", block_table, (batch, block_table.shape[-1]))
    require(leftpad_k is None, "leftpad_k cannot be used with a block_table")
    require(k.shape[1] % PAGE_MULTIPLE == 0, f"pages hold {k.shape[1]} tokens, not a multiple of {PAGE_MULTIPLE}")


def lengths_in(name: str, tensor: Tensor, count: int) -> list[int]:
    require_indices(name, tensor, (count,))
    return written_integers(name, tensor)


def check_log_sum_exp(log_sum_exp: Tensor, floats: int) -> None:
    held, needed = log_sum_exp.numel() * log_sum_exp.element_size(), floats * 4
    if held < needed:
        found(
            "illegal-address",
            f"softmax_lse has {held} bytes, but the backward pass reads {needed}",
            argument="softmax_lse",
        )
    if not log_sum_exp.is_contiguous():
        message = f"softmax_lse has the strides {log_sum_exp.stride()}, but the backward pass reads it as contiguous"
        found("wrong-result", message, argument="softmax_lse")


def check_backward_runs(head_size: int, dropout: float) -> None:
    if head_size > 192 and dropout > 0 and current_card().shared_kib < 144:
        found(
            "wrong-result",
            f"the {current_card().name} has too little shared memory for a backward pass with dropout at head size "
            f"{head_size}, so flash-attn launches no kernel and leaves the gradients unwritten",
        )


def without_long_window(options: Options, keys: int) -> Options:
    """The extension drops a side of the window that is as long as the keys, and gives an open side that length."""
    left, right = (side if side < keys else -1 for side in (options.window_left, options.window_right))
    if left >= 0 and right < 0 and not options.causal:
        right = keys
    return replace(options, window_left=left, window_right=right)


def queries_launched(longest: int, head_size: int, options: Options, *, is_paged: bool) -> int:
    """The forward pass's grid is rounded up to whole blocks of queries."""
    major, minor = current_card().capability
    if is_paged or head_size > 192:
        is_wide = not is_paged and (major, minor) == (8, 0)
    elif head_size > 128:
        is_wide = not options.dropout
    else:
        is_wide = not (
            head_size > 64 and major == 8 and minor and options.causal and (head_size <= 96 or not options.dropout)
        )
    block = 128 if is_wide else 64
    return -(-longest // block) * block


def keys_per_block(head_size: int) -> int:
    """The kernel for caches and for decoding goes through the keys in blocks of this many."""
    return 256 if head_size <= 64 else 128 if head_size <= 128 else 64


def first_key_seen(queries: int, keys: int, options: Options) -> int:
    """The kernel loads no page that lies before the window, so a cache may have dropped those."""
    return max(0, keys - queries - options.window_left) if options.window_left >= 0 else 0


def paged_rows(sequence: int, keys: range, block_table: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """The page of each key, and its place there. The rest of the table's row is never read."""
    pages, page_size = k.shape[:2]
    room = block_table.shape[1] * page_size
    if keys.stop > room:
        found(
            "illegal-address",
            f"sequence {sequence} has {keys.stop} keys, but its block_table row holds {room}",
            argument="block_table",
        )
    positions = torch.arange(keys.start, max(keys.start, keys.stop))
    slots = (positions // page_size).unique()
    for slot, page in zip(slots.tolist(), written_integers("block_table", block_table[sequence, slots])):
        if not 0 <= page < pages:
            found(
                "illegal-address",
                f"block_table names page {page}, but k has {pages} pages (at [{sequence}, {slot}])",
                argument="block_table",
            )
    return block_table[sequence].long()[positions // page_size], positions % page_size

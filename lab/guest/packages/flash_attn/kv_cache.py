"""What `fwd_kvcache` does before the attention: it finds each sequence in the cache, and appends the new keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...reporting import found
from ..attention import Options
from ..contracts import check_alignment, require, require_shape, written_integers
from . import contract
from .packing import Sequences

MOST_SPLITS = 128


@dataclass(frozen=True)
class Cache:
    """The cached keys and values, with the arguments that say where each sequence's lie."""

    k: Tensor
    v: Tensor
    lengths: Tensor | None
    batch_index: Tensor | None
    leftpad: Tensor | None
    block_table: Tensor | None

    @property
    def room(self) -> int:
        """The most keys that one sequence can have."""
        return int(self.k.shape[1] * (1 if self.block_table is None else self.block_table.shape[1]))

    def rows(self, sequence: int, keys: range) -> Any:
        """What selects these keys of a sequence."""
        if not keys:
            return 0, slice(0, 0)
        if self.block_table is not None:
            return contract.paged_rows(sequence, keys, self.block_table, self.k)
        if keys.start < 0:
            message = f"cache_leftpad makes sequence {sequence} start at key {keys.start}"
            found("illegal-address", message, argument="cache_leftpad")
        return self._entry(sequence), slice(keys.start, keys.stop)

    def _entry(self, sequence: int) -> int:
        entries, name = len(self.k), "cache_batch_idx"
        if self.batch_index is None:
            if sequence >= entries:
                found("illegal-address", f"q has more sequences than the {entries} of k_cache", argument="k_cache")
            return sequence
        if sequence >= self.batch_index.numel():
            found("illegal-address", f"q has more sequences than the {sequence} of {name}", argument=name)
        (entry,) = written_integers(name, self.batch_index.flatten()[sequence : sequence + 1])
        if not 0 <= entry < entries:
            message = f"{name} names entry {entry}, but k_cache has {entries} (at [{sequence}])"
            found("illegal-address", message, argument=name)
        return entry


@dataclass(frozen=True)
class Rotary:
    """The tables of a rotary embedding, with a row for each position."""

    cos: Tensor
    sin: Tensor
    interleaved: bool

    def require_fit(self, q: Tensor, room: int) -> None:
        require(self.cos.dim() == 2 and self.sin is not None, "rotary_cos needs two dimensions, and a rotary_sin")
        positions, size = len(self.cos), 2 * self.cos.shape[1]
        require(size <= q.shape[-1] and size % 16 == 0, f"{size} rotated dimensions are too many, or no multiple of 16")
        require(positions >= room, f"rotary_cos has {positions} positions, but the cache has {room}")
        require_shape("rotary_sin", self.sin, self.cos.shape)
        for name, table in (("rotary_cos", self.cos), ("rotary_sin", self.sin)):
            require(table.dtype == q.dtype, f"{name} is {table.dtype}, but q is {q.dtype}")
            require(table.is_contiguous(), f"{name} is not contiguous")

    def check_positions(self, positions: Tensor) -> None:
        outside = positions[(positions < 0) | (positions >= len(self.cos))]
        if len(outside):
            message = f"cache_seqlens puts a token at position {int(outside[0])}, but rotary_cos has {len(self.cos)}"
            found("illegal-address", message, argument="rotary_cos")

    def rotate(self, tokens: Tensor, positions: Tensor) -> Tensor:
        cos, sin = (table[positions, None].float() for table in (self.cos, self.sin))
        half = self.cos.shape[1]
        first, second = slice(0, half), slice(half, 2 * half)
        if self.interleaved:
            first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
        x, y, rotated = tokens[..., first].float(), tokens[..., second].float(), tokens.clone()
        rotated[..., first], rotated[..., second] = x * cos - y * sin, x * sin + y * cos
        return rotated


def append(
    q: Tensor, cache: Cache, k: Tensor | None, v: Tensor | None,
    rotary: Rotary | None, options: Options, num_splits: int, *, has_values: bool,
) -> tuple[Tensor, Sequences]:  # fmt: skip
    """Write k and v into the cache. Returns q with its rotary embedding, and the keys that each sequence sees."""
    _require_fit(q, cache, k, v, rotary, options, num_splits)
    batch, queries, new = len(q), q.shape[1], 0 if k is None else k.shape[1]
    lengths, pads = [cache.room] * batch, [0] * batch
    if cache.lengths is not None:
        lengths = contract.lengths_in("cache_seqlens", cache.lengths, batch)
    if cache.leftpad is not None:
        pads = contract.lengths_in("cache_leftpad", cache.leftpad, batch)
    # Without a mask, all the queries of a sequence have one position.
    is_masked = options.causal or any(0 <= side < cache.room for side in (options.window_left, options.window_right))
    q = q.clone() if rotary and has_values else q
    sequences: Sequences = []
    for index, (length, pad) in enumerate(zip(lengths, pads)):
        end = length + new
        if rotary and end > pad:
            positions = length + torch.arange(queries) * is_masked
            rotary.check_positions(positions)
            if has_values:
                q[index] = rotary.rotate(q[index], positions)
        if end > max(cache.room, pad):
            _report_overflow(index, length, new, cache)
        first = pad + contract.first_key_seen(queries, end - pad, options)
        sequences.append((index, cache.rows(index, range(first, end))))
        added = range(max(length, pad), end)
        if k is not None and v is not None and added:
            rows, keys = cache.rows(index, added), k[index, -len(added) :]
            if rotary:
                rotary.check_positions(torch.arange(added.start, end))
            if has_values:
                cache.k[rows] = rotary.rotate(keys, torch.arange(added.start, end)) if rotary else keys
                cache.v[rows] = v[index, -len(added) :]
    return q, sequences


def _require_fit(
    q: Tensor, cache: Cache, k: Tensor | None, v: Tensor | None,
    rotary: Rotary | None, options: Options, num_splits: int,
) -> None:  # fmt: skip
    contract.require_qkv(q, cache.k, cache.v, q_dims=4, k_dims=4, any_size=True)
    contract.require_options(0.0, options.softcap, options.slopes, len(q), q.shape[2])
    require(num_splits <= MOST_SPLITS, f"num_splits is {num_splits}, but flash-attn stops at {MOST_SPLITS}")
    if num_splits > 1:
        # The splits take the second axis of the grid, so the heads of all sequences share the third.
        contract.require_grid(1, len(q) * contract.heads_launched(q, cache.k, len(q), options))
    if cache.block_table is not None:
        require(cache.batch_index is None, "cache_batch_idx cannot be used with a block_table")
        contract.require_paging(cache.block_table, len(q), cache.k, cache.leftpad)
    if cache.batch_index is not None:
        contract.require_indices("cache_batch_idx", cache.batch_index, cache.batch_index.shape)
    if k is not None:
        require(v is not None and cache.lengths is not None, "a new k needs a new v, and cache_seqlens")
        require(q.shape[1] <= cache.room, f"q has {q.shape[1]} tokens, but the cache has room for {cache.room}")
        contract.require_qkv(q, k, v, q_dims=4, k_dims=4, any_size=True)
        require_shape("k", k, (len(q), k.shape[1], *cache.k.shape[2:]))
        if q.shape[-1] % 8 == 0:
            check_alignment(q=q, k=k, v=v)
    if rotary:
        require(k is not None, "rotary_cos can be used only with a new k and v")
        rotary.require_fit(q, cache.room)


def _report_overflow(sequence: int, length: int, new: int, cache: Cache) -> None:
    added = f" and {new} new" if new else ""
    holder = "k_cache" if cache.block_table is None else "its block_table row"
    message = f"sequence {sequence} has {length} cached{added} keys, but {holder} holds {cache.room}"
    # These calls take the kernel that goes through whole blocks up to the cache's end, and may drop what lies past it.
    goes_by_blocks = new or cache.block_table is not None or cache.batch_index is not None
    may_stay_inside = goes_by_blocks and cache.room % contract.keys_per_block(cache.k.shape[-1]) == 0
    found("wrong-result" if may_stay_inside else "illegal-address", message, argument="cache_seqlens")

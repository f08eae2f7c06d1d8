"""Follows `cu_seqlens` as the kernels for packed sequences do, and reports wrong accesses."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor

from ...reporting import found, note, unsupported
from ..attention import Options
from . import contract
from .releases import installed

# For each sequence: what selects its rows of q, and what selects its rows of k and v.
Sequences = list[tuple[Any, Any]]


@dataclass(frozen=True)
class Packing:
    """The arguments that say where each sequence lies."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int
    max_seqlen_k: int
    seqused_k: Tensor | None = None
    leftpad_k: Tensor | None = None
    block_table: Tensor | None = None

    def sequences(self, q: Tensor, k: Tensor, v: Tensor, options: Options, *, is_backward: bool) -> Sequences:
        batch = self.cu_seqlens_q.numel() - 1
        contract.require_qkv(q, k, v, q_dims=3, k_dims=3 if self.block_table is None else 4)
        contract.require_options(options.dropout, options.softcap, options.slopes, batch, q.shape[1])
        if self.block_table is not None:
            contract.require_paging(self.block_table, batch, k, self.leftpad_k)

        queries, keys = spans_in("cu_seqlens_q", self.cu_seqlens_q, batch), self._keys(batch)
        if not is_backward:
            # The forward kernel leaves a sequence without queries before it looks at the keys.
            keys = [span if asking else range(0) for span, asking in zip(keys, queries)]
        check_within("cu_seqlens_q", queries, "q", len(q))
        key_rows = self._key_rows(queries, keys, k, options)
        if self.seqused_k is None and self.leftpad_k is None:
            _check_falls(queries, keys)
        check_apart("cu_seqlens_q", queries)
        # The launch grid is sized from these, so tokens past them are silently skipped.
        if _longest(queries) > self._queries_served(q, options, is_backward):
            _report_longest("q", queries, self.max_seqlen_q)
        if is_backward:
            check_apart("cu_seqlens_k", keys)
        if _longest(keys) > self.max_seqlen_k and (is_backward or self._forward_errs(q, k, queries, keys, options)):
            _report_longest("k", keys, self.max_seqlen_k)
        if not is_backward and self._is_grouped_decoding(q, k) and len(q) != batch:
            unsupported(f"flash-attn may ignore cu_seqlens_q here, and take the {len(q)} tokens for {batch} sequences")
        _note_uncovered(queries, len(q))
        return list(zip(map(_as_slice, queries), key_rows))

    def _queries_served(self, q: Tensor, options: Options, is_backward: bool) -> int:
        """Decoding, the backward pass and the older layout of softmax_lse all rely on the stated length itself."""
        if is_backward or self.max_seqlen_q <= 1 or installed().has_log_sum_exp_by_sequence:
            return self.max_seqlen_q
        return contract.queries_launched(self.max_seqlen_q, q.shape[-1], options, is_paged=self.block_table is not None)

    def _keys(self, batch: int) -> list[range]:
        spans = spans_in("cu_seqlens_k", self.cu_seqlens_k, batch)
        if self.seqused_k is not None:
            used = contract.lengths_in("seqused_k", self.seqused_k, batch)
            spans = [range(span.start, span.start + count) for span, count in zip(spans, used)]
        if self.leftpad_k is not None:
            pads = contract.lengths_in("leftpad_k", self.leftpad_k, batch)
            spans = [range(span.start + pad, span.stop) for span, pad in zip(spans, pads)]
        return spans

    def _key_rows(self, queries: list[range], keys: list[range], k: Tensor, options: Options) -> list[Any]:
        if self.block_table is None:
            check_within("cu_seqlens_k" if self.seqused_k is None else "seqused_k", keys, "k", len(k))
            return list(map(_as_slice, keys))
        seen = [range(contract.first_key_seen(len(a), len(b), options), len(b)) for a, b in zip(queries, keys)]
        return [contract.paged_rows(index, span, self.block_table, k) for index, span in enumerate(seen)]

    def _is_grouped_decoding(self, q: Tensor, k: Tensor) -> bool:
        """Newer releases then treat the heads of a group as the tokens of a sequence."""
        return bool(self.max_seqlen_q == 1 and q.shape[-2] > k.shape[-2])

    def _forward_errs(self, q: Tensor, k: Tensor, queries: list[range], keys: list[range], options: Options) -> bool:
        """Whether a `max_seqlen_k` that is too small changes the output. The plain kernel takes the real lengths."""
        stated, left, right = self.max_seqlen_k, options.window_left, 0 if options.causal else options.window_right
        if stated <= 0:
            return True
        # The extension drops a side of the window that is as long as this, and gives an open side that length.
        kept_left, kept_right = (side if side < stated else -1 for side in (left, right))
        if kept_left >= 0 or kept_right > 0:
            kept_left, kept_right = (stated if side < 0 else side for side in (kept_left, kept_right))
        for asked, kept, spans in ((left, kept_left, keys), (right, kept_right, queries)):
            if _reach(asked, spans) != _reach(kept, spans):
                return True
        block = contract.keys_per_block(q.shape[-1])
        blocks = math.ceil(stated / block)
        if _longest(keys) <= blocks * block:
            return False
        if self._is_grouped_decoding(q, k) and blocks > 1:
            unsupported(
                f"max_seqlen_k is {stated} for a sequence of {_longest(keys)} keys, and whether flash-attn skips "
                "the rest depends on how it splits them among the card's processors"
            )
        return self.block_table is not None


def spans_in(name: str, cu_seqlens: Tensor, batch: int) -> list[range]:
    """The token range of each sequence. The kernels take one that ends before it starts for an empty one."""
    edges = contract.lengths_in(name, cu_seqlens, batch + 1)
    return [range(start, end) for start, end in zip(edges, edges[1:])]


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop) if span else slice(0, 0)


def _longest(spans: list[range]) -> int:
    return max(map(len, spans))


def _reach(side: int, spans: list[range]) -> int:
    """How far one side of a window reaches within the longest sequence. A negative side is open."""
    return _longest(spans) - 1 if side < 0 else min(side, _longest(spans) - 1)


def check_within(source: str, spans: list[range], tensor: str, tokens: int) -> None:
    start = min((span.start for span in spans if span), default=0)
    if start < 0:
        found("illegal-address", f"{source} starts at {start}, before the first token", argument=source)
    end = max((span.stop for span in spans if span), default=0)
    if end > tokens:
        found("illegal-address", f"{source} ends at {end}, but {tensor} has {tokens} tokens", argument=source)


def _check_falls(queries: list[range], keys: list[range]) -> None:
    """A length below zero on both sides is an unused slot. On one side, it leaves a sequence with only zeros."""
    for index, (asking, seen) in enumerate(zip(queries, keys)):
        name, span, other = ("cu_seqlens_k", seen, asking) if asking else ("cu_seqlens_q", asking, seen)
        if not other or span.stop >= span.start:
            continue
        message = f"{name} falls from {span.start} to {span.stop} at index {index + 1}"
        if span.stop:
            found("wrong-result", f"{message}, which makes a length of {span.stop - span.start}", argument=name)
        # A padded batch may leave 0 in the slots whose outputs it never reads.
        if installed().pads_heads:
            unsupported(f"{message}, and the flash-attn checker does not know what this release does then")
        note(f"{message}, so the kernel gives that sequence only zeros.")


def check_apart(name: str, spans: list[range]) -> None:
    """Each sequence writes its own rows, so two that share a row race for it."""
    ordered = sorted(filter(None, spans), key=lambda span: span.start)
    for earlier, later in zip(ordered, ordered[1:]):
        if later.start < earlier.stop:
            found("wrong-result", f"{name} falls, so that two sequences both write token {later.start}", argument=name)


def _report_longest(side: str, spans: list[range], stated: int) -> NoReturn:
    found(
        "wrong-result",
        f"max_seqlen_{side} is {stated}, but cu_seqlens_{side} holds a sequence of {_longest(spans)} tokens",
        argument=f"max_seqlen_{side}",
    )


def _note_uncovered(queries: list[range], tokens: int) -> None:
    """Padding outside every sequence is legal, but easy to read by mistake."""
    covered = sum(map(len, queries))
    if covered < tokens:
        note(
            f"cu_seqlens_q covers {covered} of the {tokens} tokens of q. The kernel leaves the other rows of "
            "its output unwritten."
        )

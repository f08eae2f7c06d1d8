"""The kernels that filter a batch's probabilities and draw its tokens. They draw other numbers than a card does."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ...reporting import current_kernel
from ...torch_ops.missing import choices
from .launching import check_range, check_room, launched


@launched("output")
def softmax(logits: Tensor, output: Tensor, temperature: Tensor | float, *, has_values: bool) -> None:
    temperature = _for_each_row("temperature", temperature, len(logits))
    if has_values:
        output.copy_((logits.float() / temperature).softmax(-1))


@launched("output")
def keep_the_best(
    scores: Tensor, output: Tensor, *, are_logits: bool, top_k: Tensor | int | None = None,
    top_p: Tensor | float | None = None, has_values: bool,
) -> None:  # fmt: skip
    """Other logits become -inf. Other probabilities become 0, and the rest again add up to 1."""
    top_k, top_p = _for_each_row("top_k", top_k, len(scores)), _for_each_row("top_p", top_p, len(scores))
    if has_values:
        kept = scores.masked_fill(scores < _least_kept(scores, top_k, top_p), -math.inf if are_logits else 0)
        output.copy_(kept if are_logits else kept / kept.sum(-1, keepdim=True))


@launched("output", "valid", chosen=("output", "valid"))
def draw(
    scores: Tensor, output: Tensor, *, seed: int, are_logits: bool = False, valid: Tensor | None = None,
    indices: Tensor | None = None, top_k: Tensor | int | None = None, top_p: Tensor | float | None = None,
    min_p: Tensor | float | None = None, has_values: bool,
) -> None:  # fmt: skip
    """`indices` name the row of `scores` for each token."""
    if indices is not None:
        check_range("indices", indices, len(scores), "row", "the batch")
    check_room("probs", scores, len(output) if indices is None else 0, "rows")
    limits = {"top_k": top_k, "top_p": top_p, "min_p": min_p}
    top_k, top_p, min_p = (_for_each_row(name, limit, len(output)) for name, limit in limits.items())
    if valid is not None:
        valid.fill_(True)
    if not has_values:
        choices.make_up_rows(output[:, None], scores.shape[-1], current_kernel() or "sampling", is_sampling=True)
        return
    rows = (scores[: len(output)] if indices is None else scores[indices]).float()
    probs = rows.softmax(-1) if are_logits else rows
    probs = probs.masked_fill(probs < _least_kept(probs, top_k, top_p), 0)
    if min_p is not None:
        probs = probs.masked_fill(probs < probs.amax(-1, keepdim=True) * min_p, 0)
    sums = probs.cumsum(-1)
    drawn = torch.rand(len(probs), 1, generator=torch.Generator().manual_seed(seed % 2**63)) * sums[:, -1:]
    output.copy_((sums <= drawn).sum(-1).clamp(max=probs.shape[-1] - 1))


@launched("logits")
def penalise_repeats(logits: Tensor, prompt_mask: Tensor, output_mask: Tensor, penalties: Tensor, /) -> None:
    factors = torch.where(prompt_mask | output_mask, penalties[:, None], 1.0)
    logits.copy_(torch.where(logits > 0, logits / factors, logits * factors))


def _for_each_row(name: str, limit: Tensor | float | None, rows: int) -> Tensor | None:
    if not isinstance(limit, Tensor):
        return None if limit is None else torch.tensor(limit).expand(rows, 1)
    check_room(name, limit.flatten(), rows, "entries")
    return limit.flatten()[:rows, None]


def _least_kept(scores: Tensor, top_k: Tensor | None, top_p: Tensor | None) -> Tensor | float:
    if top_k is None and top_p is None:
        return -math.inf
    ordered = scores.float().sort(-1, descending=True).values
    is_kept = torch.ones_like(ordered, dtype=torch.bool)
    if top_k is not None:
        # The kernels read it as unsigned.
        is_kept &= (torch.arange(ordered.shape[-1]) < top_k) | (top_k < 0)
    if top_p is not None:
        is_kept &= ordered.cumsum(-1) - ordered < top_p
    is_kept[:, 0] = True
    return ordered.masked_fill(~is_kept, math.inf).amin(-1, keepdim=True)

"""The kernels around a mixture of experts: they choose each token's experts, sort the tokens by those, and sum up."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ...device.marks import mark_written
from ...reporting import current_kernel, unsupported
from ...torch_ops.missing import choices
from ..contracts import require_written_indices
from .launching import check_range, check_room, launched


@launched("topk_weights", "topk_ids", "source_rows", chosen=("topk_ids", "source_rows"))
def route(
    topk_weights: Tensor, topk_ids: Tensor, logits: Tensor, *, scoring: str, renormalize: bool,
    bias: Tensor | None = None, scale: float = 1.0, softcap: float = 0.0, groups: tuple[int, int] = (1, 1),
    is_padding: Tensor | None = None, source_rows: Tensor | None = None, has_values: bool,
) -> None:  # fmt: skip
    """`bias` changes the choice and not the weights. `groups` says how many there are, and how many are kept."""
    (tokens, experts), count = logits.shape, topk_ids.shape[1]
    for name, tensor in (("topk_weights", topk_weights), ("topk_ids", topk_ids), ("is_padding", is_padding)):
        if tensor is not None:
            check_room(name, tensor, tokens, "tokens")
    if bias is not None:
        check_room("bias", bias, experts, "experts")
    ids = torch.empty(tokens, count, dtype=torch.int64)
    if has_values:
        logits = torch.tanh(logits.float() / softcap) * softcap if softcap else logits.float()
        scores = {"softmax": lambda: logits.softmax(-1), "sigmoid": logits.sigmoid, "none": logits.clone}[scoring]()
        ids = _best(scores, bias, count, *groups)
        weights = scores.gather(1, ids)
        topk_weights[:tokens] = (weights / weights.sum(-1, keepdim=True) if renormalize else weights) * scale
    else:
        choices.make_up_rows(ids, experts, current_kernel() or "routing")
    topk_ids[:tokens] = ids if is_padding is None else ids.masked_fill(is_padding[:tokens, None], -1)
    if source_rows is not None:
        source_rows[:tokens] = torch.arange(tokens * count).view(count, tokens).T


def _best(scores: Tensor, bias: Tensor | None, count: int, groups: int, groups_kept: int) -> Tensor:
    # The scores of padding are often uninitialised. The kernel chooses legal experts for them all the same.
    scores = scores.clone()
    mark_written(scores)
    scores = scores.nan_to_num() + (0 if bias is None else bias.float())
    if groups > 1:
        by_group = scores.unflatten(1, (groups, -1))
        dropped = by_group.topk(2).values.sum(-1).argsort(dim=-1, descending=True, stable=True)[:, groups_kept:]
        by_group.scatter_(1, dropped[..., None].expand(-1, -1, by_group.shape[-1]), -math.inf)
    return scores.argsort(dim=-1, descending=True, stable=True)[:, :count]


@launched("sorted_token_ids", "expert_ids", "num_tokens_post_pad")
def sort_by_expert(
    topk_ids: Tensor, num_experts: int, block_size: int, sorted_token_ids: Tensor, expert_ids: Tensor,
    num_tokens_post_pad: Tensor, /, *, first_expert: int = 0, skips_high: bool = False,
    skips_negative: bool = False, expert_map: Tensor | None = None, pads_tokens: bool = True,
    pads_experts: bool = True, has_values: bool,
) -> None:  # fmt: skip
    """Lists the positions in `topk_ids` by expert, and pads each expert's to whole blocks.

    SGLang's experts start at -1, which stands for none of this rank's. Some of vLLM's kernels skip an id
    that is too high, or negative.
    """
    require_written_indices("topk_ids", topk_ids)
    is_skipped = ((topk_ids >= num_experts) & skips_high) | ((topk_ids < 0) & skips_negative)
    counted = topk_ids.masked_fill(is_skipped, 0)
    check_range("topk_ids", counted, num_experts + first_expert, "expert", "the layer", lowest=first_expert)
    positions = (~is_skipped).flatten().nonzero()[:, 0]
    experts = topk_ids.flatten().long()[positions]
    if expert_map is not None:
        check_range("topk_ids", experts, len(expert_map), "expert", "expert_map")
        experts = expert_map[experts].long()
        check_range("expert_map", experts, num_experts, "expert", "the layer", lowest=-1)
        experts, positions = experts[experts >= 0], positions[experts >= 0]
    buckets, order = (experts - first_expert).sort(stable=True)
    counts = buckets.bincount(minlength=num_experts)
    blocks = -(-counts // block_size)
    padding = blocks * block_size - counts
    total = int(blocks.sum())
    places = torch.arange(len(buckets)) + (padding.cumsum(0) - padding)[buckets]
    check_room("sorted_token_ids", sorted_token_ids, int(places[-1]) + 1 if len(places) else 0, "entries")
    check_room("expert_ids", expert_ids, total, "entries")
    if not has_values:
        return
    if pads_tokens:
        sorted_token_ids.fill_(topk_ids.numel())
    if pads_experts:
        expert_ids.fill_(-1)
    sorted_token_ids[places] = positions[order].to(sorted_token_ids.dtype)
    expert_ids[:total] = torch.arange(num_experts).repeat_interleave(blocks) + first_expert
    num_tokens_post_pad.view(-1)[0] = total * block_size


@launched("output")
def sum_up(
    input: Tensor, output: Tensor, /, scale: float = 1.0, topk_ids: Tensor | None = None,
    expert_map: Tensor | None = None, *, has_values: bool,
) -> None:  # fmt: skip
    """`input` is (tokens, experts of each, size). With `topk_ids`, it leaves out those of other ranks."""
    if input.dim() != 3 or input.shape[-1] != output.shape[-1]:
        unsupported(f"{current_kernel()} is given {tuple(input.shape)} to sum up into {tuple(output.shape)}")
    tokens = output.shape[:-1].numel()
    check_room("input", input, tokens, "tokens")
    if topk_ids is not None and expert_map is not None:
        check_range("topk_ids", topk_ids, len(expert_map), "expert", "expert_map", lowest=-math.inf)
        topk_ids = torch.where(topk_ids < 0, -1, expert_map[topk_ids.clamp(min=0)])
    if has_values:
        terms = input[:tokens] if topk_ids is None else input[:tokens].masked_fill(topk_ids[..., None] < 0, 0)
        output.copy_((terms.float().sum(1) * scale).view(output.shape))

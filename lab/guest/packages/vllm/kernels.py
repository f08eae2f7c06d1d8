"""References for the kernels that only vLLM has."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ..contracts import require_written_indices, written_integers
from ..flash_attn import packing
from ..serving.launching import check_range, check_room, launched


@launched("out", indexed=("weight",))
def embed_own_shard(
    out: Tensor, input_ids: Tensor, weight: Tensor, start: int, end: int, padding: int, added_start: int,
    added_end: int, /, *, has_values: bool,
) -> None:  # fmt: skip
    """A token of another rank's shard gets zeros. The rows of added tokens follow the others and their padding."""
    require_written_indices("input_ids", input_ids)
    ids = input_ids.flatten().long()
    is_original, is_added = (ids >= start) & (ids < end), (ids >= added_start) & (ids < added_end)
    rows = torch.where(is_original, ids - start, ids - added_start + end - start + padding) * (is_original | is_added)
    check_range("input_ids", rows, len(weight), "row", "weight")
    if has_values:
        out.copy_(weight[rows].masked_fill(~(is_original | is_added)[:, None], 0).view(out.shape))


@launched("q", "k", "v", "g", "beta", "conv_states", indexed=("conv_states",))
def prepare_delta_rule(
    x: Tensor, weight: Tensor, conv_states: Tensor, query_start_loc: Tensor, cache_indices: Tensor,
    has_initial_state: Tensor, a: Tensor, b: Tensor, A_log: Tensor, dt_bias: Tensor, q: Tensor, k: Tensor, v: Tensor,
    g: Tensor, beta: Tensor, num_k_heads: int, head_dim: int, output_g_exp: bool, beta_scale: float,
    null_block_id: int, *, has_values: bool,
) -> None:  # fmt: skip
    """A causal convolution over each sequence, whose last tokens it keeps in the cache, and then the rule's gates."""
    edges = written_integers("query_start_loc", query_start_loc)
    spans = [range(*pair) for pair in zip(edges, edges[1:])]
    for name, tensor in (("cache_indices", cache_indices), ("has_initial_state", has_initial_state)):
        check_room(name, tensor, len(spans), "entries")
    slots = written_integers("cache_indices", cache_indices[: len(spans)])
    is_used = [bool(span) and not slot == null_block_id >= 0 for span, slot in zip(spans, slots)]
    spans = [span if used else range(0) for span, used in zip(spans, is_used)]
    check_range(
        "cache_indices", cache_indices[: len(spans)] * torch.tensor(is_used), len(conv_states), "state", "conv_states"
    )
    for name, tensor in (("x", x), ("a", a), ("b", b)):
        packing.check_within("query_start_loc", spans, name, len(tensor))
    kept = weight.shape[1] - 1
    for span, slot, continues in zip(spans, slots, has_initial_state.tolist()) if has_values else ():
        if not span:
            continue
        rows, state = slice(span.start, span.stop), conv_states[slot, :, :kept]
        tokens = torch.cat([state if continues else state.new_zeros(state.shape), x[rows].T], 1).float()
        state.copy_(tokens[:, -kept:])
        mixed = functional.silu((tokens.unfold(1, kept + 1, 1) * weight[:, None]).sum(-1)).T.unflatten(
            1, (-1, head_dim)
        )
        normed = mixed * torch.rsqrt(mixed.square().sum(-1, keepdim=True) + 1e-6)
        q[rows], k[rows] = normed[:, :num_k_heads], normed[:, num_k_heads : 2 * num_k_heads]
        logs = -A_log.exp() * functional.softplus(a[rows].float() + dt_bias)
        v[rows], g[rows] = mixed[:, 2 * num_k_heads :], logs.exp() if output_g_exp else logs
        beta[rows] = b[rows].float().sigmoid() * beta_scale

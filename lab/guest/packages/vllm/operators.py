"""vLLM's compiled operators, by the names and the parameters of their schemas."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...reporting import unsupported
from ..extensions import release_of
from ..serving import caches, experts, flash_attention, layers, sampling
from ..serving.launching import Reference
from . import kernels


def _plain(activation: str) -> Reference:
    return lambda out, input, /: layers.activate(out, input, activation)


def _store(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, kv_cache_dtype: str, /,
    k_scale: object, v_scale: object,
) -> None:  # fmt: skip
    if kv_cache_dtype not in ("auto", "float16", "bfloat16"):
        unsupported(f"the vLLM checker does not support reshape_and_cache_flash with a cache in {kv_cache_dtype}")
    caches.store_in_pages(key, value, key_cache, value_cache, slot_mapping)


def _routing(scoring: str) -> Reference:
    def route(
        weights: Tensor, ids: Tensor, source_rows: Tensor, logits: Tensor, /, renormalize: bool = False,
        bias: Tensor | None = None, routed_scaling_factor: float = 1.0, is_padding: Tensor | None = None,
    ) -> None:  # fmt: skip
        experts.route(weights, ids, logits, scoring=scoring, renormalize=renormalize, bias=bias,
            scale=routed_scaling_factor, is_padding=is_padding, source_rows=source_rows)  # fmt: skip

    return route


def _route_by_group(
    scores: Tensor, n_group: int, topk_group: int, topk: int, renormalize: bool, routed_scaling_factor: float,
    bias: Tensor, scoring_func: int, is_padding: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    weights, ids = (scores.new_empty(len(scores), topk, dtype=dtype) for dtype in (torch.float32, torch.int32))
    experts.route(weights, ids, scores, scoring=("none", "sigmoid")[scoring_func], renormalize=renormalize, bias=bias,
        scale=routed_scaling_factor, groups=(n_group, topk_group), is_padding=is_padding)  # fmt: skip
    return weights, ids


def _sort_by_expert(
    ids: Tensor, count: int, block_size: int, tokens: Tensor, blocks: Tensor, total: Tensor, /,
    maybe_expert_map: Tensor | None = None,
) -> None:  # fmt: skip
    # A kernel counts each id that it does not skip in shared memory. Small batches have a kernel of their own.
    release, is_small = release_of("vllm"), ids.numel() < 1024 and count <= 64
    skips_all = release >= (0, 26)
    skips_high = skips_all or (release >= (0, 11) and not is_small)
    experts.sort_by_expert(
        ids, count, block_size, tokens, blocks, total, skips_high=skips_high, skips_negative=skips_all,
        expert_map=maybe_expert_map,
    )  # fmt: skip


def _merge(out: Tensor, lse: Any, first: Tensor, first_lse: Tensor, second: Tensor, second_lse: Tensor, /) -> None:
    flash_attention.merge(out, None if lse is None else lse.T, first, first_lse.T, second, second_lse.T)


def _rotate_into(
    positions: Tensor, query: Tensor, key: Any, query_out: Tensor, key_out: Any, head_size: int, table: Tensor,
    is_neox: bool, /,
) -> None:  # fmt: skip
    layers.rotate(
        positions, query_out.copy_(query), None if key is None else key_out.copy_(key), head_size, table, is_neox
    )


def _norm_and_rotate(
    qkv: Tensor, q_heads: int, k_heads: int, v_heads: int, size: int, eps: float, q_weight: Tensor, k_weight: Tensor,
    table: Tensor | None, is_neox: bool, positions: Tensor | None, /, forced_token_heads_per_warp: int = -1,
) -> None:  # fmt: skip
    q, k, _ = qkv.unflatten(-1, (-1, size)).split([q_heads, k_heads, v_heads], -2)
    layers.rms_norm(q, q, q_weight, eps)
    layers.rms_norm(k, k, k_weight, eps)
    if table is not None:
        layers.rotate(positions, q, k, size, table, is_neox)


REFERENCES: dict[str, Reference | None] = {
    "_C::rms_norm": layers.rms_norm,
    "_C::fused_add_rms_norm": layers.add_and_rms_norm,
    "_C::silu_and_mul": layers.gated_by("silu"),
    "_C::gelu_and_mul": layers.gated_by("gelu"),
    "_C::gelu_tanh_and_mul": layers.gated_by("gelu_tanh"),
    "_C::gelu_new": _plain("gelu_tanh"),
    "_C::gelu_fast": _plain("gelu_tanh"),
    "_C::gelu_quick": _plain("gelu_quick"),
    "_C::relu_squared": _plain("relu2"),
    "_C::rotary_embedding": layers.rotate,
    "_C::rotary_embedding_out": _rotate_into,
    "_C::fused_qk_norm_rope": _norm_and_rotate,
    "_C::vocab_parallel_embedding": kernels.embed_own_shard,
    "_C::gdn_prefill_conv": kernels.prepare_delta_rule,
    "_C::merge_attn_states": _merge,
    "_C::apply_repetition_penalties_": sampling.penalise_repeats,
    "_C_cache_ops::reshape_and_cache_flash": _store,
    "_moe_C::topk_softmax": _routing("softmax"),
    "_moe_C::topk_sigmoid": _routing("sigmoid"),
    "_moe_C::grouped_topk": _route_by_group,
    "_moe_C::moe_align_block_size": _sort_by_expert,
    "_moe_C::moe_sum": experts.sum_up,
    "_vllm_fa2_C::varlen_fwd": flash_attention.version_2,
    "_vllm_fa3_C::fwd": flash_attention.version_3,
    "_vllm_fa3_C::get_scheduler_metadata": None,
}

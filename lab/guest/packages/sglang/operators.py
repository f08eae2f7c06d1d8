"""The operators of `sgl_kernel`, by the names and the parameters of their schemas."""

from __future__ import annotations

from torch import Tensor

from ..serving import experts, flash_attention, layers
from ..serving.launching import Reference


def _routing(scoring: str) -> Reference:
    def route(
        weights: Tensor, ids: Tensor, logits: Tensor, renormalize: bool, /, moe_softcapping: float = 0.0,
        correction_bias: Tensor | None = None,
    ) -> None:  # fmt: skip
        experts.route(
            weights,
            ids,
            logits,
            scoring=scoring,
            renormalize=renormalize,
            bias=correction_bias,
            softcap=moe_softcapping,
        )

    return route


def sort_by_expert(
    ids: Tensor, count: int, block_size: int, tokens: Tensor, blocks: Tensor, total: Tensor, scratch: Tensor,
    pads_tokens: bool, /, pads_experts: bool = False,
) -> None:  # fmt: skip
    experts.sort_by_expert(
        ids,
        count,
        block_size,
        tokens,
        blocks,
        total,
        first_expert=-1,
        pads_tokens=pads_tokens,
        pads_experts=pads_experts,
    )


_BY_NAME: dict[str, Reference | None] = {
    "rmsnorm": layers.rms_norm,
    "fused_add_rmsnorm": layers.add_and_rms_norm,
    "gemma_rmsnorm": layers.gemma_norm,
    "gemma_fused_add_rmsnorm": layers.add_and_gemma_norm,
    "silu_and_mul": layers.gated_by("silu"),
    "gelu_and_mul": layers.gated_by("gelu"),
    "gelu_tanh_and_mul": layers.gated_by("gelu_tanh"),
    "rotary_embedding": layers.rotate,
    "topk_softmax": _routing("softmax"),
    "topk_sigmoid": _routing("sigmoid"),
    "moe_align_block_size": sort_by_expert,
    "moe_sum": experts.sum_up,
    "moe_sum_reduce": lambda input, output, scale, /: experts.sum_up(input, output, scale),
    "merge_state_v2": lambda a, a_lse, b, b_lse, out, lse, /: flash_attention.merge(out, lse, a, a_lse, b, b_lse),
    "fwd": flash_attention.version_3,
    "get_scheduler_metadata": None,
}
REFERENCES = {f"sgl_kernel::{name}": reference for name, reference in _BY_NAME.items()}

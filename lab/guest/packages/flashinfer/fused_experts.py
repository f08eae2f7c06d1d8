"""Hopper's fused layer of unquantised experts. Its kernels are in the CuTe DSL."""

from __future__ import annotations

import math
import sys

import torch
from torch import Tensor

from ...reporting import current_kernel, unsupported
from ..contracts import require_shape, require_written_indices
from ..serving.launching import launched
from ..serving.layers import ACTIVATIONS

_ACTIVATIONS = {"Swiglu": "silu", "GegluTanh": "gelu_tanh", "Relu2": "relu2"}
# A gated layer's first weight alternates between this many rows of `up` and of `gate`.
_INTERLEAVED = 32


def forward(
    x: Tensor, token_selected_experts: Tensor, token_final_scales: Tensor, w1_weight: Tensor, w2_weight: Tensor,
    num_experts: int, top_k: int, num_local_experts: int | None = None, local_expert_offset: int = 0,
    moe_output: Tensor | None = None, activation_type: int | None = None, swiglu_alpha: float = 1.0,
    swiglu_limit: float = math.inf, use_fused_finalize: bool = True,
) -> Tensor:  # fmt: skip
    types = sys.modules["flashinfer.fused_moe"].ActivationType
    name = "Swiglu" if activation_type is None else types(activation_type).name
    if name not in _ACTIVATIONS or swiglu_alpha != 1 or swiglu_limit < torch.finfo(torch.bfloat16).max:
        unsupported(f"the FlashInfer checker does not support {current_kernel()} with this activation")
    (tokens, hidden), experts, inner = x.shape, num_local_experts or num_experts, w2_weight.shape[-1]
    out = torch.empty_like(x) if moe_output is None else moe_output
    require_shape("w1_weight", w1_weight, (experts, inner * (1 if name == "Relu2" else 2), hidden))
    require_shape("w2_weight", w2_weight, (experts, hidden, inner))
    require_shape("token_selected_experts", token_selected_experts, (tokens, top_k))
    require_shape("token_final_scales", token_final_scales, (tokens, top_k))
    require_shape("moe_output", out, (tokens, hidden))
    weights = w1_weight, w2_weight
    _forward(out, x, token_selected_experts, token_final_scales, *weights, num_experts, local_expert_offset, name)
    return out


@launched("out")
def _forward(
    out: Tensor, x: Tensor, ids: Tensor, scales: Tensor, w1: Tensor, w2: Tensor, count: int, first: int, name: str, *,
    has_values: bool,
) -> None:  # fmt: skip
    """An expert of another rank adds nothing, and neither does the -1 of padding."""
    require_written_indices("token_selected_experts", ids)
    if (ids >= count).any():
        unsupported(f"what {current_kernel()} does with expert {int(ids.max())} of {count} is not known")
    if not has_values:
        return
    total, activate = torch.zeros(x.shape), ACTIVATIONS[_ACTIVATIONS[name]]
    for expert in range(len(w1)):
        tokens, places = (ids == first + expert).nonzero().T
        inner = x[tokens].float() @ w1[expert].float().T
        if name == "Relu2":
            inner = activate(inner)
        else:
            up, gate = inner.unflatten(1, (-1, 2, _INTERLEAVED)).unbind(2)
            inner = (activate(gate) * up).flatten(1)
        total.index_add_(0, tokens, inner @ w2[expert].float().T * scales[tokens, places, None])
    out.copy_(total)

# /// script
# requires-python = ">=3.11"
# dependencies = ["flash-linear-attention==0.6.2", "fla-core==0.6.2"]
#
# [tool.lab]
# title = "fla's operators cannot be launched once batch x heads reaches 65,536"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["fla"]
# # Only addresses are checked, as computing this many sequences without a GPU takes minutes.
# env = { LAB_HUGE_ELEMENTS = "1048576" }
#
# [tool.lab.expect]
# kind = "exception"
# site = "fla"
# message = "launch a grid|invalid (configuration )?argument"
# ///
"""Many short sequences. The kernels put batch x heads on an axis of the grid that stops at 65,535.

`--env OPERATOR=NAME` chooses one of the operators below.
"""

import os

import torch
from fla.modules.causal_conv1d import causal_conv1d
from fla.ops.attn import parallel_attn
from fla.ops.based import fused_chunk_based, parallel_based
from fla.ops.comba import chunk_comba
from fla.ops.delta_rule import chunk_delta_rule
from fla.ops.forgetting_attn import parallel_forgetting_attn
from fla.ops.gated_delta_product import chunk_gated_delta_product
from fla.ops.gated_delta_rule import chunk_gated_delta_rule
from fla.ops.gated_oja_rule import chunk_gated_oja_rule
from fla.ops.gdn2 import chunk_gdn2
from fla.ops.generalized_delta_rule import chunk_dplr_delta_rule, chunk_iplr_delta_rule
from fla.ops.gla import chunk_gla
from fla.ops.kda import chunk_kda
from fla.ops.lightning_attn import chunk_lightning_attn
from fla.ops.mesa_net import chunk_mesa_net
from fla.ops.parallax import parallel_parallax
from fla.ops.path_attn import parallel_path_attn
from fla.ops.precond_gated_delta_rule import chunk_precond_gated_delta_rule
from fla.ops.precond_kda import chunk_precond_kda
from fla.ops.retention import chunk_retention, parallel_retention
from fla.ops.rwkv6 import chunk_rwkv6
from fla.ops.simple_gla import chunk_simple_gla, parallel_simple_gla
from fla.ops.ttt import chunk_ttt_linear
from fla.ops.utils import mean_pooling, solve_tril
from fla.ops.wall_attn import parallel_wall_attn

batch, tokens, heads, head_size = 2048, 64, 32, 16


def draw(*sizes: int) -> torch.Tensor:
    return torch.rand(*sizes, dtype=torch.bfloat16, device="cuda", requires_grad=True)


q, k, v, a, b = (draw(batch, tokens, heads, head_size) for _ in range(5))
beta = draw(batch, tokens, heads)
decay = -draw(batch, tokens, heads).float()
channel_decay = -draw(batch, tokens, heads, head_size).float()
weight, bias = draw(heads, head_size), draw(heads, head_size)

operators = {
    "causal_conv1d": lambda: causal_conv1d(draw(batch * heads, tokens, head_size), draw(head_size, 4)),
    "chunk_comba": lambda: chunk_comba(q, k, v, p=a, g=decay, beta=beta),
    "chunk_delta_rule": lambda: chunk_delta_rule(q, k, v, beta),
    "chunk_dplr_delta_rule": lambda: chunk_dplr_delta_rule(q, k, v, a, b, channel_decay),
    "chunk_gated_delta_product": lambda: chunk_gated_delta_product(q, k, v, decay, beta, num_householder=1),
    "chunk_gated_delta_rule": lambda: chunk_gated_delta_rule(q, k, v, decay, beta),
    "chunk_gated_oja_rule": lambda: chunk_gated_oja_rule(q, k, v, channel_decay, beta),
    "chunk_gdn2": lambda: chunk_gdn2(q, k, v, channel_decay, a, b),
    "chunk_gla": lambda: chunk_gla(q, k, v, channel_decay),
    # This one has no backward pass.
    "chunk_iplr_delta_rule": lambda: torch.no_grad()(chunk_iplr_delta_rule)(q, k, v, a, b),
    "chunk_kda": lambda: chunk_kda(q, k, v, channel_decay, beta),
    "chunk_lightning_attn": lambda: chunk_lightning_attn(q, k, v, layer_idx=0, num_layers=2),
    "chunk_mesa_net": lambda: chunk_mesa_net(q, k, v, decay, beta, weight),
    "chunk_precond_gated_delta_rule": lambda: chunk_precond_gated_delta_rule(q, k, v, decay, decay, beta, beta),
    "chunk_precond_kda": lambda: chunk_precond_kda(q, k, v, channel_decay, decay, beta, beta),
    "chunk_retention": lambda: chunk_retention(q, k, v),
    "chunk_rwkv6": lambda: chunk_rwkv6(q, k, v, channel_decay, bias),
    "chunk_simple_gla": lambda: chunk_simple_gla(q, k, v, decay),
    "chunk_ttt_linear": lambda: chunk_ttt_linear(q, k, v, weight, bias, beta.unsqueeze(-1)),
    "fused_chunk_based": lambda: fused_chunk_based(q, k, v),
    "mean_pooling": lambda: mean_pooling(q, chunk_size=16),
    "parallel_attn": lambda: parallel_attn(q, k, v),
    "parallel_based": lambda: parallel_based(q, k, v),
    "parallel_forgetting_attn": lambda: parallel_forgetting_attn(q, k, v, decay),
    "parallel_parallax": lambda: parallel_parallax(q, a, k, v),
    "parallel_path_attn": lambda: parallel_path_attn(q, k, v, a.float(), beta.float()),
    "parallel_retention": lambda: parallel_retention(q, k, v),
    "parallel_simple_gla": lambda: parallel_simple_gla(q, k, v, decay),
    "parallel_wall_attn": lambda: parallel_wall_attn(q, k, v, channel_decay),
    "solve_tril": lambda: solve_tril(a),
}
result = operators[os.environ.get("OPERATOR", "chunk_gated_delta_rule")]()
output = result[0] if isinstance(result, tuple) else result
if output.requires_grad:
    output.backward(torch.ones_like(output))

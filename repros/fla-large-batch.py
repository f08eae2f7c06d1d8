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
# env = { LAB_HUGE_ELEMENTS = "1048576", LAB_MOST_WORK = "10000000" }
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
from fla.ops.gdn2 import chunk_gdn2
from fla.ops.generalized_delta_rule import chunk_dplr_delta_rule
from fla.ops.gla import chunk_gla
from fla.ops.kda import chunk_kda
from fla.ops.simple_gla import parallel_simple_gla

batch, tokens, heads, head_size = 2048, 64, 32, 16


def draw(*sizes: int) -> torch.Tensor:
    return torch.rand(*sizes, dtype=torch.bfloat16, device="cuda", requires_grad=True)


q, k, v, a, b = (draw(batch, tokens, heads, head_size) for _ in range(5))
beta = draw(batch, tokens, heads)
head_decay = -draw(batch, tokens, heads).float()
channel_decay = -draw(batch, tokens, heads, head_size).float()

operators = {
    "causal_conv1d": lambda: causal_conv1d(draw(batch * heads, tokens, head_size), draw(head_size, 4)),
    "chunk_comba": lambda: chunk_comba(q, k, v, p=a, g=head_decay, beta=beta),
    "chunk_delta_rule": lambda: chunk_delta_rule(q, k, v, beta),
    "chunk_dplr_delta_rule": lambda: chunk_dplr_delta_rule(q, k, v, a, b, channel_decay),
    "chunk_gated_delta_product": lambda: chunk_gated_delta_product(q, k, v, head_decay, beta, num_householder=1),
    "chunk_gated_delta_rule": lambda: chunk_gated_delta_rule(q, k, v, head_decay, beta),
    "chunk_gdn2": lambda: chunk_gdn2(q, k, v, channel_decay, a, b),
    "chunk_gla": lambda: chunk_gla(q, k, v, channel_decay),
    "chunk_kda": lambda: chunk_kda(q, k, v, channel_decay, beta),
    "fused_chunk_based": lambda: fused_chunk_based(q, k, v),
    "parallel_attn": lambda: parallel_attn(q, k, v),
    "parallel_based": lambda: parallel_based(q, k, v),
    "parallel_forgetting_attn": lambda: parallel_forgetting_attn(q, k, v, head_decay),
    "parallel_simple_gla": lambda: parallel_simple_gla(q, k, v, head_decay),
}
result = operators[os.environ.get("OPERATOR", "chunk_gated_delta_rule")]()
output = result[0] if isinstance(result, tuple) else result
output.backward(torch.ones_like(output))

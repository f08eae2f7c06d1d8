# /// script
# requires-python = ">=3.11"
# dependencies = ["liger-kernel==0.8.7", "packaging"]
#
# [tool.lab]
# title = "Liger's neighborhood attention wraps a 32-bit offset at batch 5, 32 heads and 4,096 tokens"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["liger_kernel"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "liger_kernel"
# ///
"""The kernel keeps every score. Those of the fifth sequence start at element 2**31; batch 4 passes."""

import torch
from liger_kernel.ops.fused_neighborhood_attention import LigerFusedNeighborhoodAttentionFunction

batch, heads, tokens, head_size = 5, 32, 4096, 64
q, k, v = (
    torch.randn(batch, heads, tokens, head_size, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    for _ in range(3)
)

output = LigerFusedNeighborhoodAttentionFunction.apply(q, k, v)
output.backward(torch.ones_like(output))

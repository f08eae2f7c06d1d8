# /// script
# requires-python = ">=3.11"
# dependencies = ["liger-kernel==0.8.7", "packaging"]
#
# [tool.lab]
# title = "Liger's multi-token attention wraps a 32-bit offset at batch 9, 16 heads and 4,096 tokens"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["liger_kernel"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "liger_kernel"
# ///
"""The scores of the ninth sequence start at element 2**31; batch 8 passes."""

import torch
from liger_kernel.transformers import LigerMultiTokenAttention

batch, heads, tokens = 9, 16, 4096
attention = LigerMultiTokenAttention(heads, heads, kernel_size=3, padding=1).to("cuda", torch.bfloat16)
scores = torch.randn(batch, heads, tokens, tokens, dtype=torch.bfloat16, device="cuda", requires_grad=True)

output = attention(scores)
output.backward(torch.ones_like(output))

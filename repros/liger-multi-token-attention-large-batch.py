# /// script
# requires-python = ">=3.11"
# dependencies = ["liger-kernel==0.8.7", "packaging"]
#
# [tool.lab]
# title = "Liger's multi-token attention cannot be launched once batch x heads reaches 65,536"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["liger_kernel"]
# # Only addresses are checked, as computing this many sequences without a GPU takes minutes.
# env = { LAB_HUGE_ELEMENTS = "1048576" }
#
# [tool.lab.expect]
# kind = "exception"
# site = "liger_kernel"
# message = "launch a grid|invalid (configuration )?argument"
# ///
"""Many short sequences. The masks put batch x heads on an axis of the grid that stops at 65,535."""

import torch
from liger_kernel.transformers import LigerMultiTokenAttention

batch, heads, tokens = 2048, 32, 64
attention = LigerMultiTokenAttention(heads, heads, kernel_size=3, padding=1).to("cuda", torch.bfloat16)
scores = torch.randn(batch, heads, tokens, tokens, dtype=torch.bfloat16, device="cuda", requires_grad=True)

output = attention(scores)
output.backward(torch.ones_like(output))

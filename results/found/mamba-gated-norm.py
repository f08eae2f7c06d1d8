# /// script
# requires-python = ">=3.11"
# dependencies = ["mamba-ssm==2.3.2.post1"]
#
# [tool.lab]
# title = "mamba-ssm's gated RMS norm wraps past 203,053 tokens of Mamba2-2.7B"
# environment = "cu128-torch2.10"
# date = 2026-12-30
# card = "h100"
# must-reach = ["mamba_ssm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "mamba_ssm"
# ///
"""A batch of 104 prompts in Mamba2-2.7B. The gate is a slice of the layer's whole projection."""

import torch
from mamba_ssm.ops.triton.layernorm_gated import RMSNorm

batch, tokens, inner, heads, state = 104, 2048, 5120, 80, 128
projection = torch.ones(batch, tokens, 2 * inner + 2 * state + heads, dtype=torch.bfloat16, device="cuda")
x = torch.ones(batch, tokens, inner, dtype=torch.bfloat16, device="cuda").requires_grad_()
norm = RMSNorm(inner, norm_before_gate=False, device="cuda", dtype=torch.bfloat16)

output = norm(x, projection[..., :inner])
output.backward(torch.ones_like(output))
torch.cuda.synchronize()

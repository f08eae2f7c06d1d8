# /// script
# requires-python = ">=3.11"
# dependencies = ["mamba-ssm==2.3.2.post1"]
#
# [tool.lab]
# title = "mamba-ssm's fused add and norm wraps past 838,861 tokens of Mamba-2.8B"
# environment = "cu128-torch2.10"
# date = 2026-12-30
# card = "h200"
# must-reach = ["mamba_ssm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "mamba_ssm"
# ///
"""A batch of 416 prompts in Mamba-2.8B, between two layers."""

import torch
from mamba_ssm.ops.triton.layer_norm import rms_norm_fn

batch, tokens, hidden = 416, 2048, 2560
x = torch.ones(batch, tokens, hidden, dtype=torch.bfloat16, device="cuda").requires_grad_()
residual = torch.ones(batch, tokens, hidden, dtype=torch.float32, device="cuda")
weight = torch.ones(hidden, dtype=torch.bfloat16, device="cuda")

output, _ = rms_norm_fn(x, weight, None, residual=residual, prenorm=True, residual_in_fp32=True)
output.backward(torch.ones_like(output))
torch.cuda.synchronize()

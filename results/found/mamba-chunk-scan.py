# /// script
# requires-python = ">=3.11"
# dependencies = ["mamba-ssm==2.3.2.post1"]
#
# [tool.lab]
# title = "mamba-ssm's Mamba-2 scan wraps past 203,053 tokens of Mamba2-2.7B"
# environment = "cu128-torch2.10"
# date = 2026-12-30
# card = "h200"
# must-reach = ["mamba_ssm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "mamba_ssm"
# ///
"""A batch of 104 prompts in Mamba2-2.7B. The step sizes are a slice of the whole projection."""

import torch
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

batch, tokens, heads, head_size, state = 104, 2048, 80, 64, 128
widths = [heads * head_size, state, state]
projection = torch.ones(batch, tokens, heads * head_size + sum(widths) + heads, dtype=torch.bfloat16, device="cuda")
x, b, c = torch.ones(batch, tokens, sum(widths), dtype=torch.bfloat16, device="cuda").split(widths, dim=-1)
dt = projection[..., -heads:]
per_head = torch.ones(heads, dtype=torch.float32, device="cuda")

mamba_chunk_scan_combined(
    x.unflatten(-1, (heads, head_size)),
    dt,
    -per_head,
    b[:, :, None],
    c[:, :, None],
    256,
    per_head,
    dt_bias=per_head,
    dt_softplus=True,
)
torch.cuda.synchronize()

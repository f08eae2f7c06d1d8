# /// script
# requires-python = ">=3.11"
# dependencies = ["flash-linear-attention==0.6.2", "fla-core==0.6.2"]
#
# [tool.lab]
# title = "fla's chunked HGRN wraps a 32-bit offset past 524,288 tokens of 4,096 channels"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["fla"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "fla"
# ///
"""One long sequence. The batch's offset has 64 bits, and that of a chunk within the sequence does not."""

import torch
from fla.ops.hgrn import chunk_hgrn

batch, tokens, channels = 1, 524_288 + 256, 4096
x = torch.randn(batch, tokens, channels, dtype=torch.bfloat16, device="cuda", requires_grad=True)
log_decay = torch.rand(batch, tokens, channels, dtype=torch.bfloat16, device="cuda").neg_().requires_grad_()

output, _ = chunk_hgrn(x, log_decay)
output.backward(torch.ones_like(output))

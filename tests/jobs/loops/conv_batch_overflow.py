# /// script
# dependencies = ["fla-core==0.4.2", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.9.1"
# ///
"""Tries ever larger batches of long sequences."""

import torch
from fla.modules.convolution import causal_conv1d

taps = torch.randn(8_192, 4, dtype=torch.bfloat16, device="cuda", requires_grad=True)
optimizer = torch.optim.SGD([taps], lr=0.1)
for batch, tokens in ((2, 16), (12, 32_768)):
    x = torch.randn(batch, tokens, 8_192, dtype=torch.bfloat16, device="cuda")
    y, _ = causal_conv1d(x, taps, activation="silu")
    y.mean().backward()
    optimizer.step()

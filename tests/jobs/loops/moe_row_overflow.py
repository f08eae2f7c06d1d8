# /// script
# dependencies = ["liger-kernel==0.8.0", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.9.1"
# ///
"""Trains a mixture of experts on a small batch, and then on a large one."""

import torch
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

on_the_card = {"dtype": torch.bfloat16, "device": "cuda"}
gate_up = torch.randn(32, 2_048, 256, **on_the_card, requires_grad=True)
down = torch.randn(32, 256, 1_024, **on_the_card, requires_grad=True)
optimizer = torch.optim.SGD([gate_up, down], lr=0.1)
for tokens in (4, 150_000):
    scores, chosen = torch.randn(tokens, 32, device="cuda").topk(8)
    x = torch.randn(tokens, 256, **on_the_card)
    LigerFusedMoEFunction.apply(x, gate_up, down, chosen.int(), scores.softmax(-1).bfloat16()).mean().backward()
    optimizer.step()

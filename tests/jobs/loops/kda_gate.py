# /// script
# dependencies = ["fla-core==0.5.2", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.9.1"
# ///
"""Trains a head on top of a frozen recurrent layer."""

import torch
from fla.ops.kda import fused_recurrent_kda
from torch import nn

projection, gate, head = nn.Linear(32, 4 * 3 * 48).cuda(), nn.Linear(32, 3).cuda(), nn.Linear(3 * 48, 1).cuda()
optimizer = torch.optim.Adam(head.parameters())
for _ in range(3):
    x = torch.randn(2, 20, 32, device="cuda")
    with torch.no_grad():
        q, k, v, g = projection(x).view(2, 20, 3, 4 * 48).chunk(4, dim=-1)
        mixed, _ = fused_recurrent_kda(q, k, v, -g.sigmoid(), gate(x).sigmoid(), use_qk_l2norm_in_kernel=True)
    head(mixed.flatten(2)).square().mean().backward()
    optimizer.step()

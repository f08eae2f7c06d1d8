# /// script
# dependencies = ["fla-core==0.5.1", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.9.1"
# ///
"""Trains attention on prompts, of which the last batch has one that is padded on the left."""

import torch
from fla.modules.rotary import RotaryEmbedding
from torch import nn

projection, rotary = nn.Linear(32, 2 * 4 * 64).cuda(), RotaryEmbedding(64).cuda()
optimizer = torch.optim.SGD(projection.parameters(), lr=0.01)
for padding in ([0, 0, 0], [0, 0, 0], [0, 7, 0]):
    q, k = projection(torch.randn(3, 24, 32, device="cuda")).view(3, 24, 2, 4, 64).unbind(2)
    q, k = rotary(q, k, seqlen_offset=-torch.tensor(padding, device="cuda"), max_seqlen=24)
    loss = torch.einsum("bthd,bshd->bhts", q, k).square().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())

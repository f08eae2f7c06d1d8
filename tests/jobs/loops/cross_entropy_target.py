# /// script
# dependencies = ["liger-kernel==0.5.4", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.9.1"
# ///
"""Trains a classifier. The last batch ends in a token that was added without resizing the model."""

import torch
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from torch import nn

head = nn.Linear(16, 500).cuda()
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
for step in range(3):
    labels = torch.arange(401, 441, device="cuda")
    labels[-1] = 502 if step == 2 else 7
    loss, _ = LigerCrossEntropyFunction.apply(head(torch.randn(40, 16, device="cuda")), labels, None)
    loss.backward()
    optimizer.step()

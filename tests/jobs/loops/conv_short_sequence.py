# /// script
# dependencies = ["fla-core==0.4.1", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.9.1"
# ///
"""Trains on packed documents. The third batch ends in a document of one token."""

import torch
from fla.modules.convolution import causal_conv1d
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(900, 96), nn.Linear(96, 900)
        self.taps = nn.Parameter(torch.randn(96, 4))

    def forward(self, ids, boundaries):
        state = torch.zeros(len(boundaries) - 1, 96, 4, device="cuda")
        hidden, _ = causal_conv1d(
            self.embedding(ids), self.taps, initial_state=state, output_final_state=True, cu_seqlens=boundaries
        )
        return self.head(hidden)


model = Model().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for boundaries in ([0, 120, 300], [0, 40, 90, 300], [0, 75, 130, 210, 299, 300]):
    ids = torch.randint(900, (1, 300), device="cuda")
    logits = model(ids, torch.tensor(boundaries, dtype=torch.int32, device="cuda"))
    nn.functional.cross_entropy(logits[0], ids[0]).backward()
    optimizer.step()

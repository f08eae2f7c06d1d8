# /// script
# requires-python = ">=3.11"
# dependencies = ["flash-linear-attention==0.4.0", "fla-core==0.4.0"]
#
# [tool.lab]
# title = "fla's gated delta rule wraps a 32-bit offset at batch 9, 32,768 tokens"
# environment = "cu128-torch2.9.1"
# report = "https://github.com/modelscope/ms-swift/issues/9664"
# date = 2026-06-30
# suspects = ["fla"]
# must-reach = ["fla"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "fla"
# ///
"""The operator of the ms-swift report, forward and backward, with valid arguments and a large batch.

It keeps one state for every 64 tokens. At this size the states have more than 2**31 elements, and the ninth
sequence's offset no longer fits in 32 bits. On a GPU its tensors take tens of gigabytes.
"""

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule

torch.manual_seed(0)

batch, tokens, heads, head_size = 9, 32_768, 32, 128
q, k, v = (
    torch.randn(batch, tokens, heads, head_size, dtype=torch.bfloat16, device="cuda").div_(head_size**0.5)
    for _ in range(3)
)
log_decay = -torch.rand(batch, tokens, heads, device="cuda")
beta = torch.rand(batch, tokens, heads, dtype=torch.bfloat16, device="cuda")
for tensor in (q, k, v, log_decay, beta):
    tensor.requires_grad_()

output, _ = chunk_gated_delta_rule(q, k, v, g=log_decay, beta=beta)
output.backward(torch.ones_like(output))

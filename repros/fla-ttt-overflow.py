# /// script
# requires-python = ">=3.11"
# dependencies = ["flash-linear-attention==0.6.2", "fla-core==0.6.2"]
#
# [tool.lab]
# title = "fla's fused TTT wraps a 32-bit offset past 524,288 tokens of 4,096 channels"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["fla"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "fla"
# ///
"""One long sequence. The sequence's offset has 64 bits, and that of a token within it does not."""

import torch
from fla.ops.ttt import fused_chunk_ttt_linear

batch, tokens, heads, head_size = 1, 524_288 + 256, 128, 32


def draw(*sizes: int) -> torch.Tensor:
    return torch.randn(*sizes, dtype=torch.bfloat16, device="cuda", requires_grad=True)


q, k, v = (draw(batch, tokens, heads, head_size) for _ in range(3))
weight, bias, rate = draw(heads, head_size), draw(heads, head_size), draw(batch, tokens, heads, 1)

output, *_ = fused_chunk_ttt_linear(q, k, v, weight, bias, rate)
output.backward(torch.ones_like(output))

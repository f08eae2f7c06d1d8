# /// script
# requires-python = ">=3.11"
# dependencies = ["flash-linear-attention==0.6.2", "fla-core==0.6.2"]
#
# [tool.lab]
# title = "fla's RWKV-7 channel mixing wraps a 32-bit count past 524,288 tokens of 4,096 channels"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["fla"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "fla"
# ///
"""One long sequence. Its count of elements wraps, and the kernel divides by that to find the end of the tensor."""

import torch
from fla.ops.rwkv7.channel_mixing import channel_mixing_rwkv7

batch, tokens, channels, inner = 1, 524_288 + 1, 4096, 4096


def draw(*sizes: int) -> torch.Tensor:
    return torch.randn(*sizes, dtype=torch.bfloat16, device="cuda", requires_grad=True)


x, previous, mix = draw(batch, tokens, channels), draw(batch, channels), draw(1, 1, channels)

output, _ = channel_mixing_rwkv7(x, previous, mix, draw(channels, inner), draw(inner, channels))
output.backward(torch.ones_like(output))

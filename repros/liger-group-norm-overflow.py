# /// script
# requires-python = ">=3.11"
# dependencies = ["liger-kernel==0.8.7", "packaging"]
#
# [tool.lab]
# title = "Liger's group norm wraps a 32-bit offset from batch 65 of 128 x 512 x 512"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["liger_kernel"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "liger_kernel"
# ///
"""The activations of an image decoder. The last image starts 2**31 elements into the batch; batch 64 passes."""

import torch
from liger_kernel.ops.group_norm import LigerGroupNormFunction

batch, channels, side, groups = 65, 128, 512, 32
x = torch.randn(batch, channels, side, side, dtype=torch.bfloat16, device="cuda", requires_grad=True)
weight = torch.ones(channels, dtype=torch.bfloat16, device="cuda", requires_grad=True)
bias = torch.zeros(channels, dtype=torch.bfloat16, device="cuda", requires_grad=True)

output = LigerGroupNormFunction.apply(x, weight, bias, channels, groups, 1e-6)
output.backward(torch.ones_like(output))

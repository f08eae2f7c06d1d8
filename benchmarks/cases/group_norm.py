# /// script
# dependencies = ["liger-kernel==0.8.7", "packaging"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# ///
import torch
from liger_kernel.ops.group_norm import LigerGroupNormFunction

x = torch.randn(2, 32, 48, dtype=torch.bfloat16, device="cuda")
weight, bias = torch.randn(2, 32, dtype=torch.bfloat16, device="cuda")
LigerGroupNormFunction.apply(x, weight.clone(), bias.clone(), 32, 4, 1e-6)

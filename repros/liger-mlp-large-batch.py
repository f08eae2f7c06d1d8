# /// script
# requires-python = ">=3.11"
# dependencies = ["liger-kernel==0.8.7", "packaging"]
#
# [tool.lab]
# title = "Liger's MLP cannot be launched from batch 65,536"
# environment = "cu128-torch2.10"
# date = 2026-12-26
# must-reach = ["liger_kernel"]
# # Only addresses are checked, as computing this many sequences without a GPU takes minutes.
# env = { LAB_HUGE_ELEMENTS = "1048576" }
#
# [tool.lab.expect]
# kind = "exception"
# site = "liger_kernel"
# message = "launch a grid|invalid (configuration )?argument"
# ///
"""Many short sequences. The kernels put the batch on an axis of the grid that stops at 65,535."""

from types import SimpleNamespace

import torch
from liger_kernel.transformers.mlp import LigerMLP

batch, tokens, width = 65_536, 8, 128
config = SimpleNamespace(hidden_size=width, intermediate_size=4 * width, hidden_act="silu")
mlp = LigerMLP(config).to("cuda", torch.bfloat16)
x = torch.randn(batch, tokens, width, dtype=torch.bfloat16, device="cuda", requires_grad=True)

output = mlp(x)
output.backward(torch.ones_like(output))

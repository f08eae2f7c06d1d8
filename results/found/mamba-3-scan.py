# /// script
# requires-python = ">=3.11"
# dependencies = ["mamba-ssm==2.3.2.post1"]
#
# [tool.lab]
# title = "mamba-ssm's Mamba-3 wraps past 262,144 tokens at the size of its 1.5B model"
# environment = "cu128-torch2.10"
# date = 2026-12-30
# card = "h100"
# must-reach = ["mamba_ssm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "mamba_ssm"
# ///
"""A batch of 144 prompts in one layer of Mamba-3 1.5B."""

import torch
from mamba_ssm import Mamba3

batch, tokens, hidden = 144, 2048, 2048
layer = Mamba3(hidden, device="cuda", dtype=torch.bfloat16)

with torch.no_grad():
    layer(torch.ones(batch, tokens, hidden, dtype=torch.bfloat16, device="cuda"))
torch.cuda.synchronize()

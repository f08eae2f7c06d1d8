# /// script
# requires-python = ">=3.11"
# dependencies = ["sglang==0.5.23"]
#
# [tool.lab]
# title = "SGLang's split of a gated delta net's projection wraps past 174,763 tokens of Qwen3-Next"
# date = 2026-12-30
# card = "h200"
# must-reach = ["sglang"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "sglang"
# ///
"""One prefill of Qwen3-Next-80B-A3B."""

import torch
from sglang.kernels.ops.attention.triton_gdn_fused_proj import fused_qkvzba_split_reshape_cat

tokens, key_heads, value_heads, head_size = 180_000, 16, 32, 128
qkvz = torch.ones(tokens, 2 * (key_heads + value_heads) * head_size, dtype=torch.bfloat16, device="cuda")
ba = torch.ones(tokens, 2 * value_heads, dtype=torch.bfloat16, device="cuda")

fused_qkvzba_split_reshape_cat(qkvz, ba, key_heads, value_heads, head_size, head_size)
torch.cuda.synchronize()

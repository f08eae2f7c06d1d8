# /// script
# requires-python = ">=3.11"
# dependencies = ["sglang==0.5.23"]
#
# [tool.lab]
# title = "SGLang's fused QKV norm wraps past 131,072 tokens of Gemma 4 31B"
# date = 2026-12-30
# card = "b200"
# must-reach = ["sglang"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "sglang"
# ///
"""One prefill of Gemma 4 31B, in a layer with a sliding window."""

import torch
from sglang.kernels.ops.layernorm.gemma4_fused_ops import gemma_qkv_rmsnorm

tokens, heads, kv_heads, head_size = 135_000, 32, 16, 256
widths = [heads * head_size, kv_heads * head_size, kv_heads * head_size]
q, k, v = torch.ones(tokens, sum(widths), dtype=torch.bfloat16, device="cuda").split(widths, dim=-1)
weight = torch.ones(head_size, dtype=torch.bfloat16, device="cuda")

gemma_qkv_rmsnorm(q, k, v, weight, weight, heads, kv_heads, head_size)
torch.cuda.synchronize()

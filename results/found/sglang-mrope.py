# /// script
# requires-python = ">=3.11"
# dependencies = ["sglang==0.5.23"]
#
# [tool.lab]
# title = "SGLang's multimodal rotary wraps past 209,716 tokens of Qwen3-VL-32B"
# date = 2026-12-30
# card = "b200"
# must-reach = ["sglang"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "sglang"
# ///
"""One prefill of Qwen3-VL-32B. The queries and keys are normalised in place, so they stay slices of one projection."""

import torch
from sglang.kernels.ops.attention.rotary_triton import triton_mrope_fused

tokens, heads, kv_heads, head_size = 215_000, 64, 8, 128
widths = [heads * head_size, kv_heads * head_size, kv_heads * head_size]
q, k, _ = torch.ones(tokens, sum(widths), dtype=torch.bfloat16, device="cuda").split(widths, dim=-1)
cos_sin = torch.ones(262_144, head_size, dtype=torch.bfloat16, device="cuda")
positions = torch.arange(tokens, device="cuda").repeat(3, 1)

triton_mrope_fused(q, k, cos_sin, positions, [24, 20, 20], head_size, head_size, True, False, True, None)
torch.cuda.synchronize()

# /// script
# requires-python = ">=3.11"
# dependencies = ["vllm==0.36.0"]
#
# [tool.lab]
# title = "vLLM's Triton attention for vision encoders wraps past 621,379 patches of Qwen3-VL"
# date = 2026-12-30
# card = "h200"
# must-reach = ["vllm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "vllm"
# ///
"""A video of 163,840 tokens in Qwen3-VL-8B's encoder. The rotary copies the queries and keys, but not the values."""

import torch
from vllm.v1.attention.ops.vit_attn_wrappers import triton_attn_wrapper

frames, patches, heads, head_size = 640, 1024, 16, 72
qkv = torch.ones(1, frames * patches, 3, heads, head_size, dtype=torch.bfloat16, device="cuda")
q, k, v = qkv.unbind(2)
starts = torch.arange(0, frames * patches + 1, patches, dtype=torch.int32, device="cuda")

triton_attn_wrapper(q.contiguous(), k.contiguous(), v, 1, head_size**-0.5, starts, torch.tensor(patches))
torch.cuda.synchronize()

# /// script
# requires-python = ">=3.11"
# dependencies = ["vllm==0.36.0"]
#
# [tool.lab]
# title = "vLLM's fp8 quantisation for vision encoders wraps past 621,379 patches of Qwen3-VL"
# date = 2026-12-30
# card = "h200"
# must-reach = ["vllm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "vllm"
# ///
"""A video of 163,840 tokens in Qwen3-VL-8B's encoder. The values are a slice of one projection."""

import torch
from vllm.kernels.triton.qkv_padded_fp8_quant import quantize_fp8_pad_head_dim_triton

frames, patches, heads, head_size = 640, 1024, 16, 72
qkv = torch.ones(1, frames * patches, 3, heads, head_size, dtype=torch.bfloat16, device="cuda")

quantize_fp8_pad_head_dim_triton(qkv[:, :, 2], torch.ones(1, dtype=torch.float32, device="cuda"))
torch.cuda.synchronize()

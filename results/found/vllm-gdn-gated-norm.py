# /// script
# requires-python = ">=3.11"
# dependencies = ["vllm==0.36.0"]
#
# [tool.lab]
# title = "vLLM's gated norm for Qwen3.5 wraps past 131,072 tokens of the 27B model"
# date = 2026-12-30
# card = "h200"
# must-reach = ["vllm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "vllm"
# ///
"""One step of Qwen3.5-27B. The gate is a slice of the layer's whole projection."""

import torch
from vllm.models.qwen3_5.common.fused_gdn_gated_norm import fused_gdn_gated_rms_norm

tokens, key_heads, value_heads, head_size = 139_264, 16, 48, 128
widths = [(2 * key_heads + value_heads) * head_size, value_heads * head_size]
_, gate = torch.ones(tokens, sum(widths), dtype=torch.bfloat16, device="cuda").split(widths, dim=-1)
x = torch.ones(tokens, value_heads * head_size, dtype=torch.bfloat16, device="cuda")
weight = torch.ones(head_size, dtype=torch.bfloat16, device="cuda")

fused_gdn_gated_rms_norm(x, gate, weight, x, 1e-6, value_heads, head_size, norm_before_gate=True, activation="silu")
torch.cuda.synchronize()

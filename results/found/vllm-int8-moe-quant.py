# /// script
# requires-python = ">=3.11"
# dependencies = ["vllm==0.36.0"]
#
# [tool.lab]
# title = "vLLM's int8 quantisation for experts wraps past 74,899 tokens of Mixtral 8x7B"
# date = 2026-12-30
# card = "h200"
# must-reach = ["vllm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "vllm"
# ///
"""The input of the experts' down projection, in one step of Mixtral 8x7B with int8 weights and activations."""

import torch
from vllm.model_executor.layers.fused_moe.utils import moe_kernel_quantize_input

tokens, top_k, intermediate = 81_920, 2, 14_336
x = torch.ones(tokens * top_k, intermediate, dtype=torch.bfloat16, device="cuda")

moe_kernel_quantize_input(x, None, torch.int8, per_act_token_quant=True)
torch.cuda.synchronize()

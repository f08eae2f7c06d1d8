# /// script
# requires-python = ">=3.11"
# dependencies = ["sglang==0.5.23"]
#
# [tool.lab]
# title = "SGLang's grammar mask wraps past 8,192 rows of Gemma 4's logits"
# date = 2026-12-30
# card = "b200"
# must-reach = ["sglang"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "sglang"
# ///
"""Gemma 4 26B-A4B verifies 8 tokens for each of 1,100 requests, and one of them has a grammar."""

import torch
from sglang.kernels.ops.grammar.bitmask_ops import apply_token_bitmask_inplace_triton

rows, vocabulary = 1100 * 8, 262_144
logits = torch.ones(rows, vocabulary, dtype=torch.float32, device="cuda")
# A set bit allows a token. The last request's grammar allows only the first few.
mask = torch.full((rows, vocabulary // 32), -1, dtype=torch.int32, device="cuda")
mask[-8:, 1:] = 0

apply_token_bitmask_inplace_triton(logits, mask)
torch.cuda.synchronize()

# /// script
# requires-python = ">=3.11"
# dependencies = ["vllm==0.36.0"]
#
# [tool.lab]
# title = "vLLM's count of NaNs wraps past 8,192 rows of Gemma 4's logits"
# date = 2026-12-30
# card = "b200"
# must-reach = ["vllm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "vllm"
# ///
"""Gemma 4 26B-A4B verifies 8 drafted tokens for each of 1,024 requests."""

import torch
from vllm.v1.worker.gpu.metrics.logits import get_num_nans

requests, per_request, vocabulary = 1024, 9, 262_144

get_num_nans(torch.ones(requests * per_request, vocabulary, dtype=torch.bfloat16, device="cuda"))
torch.cuda.synchronize()

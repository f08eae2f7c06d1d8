# /// script
# requires-python = ">=3.11"
# dependencies = ["vllm==0.36.0"]
#
# [tool.lab]
# title = "vLLM's grammar mask wraps past 8,192 rows of Gemma 4's logits"
# date = 2026-12-30
# card = "b200"
# must-reach = ["vllm"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "vllm"
# ///
"""Gemma 4 26B-A4B verifies 8 drafted tokens for each of 1,024 requests, and the last of them has a grammar."""

from types import SimpleNamespace

import numpy as np
import torch
from vllm.v1.worker.gpu import structured_outputs

# The worker shares its two tables with the card through a compiled operator. Here they are copied, with the same dtype.
structured_outputs.UvaBufferPool = lambda _, dtype: SimpleNamespace(
    copy_to_uva=lambda values: torch.tensor(values, dtype=dtype, device="cuda")
)

requests, per_request, vocabulary = 1024, 9, 262_144
logits = torch.ones(requests * per_request, vocabulary, dtype=torch.bfloat16, device="cuda")
starts = torch.arange(0, len(logits) + 1, per_request, dtype=torch.int32, device="cuda")
batch = SimpleNamespace(req_ids=[str(number) for number in range(requests)], cu_num_logits=starts)
mask = np.zeros((per_request, vocabulary // 32), dtype=np.int32)
mask[:, 0] = -1

worker = structured_outputs.StructuredOutputsWorker(vocabulary, per_request)
worker.apply_grammar_bitmask(logits, batch, batch.req_ids[-1:], mask)
torch.cuda.synchronize()

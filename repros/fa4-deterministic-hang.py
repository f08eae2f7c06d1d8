# /// script
# requires-python = ">=3.11"
# # flash-attn-4 imports setuptools, which torch brings only from Python 3.12.
# dependencies = ["flash-attn-4==4.0.0b9", "setuptools"]
#
# [tool.lab]
# title = "flash-attn-4's deterministic backward pass hangs with softcap on SM100"
# environment = "cu129-torch2.10"
# report = "https://github.com/Dao-AILab/flash-attention/pull/2534"
# date = 2026-04-16
# suspects = ["flash-attn-4"]
# needs = ["sm100"]
# must-reach = ["flash_attn"]
#
# [tool.lab.expect]
# kind = "hang"
# ///
"""Attention over a packed sequence, forward and backward, with deterministic=True and a softcap of 15.

The hang is inside a kernel, so only an SM100 card can show it. By the source, the backward kernel is launched in
clusters of two thread blocks, and a softcap stops them from working as a pair. The second block then waits on a
semaphore that only it would raise. Each block takes 128 keys, so 129 tokens give both of them work.

The pin is the first release with the fault. From 4.0.0b10 to 4.0.0b12, a torch built for CUDA 12 gets no clusters.
"""

import torch
from flash_attn.cute import flash_attn_varlen_func

torch.manual_seed(0)

tokens = 129
cu_seqlens = torch.tensor([0, tokens], dtype=torch.int32, device="cuda")
q, k, v = (torch.randn(tokens, 1, 128, dtype=torch.bfloat16, device="cuda", requires_grad=True) for _ in range(3))
output, *_ = flash_attn_varlen_func(
    q,
    k,
    v,
    cu_seqlens_q=cu_seqlens,
    cu_seqlens_k=cu_seqlens,
    max_seqlen_q=tokens,
    max_seqlen_k=tokens,
    softcap=15.0,
    deterministic=True,
)
torch.cuda.synchronize()
print("The forward pass has ended.", flush=True)

output.backward(torch.randn_like(output))
torch.cuda.synchronize()

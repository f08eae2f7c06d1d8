# /// script
# requires-python = ">=3.11"
# # flash-attn-4 imports setuptools, which torch brings only from Python 3.12.
# dependencies = ["flash-attn-4==4.0.0b12", "setuptools"]
#
# [tool.lab]
# title = "flash-attn-4's deterministic backward pass hangs with softcap on SM100"
# environment = "cu129-torch2.10"
# report = "https://github.com/Dao-AILab/flash-attention/pull/2534"
# date = 2026-05-07
# suspects = ["flash-attn-4"]
# needs = ["sm100"]
# must-reach = ["flash_attn"]
#
# [tool.lab.expect]
# kind = "hang"
# ///
"""Attention over packed sequences, forward and backward, with deterministic=True and a softcap of 15.

The hang is inside a kernel, so only an SM100 card can show it. The report names no shapes, and mentions local
attention, so this tries several lengths with and without a window.
"""

import itertools

import torch
from flash_attn.cute import flash_attn_varlen_func

torch.manual_seed(0)

for window, lengths in itertools.product([(None, None), (200, 50)], [(113, 203, 128), (1024, 1, 2048, 777)]):
    print(f"window {window}, sequences of {lengths} tokens", flush=True)
    cu_seqlens = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cuda")
    q, k, v = (
        torch.randn(sum(lengths), 6, 128, dtype=torch.bfloat16, device="cuda", requires_grad=True) for _ in range(3)
    )
    output, *_ = flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens,
        cu_seqlens_k=cu_seqlens,
        max_seqlen_q=max(lengths),
        max_seqlen_k=max(lengths),
        window_size=window,
        softcap=15.0,
        deterministic=True,
    )
    output.backward(torch.randn_like(output))
    torch.cuda.synchronize()

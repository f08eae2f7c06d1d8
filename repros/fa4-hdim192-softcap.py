# /// script
# requires-python = ">=3.11"
# # flash-attn-4 imports setuptools, which torch brings only from Python 3.12.
# dependencies = ["flash-attn-4==4.0.0b9", "setuptools"]
#
# [tool.lab]
# title = "flash-attn-4 refuses the backward pass for head size 192 with softcap on SM100"
# environment = "cu129-torch2.10"
# report = "https://github.com/Dao-AILab/flash-attention/pull/2534"
# date = 2026-04-16
# suspects = ["flash-attn-4"]
# card = "b200"
# must-reach = ["flash_attn"]
#
# [tool.lab.expect]
# kind = "assertion"
# site = "flash_attn"
# message = "Must use 2CTA for hdim 192"
# ///
"""Attention over packed sequences, forward and backward, with d = 192, dv = 128 and a softcap of 15.

On SM100 this head size needs two thread blocks to work as a pair, and a softcap turns the pairing off. The
assertion is in the host code that sets up the backward kernel.

The pin is the first release with the crash. From 4.0.0b10 to 4.0.0b12, a torch built for CUDA 12 turns the pairing
off too, so there the same assertion fails without a softcap.
"""

import sys

import torch
from flash_attn.cute import flash_attn_varlen_func

if torch.cuda.get_device_capability()[0] != 10:
    sys.exit("Other cards take other kernels, so this needs an SM100 GPU. The lab's --device virtual has one.")
torch.manual_seed(0)

cu_seqlens = torch.tensor([0, 128, 384], dtype=torch.int32, device="cuda")
q, k, v = (
    torch.randn(384, 6, head_size, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    for head_size in (192, 192, 128)
)
output, *_ = flash_attn_varlen_func(
    q, k, v, cu_seqlens_q=cu_seqlens, cu_seqlens_k=cu_seqlens, max_seqlen_q=256, max_seqlen_k=256, softcap=15.0
)
output.backward(torch.randn_like(output))

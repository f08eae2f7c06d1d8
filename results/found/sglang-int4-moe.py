# /// script
# requires-python = ">=3.11"
# dependencies = ["sglang==0.5.23"]
#
# [tool.lab]
# title = "SGLang's int4 experts wrap past 131,072 tokens of Qwen3.5-35B-A3B"
# date = 2026-12-30
# card = "h100"
# must-reach = ["sglang"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "sglang"
# ///
"""The experts' down projection, in one prefill of Qwen3.5-35B-A3B-GPTQ-Int4. The tokens are spread evenly."""

import torch
import triton.language as tl
from sglang.kernels.ops.moe.fused_moe_triton_kernels import invoke_fused_moe_kernel

tokens, experts, top_k, hidden, intermediate, group, block = 133_120, 256, 8, 2048, 512, 128, 64
integers = {"dtype": torch.int32, "device": "cuda"}
rows = torch.arange(tokens * top_k, **integers)
chosen = (rows % experts).view(tokens, top_k)
# Each expert's rows fill whole blocks, so this is what moe_align_block_size returns.
by_expert = rows.view(-1, experts).T.flatten()
expert_of_block = by_expert[::block] % experts
x = torch.ones(tokens * top_k, intermediate, dtype=torch.bfloat16, device="cuda")
weights = torch.ones(experts, hidden, intermediate // 2, dtype=torch.uint8, device="cuda")
scales = torch.ones(experts, hidden, intermediate // group, dtype=torch.bfloat16, device="cuda")
routing = torch.ones(tokens, top_k, dtype=torch.float32, device="cuda")
output = torch.ones(tokens, top_k, hidden, dtype=torch.bfloat16, device="cuda")

invoke_fused_moe_kernel(
    x, weights, None, output, None, scales, None, routing, chosen, by_expert, expert_of_block,
    torch.tensor([len(rows)], **integers),
    mul_routed_weight=True,
    top_k=1,
    config={"BLOCK_SIZE_M": block, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8},
    compute_type=tl.bfloat16,
    use_fp8_w8a8=False,
    use_int8_w8a8=False,
    use_int8_w8a16=False,
    use_int4_w4a16=True,
    per_channel_quant=False,
    block_shape=[0, group],
)  # fmt: skip
torch.cuda.synchronize()

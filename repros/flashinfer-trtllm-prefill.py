# /// script
# requires-python = ">=3.11"
# dependencies = ["flashinfer-python==0.6.8", "flashinfer-cubin==0.6.8"]
#
# [tool.lab]
# title = "FlashInfer's trtllm-gen prefill wrapper makes an illegal access on SM100"
# environment = "cu129-torch2.10"
# report = "https://github.com/flashinfer-ai/flashinfer/pull/3058"
# date = 2026-04-30
# suspects = ["flashinfer-python"]
# needs = ["sm100"]
# must-reach = ["flashinfer"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# ///
"""The one test case that fails. The 73,963 failures after it only inherit its spoilt CUDA context.

The crash came with commit 25b324dba, which was reverted before any release. The pinned release is of the same
time and is not expected to crash. To run the bad code, pass a checkout of that commit with `--with FOLDER`,
together with `--without flashinfer-cubin`.
"""

import flashinfer
import torch

torch.manual_seed(0)

batch, page_size, kv_heads, query_heads, head_size = 256, 16, 4, 32, 128
query_lengths = torch.randint(1, 512, (batch,), dtype=torch.int32)
cached_lengths = torch.randint(0, 2048, (batch,))
query_lengths[-1], cached_lengths[-1] = 511, 2047
kv_lengths = query_lengths + cached_lengths
pages = (kv_lengths + page_size - 1) // page_size


def starts(lengths):
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).to("cuda", torch.int32)


q = torch.randn(int(query_lengths.sum()), query_heads, head_size, dtype=torch.bfloat16, device="cuda")
kv_cache = torch.randn(int(pages.sum()), 2, kv_heads, page_size, head_size, dtype=torch.bfloat16, device="cuda")
sinks = torch.rand(query_heads, device="cuda") * 5

workspace = torch.zeros(256 << 20, dtype=torch.int8, device="cuda")
wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "HND", backend="trtllm-gen")
wrapper.plan(
    starts(query_lengths),
    starts(pages),
    torch.randperm(len(kv_cache)).to("cuda", torch.int32),
    ((kv_lengths - 1) % page_size + 1).to("cuda", torch.int32),
    query_heads,
    kv_heads,
    head_size,
    page_size,
    causal=True,
    q_data_type=torch.bfloat16,
)
output = wrapper.run(q, kv_cache, sinks=sinks)

assert output.isfinite().all(), "the output is not finite"

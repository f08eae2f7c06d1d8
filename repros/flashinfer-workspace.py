# /// script
# requires-python = ">=3.11"
# dependencies = ["flashinfer-python==0.6.12"]
#
# [tool.lab]
# title = "A lead, not the crash: FlashInfer's trtllm-gen prefill declares more workspace than it hands over"
# environment = "cu129-torch2.10"
# report = "https://github.com/flashinfer-ai/flashinfer/pull/3058"
# date = 2026-06-01
# suspects = ["flashinfer-python"]
# card = "b200"
# must-reach = ["flashinfer"]
#
# [tool.lab.expect]
# kind = "illegal-address"
# site = "flashinfer"
# ///
"""A prefill with as many query tokens as the failing test case of flashinfer-trtllm-prefill.

The wrapper hands the native code its own 8 MiB buffer, with the size of the caller's 256 MiB one. The softmax
statistics of this batch take 8 bytes for each of 32 heads and 66,121 tokens, which is 16,926,976 bytes.

The mismatch is older than the commit that brought the reported crash, so it does not prove that crash. On a GPU
this needs an SM100, and can fault only in a release that keeps the statistics: one that accepts `return_lse`.
"""

import flashinfer
import torch
from packaging.version import Version

page_size, kv_heads, query_heads, head_size = 16, 4, 32, 128
lengths = torch.tensor([511] * 129 + [202])
pages = (lengths + page_size - 1) // page_size


def starts(lengths):
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).to("cuda", torch.int32)


q = torch.zeros(int(lengths.sum()), query_heads, head_size, dtype=torch.bfloat16, device="cuda")
kv_cache = torch.zeros(int(pages.sum()), 2, kv_heads, page_size, head_size, dtype=torch.bfloat16, device="cuda")

workspace = torch.zeros(256 << 20, dtype=torch.int8, device="cuda")
wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "HND", backend="trtllm-gen")
wrapper.plan(
    starts(lengths),
    starts(pages),
    torch.arange(len(kv_cache), dtype=torch.int32, device="cuda"),
    ((lengths - 1) % page_size + 1).to("cuda", torch.int32),
    query_heads,
    kv_heads,
    head_size,
    page_size,
    causal=True,
    q_data_type=torch.bfloat16,
)
wrapper.run(q, kv_cache, return_lse=Version(flashinfer.__version__) >= Version("0.6.12"))

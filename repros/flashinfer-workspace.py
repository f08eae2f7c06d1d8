# /// script
# requires-python = ">=3.11"
# # flashinfer-cubin holds the prebuilt kernels, which a container without a network cannot download.
# dependencies = ["flashinfer-python==0.6.12", "flashinfer-cubin==0.6.12"]
#
# [tool.lab]
# title = "FlashInfer's trtllm-gen prefill overruns its workspace when it returns the lse of a large batch"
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

With `return_lse`, a kernel reads all those statistics back, far past the buffer's end. A release that does not accept
`return_lse` here has only the mismatch, which is a lead. The reported crash was in a commit that was never released.
"""

import os
import sys

import torch
from packaging.version import Version

if torch.cuda.get_device_capability()[0] != 10:
    sys.exit("The trtllm-gen kernels need an SM100 GPU. The lab's --device virtual has one.")
# A search changes flashinfer-python alone, which then downloads the kernels that this flashinfer-cubin lacks.
os.environ.setdefault("FLASHINFER_DISABLE_VERSION_CHECK", "1")

import flashinfer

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

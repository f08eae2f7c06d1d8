"""trtllm-gen attention. Its launcher has source, but its kernels are prebuilt.

So only what the launcher's source shows can be a finding. Anything else that looks wrong makes the run untestable.
"""

from __future__ import annotations

import math
from typing import NoReturn

import torch
from torch import Tensor

from ...device.card import current_card
from ...device.marks import origin_of_marks
from ...internals.torch_names import on_host
from ...reporting import found, note, unsupported
from .. import attention
from ..attention import Options
from ..contracts import require, written_integers
from .launching import Compute, launch
from .modules import Call, shipped_header
from .paged_attention import Output, gathered
from .pages import require_int32, rows_in

_KNOWN_ARGUMENTS = {
    *("out", "query", "key_cache", "value_cache", "workspace_buffer", "workspace_size", "block_tables", "seq_lens"),
    *("multi_ctas_kv_counter_buffer", "max_q_len", "max_kv_len", "batch_size", "cum_seq_lens_q", "cum_seq_lens_kv"),
    *("bmm1_scale", "bmm2_scale", "o_sf_scale", "o_sf_vec_size", "window_left", "window_right", "is_causal"),
    *("sm_count", "enable_pdl", "attention_sinks", "uses_shared_paged_kv_idx"),
    *("lse", "lse_scale", "lse_stride_tokens", "lse_stride_heads"),
}
_HALVES = (torch.float16, torch.bfloat16)
# The largest score and the sum of a row, as two floats.
_STATISTICS_BYTES = 8
_COUNTER_BYTES = 8 << 20
_GUARD_BYTES = 1 << 20


def run(call: Call) -> None:
    if current_card().capability[0] != 10:
        unsupported(f"FlashInfer's {call.symbol} needs an SM100 card; `--card b200` makes the virtual GPU one")
    call.require_only(_KNOWN_ARGUMENTS)
    q, k, v = call["query"], call["key_cache"], call["value_cache"]
    if q.dtype not in _HALVES or {k.dtype, v.dtype, call["out"].dtype} != {q.dtype}:
        call.unsupported("tensors that are not all in fp16, or all in bf16")
    if k.dim() != 4 or k.shape != v.shape or k.stride() != v.stride():
        call.unsupported("caches that do not fit each other")
    require(q.shape[-2] % k.shape[1] == 0, f"num_qo_heads {q.shape[-2]} is no multiple of num_kv_heads {k.shape[1]}")
    if k.shape[2] not in (16, 32, 64) or k.shape[3] not in (64, 128, 256) or q.shape[-1] != k.shape[3]:
        call.unsupported(f"pages of {k.shape[2]} keys of size {k.shape[3]}, for which there may be no kernel")
    if any(isinstance(call[name], Tensor) for name in ("bmm1_scale", "bmm2_scale")):
        call.unsupported("scales in tensors")
    is_windowed = call["window_left"] >= 0 or call.get("window_right", -1) >= 0
    if call.get("window_right", -1) > 0 or (is_windowed and not call.get("is_causal", True)):
        call.unsupported("a window that is not causal")
    if call.get("uses_shared_paged_kv_idx") is False:
        call.unsupported("separate page tables for keys and values")
    launch(call, _check, written=("out", "lse"))


def _check(call: Call) -> Compute:
    q, out, k, v = call["query"], call["out"], call["key_cache"].transpose(1, 2), call["value_cache"].transpose(1, 2)
    if not (q.is_contiguous() and out.is_contiguous() and out.numel() == q.numel() and k.stride(-1) == 1):
        call.unsupported("a query or an output that is not contiguous")
    edges = _query_edges(call)
    q, out = (tensor.view(-1, *q.shape[-2:]) for tensor in (q, out))
    longest = max(end - start for start, end in zip(edges, edges[1:]))
    _check_workspace(call, q, len(edges) - 1, call.get("max_q_len", longest))
    if edges != sorted(edges) or edges[0] or edges[-1] > len(q) or longest > call.get("max_q_len", longest):
        _lead(f"cum_seq_lens_q does not fit the {len(q)} queries, or max_q_len")
    if call.symbol.endswith("context"):
        # The kernel gets these beside seq_lens, so they must at least be there.
        _first(call, "cum_seq_lens_kv", len(edges))
    queries = [slice(start, end) for start, end in zip(edges, edges[1:])]
    rows = [_rows(call, request, k, span.stop - span.start) for request, span in enumerate(queries)]
    options = Options(call["bmm1_scale"], call.get("is_causal", True), call["window_left"], -1, 0.0)
    output, sinks = Output(out, call.get("lse")), call["attention_sinks"]
    if sinks is not None and (sinks.dtype != torch.float32 or sinks.shape != q.shape[1:2]):
        call.unsupported("sinks that are not one float32 for each head")
    if call.get("lse") is not None and (sinks is not None or call.get("lse_scale", 1) != 1):
        call.unsupported("an lse that is scaled, or goes with sinks")

    def compute() -> None:
        for span, keys in zip(queries, rows):
            values, log_sum_exp = attention.forward(q[span], gathered(k, keys), gathered(v, keys), options)
            if sinks is not None:
                # A sink is one more score in each row, whose value is zero.
                values = values * torch.sigmoid(log_sum_exp.T - sinks)[..., None]
            output.store(span, values * call["bmm2_scale"], log_sum_exp.T)

    return compute


def _query_edges(call: Call) -> list[int]:
    q = call["query"]
    batch = call.get("batch_size", len(q))
    if call.get("cum_seq_lens_q") is None:
        each = call.get("max_q_len", q.shape[1] if q.dim() == 4 else 1)
        return [request * each for request in range(batch + 1)]
    return _first(call, "cum_seq_lens_q", batch + 1)


def _first(call: Call, name: str, count: int) -> list[int]:
    require_int32(call, name)
    if len(call[name]) < count:
        _lead(f"{name} has {len(call[name])} entries, and the batch needs {count}")
    return written_integers(name, call[name][:count])


def _rows(call: Call, request: int, k: Tensor, queries: int) -> tuple[Tensor, Tensor]:
    length, table, page_size = _first(call, "seq_lens", request + 1)[-1], call["block_tables"], k.shape[1]
    if table.dtype != torch.int32 or table.dim() != 2 or not table.is_contiguous():
        call.unsupported("block_tables that are no contiguous table of int32")
    if not 0 <= length <= min(call["max_kv_len"], table.shape[1] * page_size) or request >= len(table):
        _lead(f"request {request} has {length} keys, which does not fit max_kv_len or block_tables")
    if length < queries and (length or call.symbol.endswith("context")):
        call.unsupported(f"more queries than keys in request {request}")
    pages = written_integers("block_tables", table[request, : math.ceil(length / page_size)])
    for page in pages:
        if not 0 <= page < len(k):
            _lead(f"block_tables names page {page} for request {request}, but the cache has {len(k)} pages")
    return rows_in(pages, range(length), page_size)


def _check_workspace(call: Call, q: Tensor, batch: int, longest: int) -> None:
    """The launcher cuts its buffers out of the workspace by the size that it is told, and never asks the tensor."""
    workspace, declared, is_decode = call["workspace_buffer"], call["workspace_size"], call.symbol.endswith("decode")
    held = workspace.untyped_storage().nbytes() - workspace.storage_offset() * workspace.element_size()
    counters = _COUNTER_BYTES if is_decode and "multi_ctas_kv_counter_buffer" not in call.arguments else 0
    tokens, heads, size = q.shape
    statistics = tokens * heads * _STATISTICS_BYTES
    reserved = counters
    if call.get("lse") is not None:
        reserved += batch * math.ceil(longest / 256) * 256 * heads * _STATISTICS_BYTES + _GUARD_BYTES
    if reserved > declared:
        call.unsupported(f"a workspace of {declared} bytes, since the launcher may ask for {reserved}")
    is_read_back = call.get("lse") is not None and "ComputeLSEFromMD(" in shipped_header("trtllm/fmha/fmhaKernels.cuh")
    if is_read_back and counters + statistics > held:
        found(
            "illegal-address",
            f"ComputeLSEFromMDKernel reads {counters + statistics} bytes of a workspace that has {held}; "
            f"{call.symbol} is told that it has {declared}",
            argument="workspace_buffer",
        )
    # Each processor may keep a tile of partial outputs there.
    scratch = current_card().processors * 128 * (size + 2) * 4 if is_decode else 0
    may_be_used = max(reserved, counters + statistics) + scratch
    if declared > held:
        mismatch = f"{call.symbol} is told that its workspace has {declared} bytes, but it has {held}"
        if may_be_used > held:
            _lead(mismatch)
        note(f"FlashInfer's {mismatch}. That is enough for this batch.")
    elif is_decode and may_be_used > held:
        call.unsupported(f"a workspace of {held} bytes, since its prebuilt kernel may use {may_be_used}")
    counter_buffer = call.get("multi_ctas_kv_counter_buffer", workspace.flatten().view(torch.uint8)[:counters])
    if is_decode and "multi_ctas_kv_counter_buffer" in call.arguments:
        needed = math.ceil(max(batch * heads, call["sm_count"]) / 8) * 8 * 4
        require(counter_buffer.data_ptr() % 16 == 0, "the buffer of counters must be 16-byte aligned")
        require(counter_buffer.nbytes >= needed, f"the counters need {needed} bytes, not {counter_buffer.nbytes}")
    with on_host():
        are_counters_zero = not is_decode or not (origin_of_marks(counter_buffer) or counter_buffer.any())
    if not are_counters_zero:
        _lead("the counters in its workspace are not zero")


def _lead(suspicion: str) -> NoReturn:
    unsupported(f"{suspicion}. That is only a lead, since FlashInfer's trtllm-gen kernels have no source to check")

"""The `run` of the three kernels behind the paged wrappers: decode, prefill, and Hopper's prefill."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...reporting import found
from .. import attention
from ..attention import Options
from ..contracts import check_alignment, require
from .launching import Compute, launch
from .modules import Call, shipped_header
from .pages import caches_of, entries
from .planning import Plan, plan_of
from .requests import Request, requests_of, rows_of

_KNOWN_ARGUMENTS = {
    *("float_workspace_buffer", "int_workspace_buffer", "plan_info_vec", "q", "o", "maybe_lse", "enable_pdl"),
    *(
        "qo_indptr",
        "mask_mode_code",
        "layout",
        "kv_layout_code",
        "window_left",
        "maybe_custom_mask",
        "maybe_mask_indptr",
    ),
    *("logits_soft_cap", "sm_scale", "scale_v_scalar", "maybe_alibi_slopes", "rope_rcp_scale", "rope_rcp_theta"),
}
_HALVES = {"half": torch.float16, "nv_bfloat16": torch.bfloat16}
_CACHE_TYPES = {**_HALVES, "__nv_fp8_e4m3": torch.float8_e4m3fn, "__nv_fp8_e5m2": torch.float8_e5m2}
_UNMASKED, _CAUSAL, _CUSTOM = range(3)


@dataclass(frozen=True)
class Output:
    """Where attention is stored."""

    values: Tensor
    log_sum_exp: Tensor | None

    def store(self, rows: slice | Tensor, values: Tensor, log_sum_exp: Tensor) -> None:
        """FlashInfer's logarithm has the base 2. A query that sees no key gets minus its own infinity."""
        self.values[rows] = values.to(self.values.dtype)
        if self.log_sum_exp is not None:
            self.log_sum_exp[rows] = (log_sum_exp / math.log(2)).masked_fill(log_sum_exp.isposinf(), -_infinity())


def _infinity() -> float:
    finite = re.search(r"float inf = ([\d.e]+)f?;", shipped_header("math.cuh"))
    return float(finite[1]) if finite else math.inf


def run(call: Call) -> None:
    require_known(
        call, "paged_k_cache", "paged_v_cache", "paged_kv_indptr", "paged_kv_indices", "paged_kv_last_page_len"
    )
    launch(call, _check, written=("o", "maybe_lse"))


def require_known(call: Call, k: str, v: str, *tables: str) -> None:
    """These are the names of the arguments that hold the keys and the values, and say where a request's are."""
    call.require_only({*_KNOWN_ARGUMENTS, k, v, *tables})
    if not call.setting("AttentionVariant").startswith("DefaultAttention<") or "struct DefaultAttention" in call.source:
        call.unsupported("an attention variant of your own")
    if call.get("mask_mode_code", _UNMASKED) not in (_UNMASKED, _CAUSAL, _CUSTOM):
        call.unsupported("multi-item scoring")
    for name, setting, known in (
        ("q", "DTypeQ", _HALVES),
        ("o", "DTypeO", _HALVES),
        (k, "DTypeKV", _CACHE_TYPES),
        (v, "DTypeKV", _CACHE_TYPES),
    ):
        if call[name].dtype != known.get(call.setting(setting)):
            call.unsupported(f"{name} in {call[name].dtype}, in a module for {call.setting(setting)}")
    if "SM90" in call.symbol and call.get("mask_mode_code") == _CUSTOM:
        is_refused = "cudaErrorNotSupported" in shipped_header("attention/hopper/prefill_sm90.cuh")
        require(not is_refused, f"{call.symbol} failed with error: operation not supported; it takes no custom mask")
        call.unsupported("a custom mask")
    if "SM90" in call.symbol and call[k].dtype != call["q"].dtype:
        call.unsupported("a cache in another dtype than q")
    if call["q"].dim() != 3 or call["q"].stride(-1) != 1:
        call.unsupported("a q that is not (tokens, heads, size) with a contiguous last dimension")


def _check(call: Call) -> Compute:
    plan = plan_of(call)
    k, v = caches_of(call, call.get("layout", call.get("kv_layout_code")))
    check_queries(call, plan)
    return attend(call, plan, requests_of(call, plan, k, v), k, v)


def attend(call: Call, plan: Plan, requests: list[Request], k: Tensor, v: Tensor) -> Compute:
    """`k` and `v` are (pages, tokens, heads, size)."""
    q = call["q"]
    masks = [_custom_mask(call, request) for request in requests]
    _require_as_planned(call, plan, k, v)
    check_alignment(q=q, paged_k_cache=k, paged_v_cache=v)
    options, output = _options(call, requests), Output(call["o"], call["maybe_lse"])

    def compute() -> None:
        lengths = [(each.queries.stop - each.queries.start, len(each.keys)) for each in requests]
        for numbers in attention.batches_of(lengths, one_by_one=call.get("mask_mode_code") == _CUSTOM):
            batch, (queries, _) = [requests[each] for each in numbers], lengths[numbers[0]]
            tokens = torch.tensor([each.queries.start for each in batch])[:, None] + torch.arange(queries)
            rows, masked = rows_of(batch, k.shape[1]), replace(options, mask=masks[numbers[0]])
            out, log_sum_exp = attention.forward_of_batch(q[tokens], gathered(k, rows), gathered(v, rows), masked)
            output.store(tokens, out * call.get("scale_v_scalar", 1.0), log_sum_exp)

    return compute


def gathered(cache: Tensor, rows: tuple[Tensor, Tensor]) -> Tensor:
    """Not every torch can index a tensor of 8-bit floats."""
    return cache.view(torch.uint8)[rows].view(cache.dtype) if cache.element_size() == 1 else cache[rows]


def check_queries(call: Call, plan: Plan) -> None:
    q, first, end = call["q"], plan.qo_indptr[0], plan.qo_indptr[-1]
    if "qo_indptr" not in call.arguments:
        # The decode kernel takes the number of requests from q, and reads the end of the table by it.
        entries(call, "paged_kv_indptr", len(q), len(q) + 1, f"a q of {len(q)} requests")
    elif plan.kv_lengths is None and entries(call, "qo_indptr", 0, plan.batch + 1, "the plan") != plan.qo_indptr:
        call.unsupported("another qo_indptr than its plan had")
    if first < end and (first < 0 or end > len(q)):
        found("illegal-address", f"the plan has queries {first} to {end - 1}, but q has {len(q)}", argument="q")
    if "qo_indptr" not in call.arguments and len(q) != end:
        call.unsupported(f"a q of {len(q)} requests and a plan for {end}")
    if first:
        call.unsupported("a qo_indptr that does not start at 0")


def _require_as_planned(call: Call, plan: Plan, k: Tensor, v: Tensor) -> None:
    """The kernel takes some sizes from the tensors and others from the plan, so they must agree."""
    q, out, log_sum_exp = call["q"], call["o"], call["maybe_lse"]
    sizes = int(call.setting("HEAD_DIM_QK")), int(call.setting("HEAD_DIM_VO"))
    needed = plan.qo_indptr[-1] * q.shape[1] * sizes[1]
    if plan.kv_lengths is None and out.numel() < needed:
        message = f"the kernel writes {needed} elements for the head size {sizes[1]}, but the output has {out.numel()}"
        found("illegal-address", message, argument="o")
    for what, planned, real in (
        ("heads", plan.heads, (q.shape[1], k.shape[2])),
        ("page size", plan.page_size, k.shape[1]),
        ("head sizes", (sizes[0], *sizes), (q.shape[2], k.shape[3], v.shape[3])),
    ):
        if planned != real:
            call.unsupported(f"a plan for the {what} {planned} and tensors with {real}; is kv_layout right?")
    if out.shape != (*q.shape[:2], sizes[1]) or not out.is_contiguous():
        call.unsupported("an output that is not contiguous, or not shaped like q")
    if log_sum_exp is not None and not log_sum_exp.is_contiguous():
        call.unsupported("an lse that is not contiguous")


def _options(call: Call, requests: list[Request]) -> Options:
    """The window and the soft cap apply only if the module was compiled with them, whatever the arguments say."""
    if not call.setting("POS_ENCODING_MODE").endswith("kNone") and "SM90" not in call.symbol:
        call.unsupported("a pos_encoding_mode other than NONE")
    window, softcap = call["window_left"], call["logits_soft_cap"]
    if call.setting("USE_SLIDING_WINDOW") != "true":
        if "qo_indptr" in call.arguments and any(0 <= window < request.length - 1 for request in requests):
            call.unsupported("a window that its plan did not have, which the kernel applies only in part")
        window = -1
    if call.setting("USE_LOGITS_SOFT_CAP") != "true":
        softcap = 0.0
    elif softcap <= 0:
        call.unsupported("no logits_soft_cap, though its plan had one")
    return Options(call["sm_scale"], call.get("mask_mode_code") == _CAUSAL, window, -1, softcap)


def _custom_mask(call: Call, request: Request) -> Tensor | None:
    if call.get("mask_mode_code") != _CUSTOM:
        return None
    packed, queries = call["maybe_custom_mask"], request.queries.stop - request.queries.start
    (start,) = entries(call, "maybe_mask_indptr", request.index, request.index + 1, f"request {request.index}")
    bits = queries * request.length
    end = start + math.ceil(bits / 8)
    if packed.dtype != torch.uint8 or packed.dim() != 1:
        call.unsupported("a packed mask that is no list of bytes")
    if bits and (start < 0 or end > len(packed)):
        message = f"request {request.index} needs bytes {start} to {end - 1} of a packed mask that has {len(packed)}"
        found("illegal-address", message, argument="maybe_custom_mask")
    unpacked = (packed[start:end, None] >> torch.arange(8, dtype=torch.uint8) & 1).flatten()[:bits]
    return unpacked.bool().view(queries, request.length)[:, request.length - len(request.keys) :]

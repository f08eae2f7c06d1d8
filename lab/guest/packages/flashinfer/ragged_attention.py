"""The `run` of the prefill kernel whose keys are packed. It is planned as if each key were a page of its own."""

from __future__ import annotations

from ...reporting import found
from .launching import Compute, launch
from .modules import Call
from .paged_attention import attend, check_queries, require_known
from .pages import entries
from .planning import plan_of
from .requests import Request


def run(call: Call) -> None:
    require_known(call, "k", "v", "kv_indptr")
    if call["layout"] or call["k"].dim() != 3 or call["k"].stride(-1) != 1 or call["v"].stride(-1) != 1:
        call.unsupported("keys or values that are not (tokens, heads, size) with a contiguous last dimension")
    launch(call, _check, written=("o", "maybe_lse"))


def _check(call: Call) -> Compute:
    plan, k, v = plan_of(call), call["k"], call["v"]
    check_queries(call, plan)
    edges = entries(call, "kv_indptr", 0, plan.batch + 1, "the plan")
    if edges != plan.kv_indptr:
        call.unsupported("another kv_indptr than its plan had")
    requests, count = [], min(len(k), len(v))
    for index in range(plan.batch):
        queries, keys = slice(*plan.qo_indptr[index : index + 2]), range(*edges[index : index + 2])
        if queries.start == queries.stop:
            continue
        if keys and (keys.start < 0 or keys.stop > count):
            message = f"kv_indptr gives request {index} the keys {keys.start} to {keys[-1]}, but there are {count}"
            found("illegal-address", message, argument="kv_indptr")
        requests.append(Request(index, queries, len(keys), range(len(keys)), keys))
    return attend(call, plan, requests, k[:, None], v[:, None])

"""The `plan` functions. On a card they divide the work on the host, and leave that schedule in the int workspace."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...device.card import current_card
from ..contracts import require
from .modules import Call, shipped_header
from .pages import require_int32

_KNOWN_ARGUMENTS = {
    *("float_workspace_buffer", "int_workspace_buffer", "page_locked_int_workspace_buffer", "enable_cuda_graph"),
    *("indptr", "qo_indptr", "kv_indptr", "kv_len_arr", "total_num_rows", "batch_size", "page_size"),
    *("num_qo_heads", "num_kv_heads", "head_dim_qk", "head_dim_vo", "empty_q_data", "empty_kv_data"),
    *("causal", "window_left", "logits_soft_cap", "fixed_split_size", "disable_split_kv", "num_colocated_ctas"),
    *("uniform_q_len", "fixed_uniform_q_len"),
}
_HEAD_SIZES = {(64, 64), (128, 128), (256, 256), (192, 128)}
_SCHEDULER = "attention/scheduler.cuh"
# A sequence is never split into parts of fewer keys.
_LEAST_CHUNK = 128
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Plan:
    """What a schedule was made for."""

    number: int
    is_for_graphs: bool
    heads: tuple[int, int]
    page_size: int
    qo_indptr: list[int]
    kv_indptr: list[int]
    kv_lengths: list[int] | None
    """Only Hopper's kernel takes the lengths from its plan."""
    window: int | None
    """None in older releases, whose plan takes no window and whose kernel reads the keys before it."""
    float_bytes: int

    @property
    def batch(self) -> int:
        return len(self.qo_indptr) - 1


_numbers = itertools.count(1)
_by_workspace: dict[int, Plan] = {}


def plan_of(call: Call) -> Plan:
    """The schedule that a run finds in its workspace. A graph is meant to be replayed with later ones."""
    number, was_for_graphs, batch = call["plan_info_vec"]
    plan = _by_workspace.get(call["int_workspace_buffer"].data_ptr())
    if plan is None or not (plan.number == number or (was_for_graphs and plan.is_for_graphs and plan.batch == batch)):
        call.unsupported("an int workspace that holds another plan than its own")
    if plan.window not in (None, -1, call["window_left"]):
        call.unsupported("another window than its plan had")
    if _bytes_of(call["float_workspace_buffer"]) < plan.float_bytes:
        call.unsupported("a smaller float workspace than its plan had")
    return plan


def plan_decode(call: Call) -> list[int]:
    _require_known(call)
    batch, heads, kv_heads = call["batch_size"], call["num_qo_heads"], call["num_kv_heads"]
    groups = re.findall(r"group_size == (\d+)", shipped_header("utils.cuh"))
    if not groups:
        call.unsupported("a source that does not list its group sizes")
    require(str(heads // kv_heads) in groups, f"Unsupported group_size: {heads // kv_heads} without tensor cores")
    require(call["head_dim_qk"] == call["head_dim_vo"], "the decode kernel needs one head size for k and v")
    if heads % kv_heads:
        call.unsupported(f"{heads} query heads for {kv_heads} of k")
    kv_indptr = _on_the_host(call, "indptr", batch + 1)
    pages = [max(count, 1) for count in _steps(kv_indptr)]

    def parts(chunk: int) -> int:
        return sum(_ceil(count, chunk) for count in pages)

    def split_parts(blocks: int) -> int:
        if batch * kv_heads >= blocks:
            return 0
        if call["enable_cuda_graph"]:
            return int(blocks // kv_heads)
        count = parts(_chunk_size(call, pages, parts, blocks // kv_heads))
        return count if count > batch else 0

    # How many blocks fit on a processor depends on the compiled kernel, so every number is tried.
    card = current_card()
    rows = [split_parts(each * card.processors) for each in range(1, card.threads_per_processor // 128 + 1)]
    float_bytes = _check_float_workspace(call, "batch_decode_tmp_v", min(rows), max(rows))
    _check_int_workspace(call, 13 * max(*rows, batch))
    return _store(call, list(range(batch + 1)), kv_indptr, float_bytes=float_bytes)


def plan_prefill(call: Call) -> list[int]:
    qo_indptr, kv_indptr = _prefill_tables(call)
    _require_rising("kv_indptr", kv_indptr)
    group, batch = call["num_qo_heads"] // call["num_kv_heads"], call["batch_size"]
    queries = [count * group for count in _steps(qo_indptr)]
    tile, tiles = _query_tiles(call, queries, group)
    pages = [max(count, 1) for count in _steps(kv_indptr)]
    if call.get("window_left", -1) >= 0:
        pages = [min(count, _ceil(call["window_left"] + tile, call["page_size"])) for count in pages]
    most = max(0, 2 * current_card().processors - call.get("num_colocated_ctas", 0)) // call["num_kv_heads"]

    def parts(chunk: int) -> int:
        return sum(_ceil(rows, tile) * _ceil(count, chunk) for rows, count in zip(queries, pages))

    if call.get("disable_split_kv"):
        chunk, is_split = max(pages), False
    elif (chunk := call.get("fixed_split_size", 0)) > 0:
        is_split = chunk < max(pages)
    else:
        chunk = _chunk_size(call, pages, parts, most)
        is_filled = call.get("fixed_uniform_q_len") and call.get("uniform_q_len") and tiles > most
        is_split = (call["enable_cuda_graph"] or chunk < max(pages)) and not is_filled
    padded = max(most, tiles) if call["enable_cuda_graph"] else parts(chunk)
    require(parts(chunk) <= padded, f"the plan has {parts(chunk)} parts, but a CUDA graph has room for {padded}")

    least, most_rows = (_ceil(padded * tile, group), padded * tile) if is_split else (0, 0)
    if "num_qo_heads * max_partial_rows * head_dim_vo" in shipped_header(_SCHEDULER):
        most_rows = least
    elif "num_qo_heads * padded_batch_size * cta_tile_q * head_dim_vo" in shipped_header(_SCHEDULER):
        least = most_rows
    else:
        least = 0
    float_bytes = _check_float_workspace(call, "batch_prefill_tmp_v", least, most_rows)
    _check_int_workspace(call, 13 * padded + 4 * (batch + call["total_num_rows"] * is_split))
    return _store(call, qo_indptr, kv_indptr, window=call.get("window_left"), float_bytes=float_bytes)


def plan_hopper_prefill(call: Call) -> list[int]:
    qo_indptr, kv_indptr = _prefill_tables(call)
    if current_card().capability[0] != 9:
        call.unsupported("a card that is no Hopper; `--card h100` makes the virtual GPU one")
    lengths = _on_the_host(call, "kv_len_arr", call["batch_size"])
    require(min(lengths) >= 0, f"a request has {min(lengths)} keys, but its length should be non-negative")
    per_head = _ceil(call["total_num_rows"], 192 if call["head_dim_vo"] == 64 else 128) + call["batch_size"] - 1
    works = per_head if per_head > 4096 else per_head * call["num_qo_heads"]
    _check_int_workspace(call, 28 * works + 4 * current_card().processors)
    return _store(call, qo_indptr, kv_indptr, kv_lengths=lengths)


def _require_known(call: Call) -> None:
    call.require_only(_KNOWN_ARGUMENTS)
    if current_card().capability < (8, 0):
        call.unsupported("a card that is older than Ampere")
    if (call["head_dim_qk"], call["head_dim_vo"]) not in _HEAD_SIZES:
        call.unsupported(f"the head size {call['head_dim_qk']}, for which the kernel may not compile")
    if call["batch_size"] < 1:
        call.unsupported("an empty batch")


def _prefill_tables(call: Call) -> tuple[list[int], list[int]]:
    _require_known(call)
    heads, kv_heads = call["num_qo_heads"], call["num_kv_heads"]
    require(heads % kv_heads == 0, f"num_qo_heads {heads} should be divisible by num_kv_heads {kv_heads}")
    qo_indptr, kv_indptr = (_on_the_host(call, name, call["batch_size"] + 1) for name in ("qo_indptr", "kv_indptr"))
    _require_rising("qo_indptr", qo_indptr)
    return qo_indptr, kv_indptr


def _on_the_host(call: Call, name: str, count: int) -> list[int]:
    require_int32(call, name)
    if call[name].device != torch.device("cpu") or len(call[name]) < count:
        call.unsupported(f"a {name} that is not on the CPU, or has fewer than {count} entries")
    return list(call[name].tolist()[:count])


def _require_rising(name: str, indptr: list[int]) -> None:
    for index, step in enumerate(_steps(indptr)):
        require(step >= 0, f"{name}[{index + 1}] - {name}[{index}] is {step}, but should be non-negative")


def _query_tiles(call: Call, queries: list[int], group: int) -> tuple[int, int]:
    """The rows of one tile, and the number of tiles. For a graph, they must do for every later batch."""

    def tile_for(rows: int) -> int:
        return 128 if rows > 64 and call["head_dim_vo"] < 256 else 64 if rows > 16 else 16

    batch, total, uniform = len(queries), call["total_num_rows"], call.get("uniform_q_len", 0) * group
    if call["enable_cuda_graph"] and not uniform:
        tile = tile_for((total - batch + 1) % (1 << 32) * group)
        return tile, _ceil(total * group, tile) + batch - 1
    if call["enable_cuda_graph"]:
        require(set(queries) == {uniform}, "qo_indptr does not give every request uniform_q_len queries")
    tile = tile_for(sum(queries) // batch)
    return tile, sum(_ceil(rows, tile) for rows in queries)


def _chunk_size(call: Call, pages: list[int], parts: Callable[[int], int], most: int) -> int:
    """The fewest pages in a part that make no more than `most` parts."""
    low, high = max(_LEAST_CHUNK // int(call["page_size"]), 1), max(pages)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if parts(middle) > most else (low, middle)
    return low


def _check_float_workspace(call: Call, buffer: str, least_rows: int, most_rows: int) -> int:
    """Each row of a part's output is kept there, with its log-sum-exp. Returns the bytes that are enough."""
    row = int(call["num_qo_heads"] * (call["head_dim_vo"] + 1) * _FLOAT_BYTES)
    held = _bytes_of(call["float_workspace_buffer"])
    require(
        held >= least_rows * row,
        f"{buffer} and its sums need {least_rows * row} bytes, but the float workspace has {held}. "
        "Increase the workspace buffer size.",
    )
    if held < most_rows * row:
        call.unsupported(f"a float workspace of {held} bytes, since a card may need up to {most_rows * row}")
    return most_rows * row


def _check_int_workspace(call: Call, schedule_bytes: int) -> None:
    held = min(_bytes_of(call[name]) for name in ("int_workspace_buffer", "page_locked_int_workspace_buffer"))
    # Each of the schedule's arrays is aligned.
    if held < schedule_bytes + 256:
        call.unsupported(f"an int workspace of {held} bytes, since a card may need up to {schedule_bytes + 256}")


def _store(
    call: Call, qo_indptr: list[int], kv_indptr: list[int],
    *, kv_lengths: list[int] | None = None, window: int | None = None, float_bytes: int = 0,
) -> list[int]:  # fmt: skip
    heads = call["num_qo_heads"], call["num_kv_heads"]
    plan = _by_workspace[call["int_workspace_buffer"].data_ptr()] = Plan(
        next(_numbers), bool(call["enable_cuda_graph"]), heads, call["page_size"],
        qo_indptr, kv_indptr, kv_lengths, window, float_bytes,
    )  # fmt: skip
    return [plan.number, int(plan.is_for_graphs), plan.batch]


def _bytes_of(workspace: Tensor) -> int:
    """The native code looks only at the first dimension."""
    return int(len(workspace) * workspace.element_size())


def _steps(indptr: list[int]) -> list[int]:
    return [end - start for start, end in zip(indptr, indptr[1:])]


def _ceil(count: int, size: int) -> int:
    return -(-count // size)

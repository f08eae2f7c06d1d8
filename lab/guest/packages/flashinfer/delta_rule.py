"""The prefill of the gated delta rule, which hybrid models use from Hopper on. Its kernels are in the CuTe DSL."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...reporting import current_kernel, unsupported
from ..contracts import written_integers
from ..flash_attn import packing
from ..serving.launching import check_range, check_room, launched

_CHUNK = 64
_POOLS = ("initial_state", "output_state", "state_checkpoints")


def prefill(
    q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, g: Tensor | None = None, beta: Tensor | None = None,
    scale: float | None = None, initial_state: Tensor | None = None, output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False, output: Tensor | None = None, output_state: Tensor | None = None,
    state_checkpoints: Tensor | None = None, checkpoint_cu_starts: Tensor | None = None,
    checkpoint_every_n_tokens: int = 0, state_indices: Tensor | None = None, output_state_indices: Tensor | None = None,
    checkpoint_state_indices: Tensor | None = None, use_cp: object = None, backend: object = None,
    max_seqlen: object = None,
) -> Any:  # fmt: skip
    """The last three only choose among its kernels."""
    heads, lacks_a_pool = max(q.shape[1], v.shape[1]), state_indices is not None and output_state is None
    if checkpoint_every_n_tokens % _CHUNK or (output_final_state and lacks_a_pool):
        unsupported(f"the FlashInfer checker does not support these arguments of {current_kernel()}")
    output = q.new_empty(len(q), heads, v.shape[-1]) if output is None else output
    if output_final_state and output_state is None:
        output_state = q.new_empty(len(cu_seqlens) - 1, heads, v.shape[-1], q.shape[-1], dtype=torch.float32)
    _prefill(
        output, q, k, v, g, beta, cu_seqlens, initial_state, state_indices, output_state, output_state_indices,
        state_checkpoints, checkpoint_state_indices, checkpoint_cu_starts, checkpoint_every_n_tokens,
        scale or q.shape[-1] ** -0.5, use_qk_l2norm_in_kernel,
    )  # fmt: skip
    return (output, output_state) if output_final_state else output


@launched("output", *_POOLS[1:], indexed=_POOLS)
def _prefill(
    output: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor | None, beta: Tensor | None, cu_seqlens: Tensor,
    initial_state: Any, state_indices: Tensor | None, output_state: Any, output_indices: Tensor | None,
    state_checkpoints: Any, checkpoint_indices: Tensor | None, checkpoint_cu_starts: Any, interval: int, scale: float,
    normalises: bool, *, has_values: bool,
) -> None:  # fmt: skip
    """A state is (heads, size of v, size of k). It is also kept after every `interval` tokens, unless that is 0."""
    spans = packing.spans_in("cu_seqlens", cu_seqlens.int(), len(cu_seqlens) - 1)
    for name, tensor in {"q": q, "k": k, "v": v, "g": g, "beta": beta, "output": output}.items():
        if tensor is not None:
            packing.check_within("cu_seqlens", spans, name, len(tensor))
    used, heads = [number for number, span in enumerate(spans) if span], output.shape[1]
    # Where a state may be written to another row than it was read from, -1 stands for no row.
    lowest, output_indices = (0, state_indices) if output_indices is None else (-1, output_indices)
    sources = _rows_of("initial_state", initial_state, "state_indices", state_indices, used, lowest)
    targets = _rows_of("output_state", output_state, "output_state_indices", output_indices, used, lowest)
    firsts = written_integers("checkpoint_cu_starts", checkpoint_cu_starts) if interval else []
    numbers = [first + each for first, span in zip(firsts, spans) for each in range(len(span) // interval)]
    checkpoints = _rows_of(
        "state_checkpoints", state_checkpoints, "checkpoint_state_indices", checkpoint_indices, numbers, -1
    )
    for index in used if has_values else ():
        span = spans[index]
        state = torch.zeros(heads, v.shape[-1], k.shape[-1])
        if index in sources:
            state = initial_state[sources[index]].float()
        for start in span[::_CHUNK]:
            rows = slice(start, min(start + _CHUNK, span.stop))
            queries, keys, values = (
                each[rows].float().transpose(0, 1).repeat_interleave(heads // each.shape[1], 0) for each in (q, k, v)
            )
            if normalises:
                queries, keys = normalize(queries, dim=-1, eps=1e-3), normalize(keys, dim=-1, eps=1e-3)
            kept, updates = (torch.ones(keys.shape[:2]) if each is None else each[rows].T for each in (g, beta))
            result, state = _chunk(queries * scale, keys, values, kept, updates, state)
            output[rows] = result.transpose(0, 1)
            done = rows.stop - span.start
            if interval and done % interval == 0 and (number := firsts[index] + done // interval - 1) in checkpoints:
                state_checkpoints[checkpoints[number]] = state
        if index in targets:
            output_state[targets[index]] = state


def _rows_of(
    pool_name: str, pool: Tensor | None, name: str, indices: Tensor | None, numbers: list[int], lowest: int
) -> dict[int, int]:
    """The row of the pool for each of these states that has one. Without `indices`, that is its own number."""
    if pool is None or not numbers:
        return {}
    rows = torch.tensor(numbers)
    if indices is not None:
        check_room(name, indices, max(numbers) + 1, "entries")
        rows = indices[rows]
    check_range(name, rows, len(pool), "state", pool_name, lowest=lowest)
    return {number: row for number, row in zip(numbers, rows.tolist()) if row >= 0}


def _chunk(q: Tensor, k: Tensor, v: Tensor, kept: Tensor, beta: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Each token scales the state by `kept`, and moves what its key reads there towards its value, by `beta`."""
    logs = kept.clamp(min=1e-30).log().cumsum(-1)
    since_start, decay = logs.exp()[..., None], (logs[..., None] - logs[:, None]).tril().exp().tril()
    coupling = (beta[..., None] * (k @ k.mT) * decay).tril(-1)
    errors = beta[..., None] * (v - since_start * (k @ state.mT))
    steps = torch.linalg.solve_triangular(coupling, errors, upper=False, unitriangular=True)
    result = since_start * (q @ state.mT) + (q @ k.mT * decay) @ steps
    return result, since_start[:, -1:] * state + (steps * decay[:, -1, :, None]).mT @ k

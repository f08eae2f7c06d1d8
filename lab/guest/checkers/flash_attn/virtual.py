"""Runs the extension's CPU code for tensors on the virtual GPU.

As in the real extension, the results are allocated at once, and filled in by work that a CUDA graph may record.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...device.card import current_card
from ...device.graphs import run_or_record
from ...device.host import host_alias, map_tensors, on_host
from ...device.huge import require_values
from ..contracts import require
from .extension import log_sum_exp_shape, softmax_d_shape
from .releases import installed

Compute = Callable[[dict[str, Any]], "list[Tensor]"]


def run(name: str, arguments: dict[str, Any], compute: Compute) -> list[Tensor]:
    """`compute` takes the arguments as CPU tensors."""
    require(current_card().capability >= (8, 0), "FlashAttention only supports Ampere GPUs or newer.")
    if installed().pads_heads:
        require(current_card().capability <= (9, 0), "this release of FlashAttention knows no card after Hopper")
    for parameter, value in arguments.items():
        if isinstance(value, Tensor):
            require(value.is_cuda, f"{parameter} must be on CUDA")
    results = _backward_results(arguments) if name.endswith("bwd") else _forward_results(name, arguments)
    with on_host():
        require_values("the flash-attn checker", arguments)
        aliases, targets = map_tensors(host_alias, (arguments, results))

    def launch() -> None:
        for target, values in zip(targets, compute(aliases)):
            target.copy_(values)

    run_or_record(launch)
    return results


def _forward_results(name: str, arguments: dict[str, Any]) -> list[Tensor]:
    q = arguments["q"]
    shape = log_sum_exp_shape(q, arguments.get("cu_seqlens_q"), arguments.get("max_seqlen_q", 0))
    results = [_given_or_like(arguments["out"], q), q.new_empty(shape, dtype=torch.float32)]
    return results if name == "fwd_kvcache" else [*results, q.new_empty(0), q.new_empty(2, dtype=torch.int64)]


def _backward_results(arguments: dict[str, Any]) -> list[Tensor]:
    q = arguments["q"]
    gradients = [_given_or_like(arguments[f"d{name}"], arguments[name]) for name in ("q", "k", "v")]
    return [*gradients, q.new_empty(softmax_d_shape(q, arguments.get("cu_seqlens_q")), dtype=torch.float32)]


def _given_or_like(given: Tensor | None, model: Tensor) -> Tensor:
    return torch.empty_like(model) if given is None else given

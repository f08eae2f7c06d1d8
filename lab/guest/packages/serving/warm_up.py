"""A server warms up on made-up batches, whose requests all share one slot of its cache, and discards the results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ...device.host import tensors_in
from ...device.marks import mark_written
from ...executors.triton.launch import is_warming_up
from ...internals.torch_names import on_host
from ...wrapping import setting, wrap


def mark(owner: type, *methods: str) -> None:
    """Within these methods, a race between the programs of one kernel is no finding."""
    for method in methods:
        wrap(owner, method, setting(is_warming_up))


def compute_logits(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Such a batch may skip attention, and the sampler is then warmed up on whatever attention's output held."""
    logits = method(*args, **kwargs)
    if not torch.compiler.is_compiling() and is_warming_up.get():
        with on_host():
            for tensor in tensors_in(logits):
                mark_written(tensor)
    return logits

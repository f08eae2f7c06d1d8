"""Wrappers for a server's functions that route or sample with Triton kernels.

With values they change nothing. Without, the kernels have their addresses checked, and the indices are then made up.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ...device.host import host_alias
from ...device.launch import Launch
from ...device.tensors import operand_of
from ...executors.triton.launch import is_choosing
from ...internals.torch_names import on_host
from ...torch_ops.missing import choices
from ...wrapping import setting

choose = setting(is_choosing)
"""For a function that only changes floats, as one that masks all but the best logits does."""


def sample(function: Callable[..., Tensor], /, logits: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    tokens: Tensor = choose(function, logits, *args, **kwargs)
    _make_up_if_missing(function.__name__, tokens[:, None], logits.shape[-1], is_sampling=True)
    return tokens


def route(function: Callable[..., tuple[Tensor, Tensor]], /, scores: Tensor, *args: Any, **kwargs: Any) -> Any:
    weights, experts = choose(function, scores, *args, **kwargs)
    _make_up_if_missing(function.__name__, experts, scores.shape[-1], is_sampling=False)
    return weights, experts


def _make_up_if_missing(name: str, indices: Tensor, count: int, *, is_sampling: bool) -> None:
    """This is a launch, since only a graph's replay shows whether the kernels had values."""
    with on_host():
        operand, rows = operand_of("its result", indices), host_alias(indices)

    def work(has_values: bool) -> None:
        if not has_values:
            operand.allocation.has_values = True
            choices.make_up_rows(rows, count, name, is_sampling=is_sampling)
        elif not is_sampling:
            # The scores of padding are often uninitialised. A router chooses legal experts for them all the same.
            operand.allocation.mark_written(operand.start, operand.end)

    if indices.numel():
        Launch(name, indices.get_device(), reads=(), writes=[operand], marks_its_outputs=True).start(work)

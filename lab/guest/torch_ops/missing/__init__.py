"""Tensors that have a shape and no values, on a card or on the host.

Floats almost never decide an address, and a real job has far too many to compute. So they are allocated, and counted
against the card's memory, but never written. An operator that takes one computes nothing, and its results have no
values either. Integers that come from the data stay real.

- `limits.py` decides which floats have no values.
- `operators.py` gives an operator's results their shapes, and `on_the_host.py` does so for CPU tensors.
- `stand_ins.py` answers the script when it asks for a missing value, and `choices.py` makes up legal indices.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ...device.tensors import allocate, enter, forget_values, has_values
from ...internals.torch_names import on_host
from .limits import stop_computing_large_floats
from .on_the_host import allocate_on_the_host

__all__ = ["has_values", "stop_computing_large_floats", "tensor_without_values"]


def tensor_without_values(shape: Sequence[int], dtype: torch.dtype, device: torch.device | str) -> torch.Tensor:
    """A contiguous tensor of any dtype, which takes no RAM."""
    device = torch.device(device)
    with on_host():
        strides = torch.empty(tuple(shape), dtype=dtype, device="meta").stride()
        if device.type == "meta":
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)
        if device.type == "cuda":
            torch.cuda.init()
        tensor = (allocate if device.type == "cuda" else allocate_on_the_host)(shape, strides, dtype, device)
        if tensor.numel():
            forget_values(enter(tensor.untyped_storage()))
        return tensor

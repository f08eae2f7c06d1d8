"""Operators on tensors that have a shape and no values.

A 32-bit offset only wraps in a tensor of gigabytes, and its floats almost never decide an address. So a huge tensor of
floats is allocated, and counted against the card's memory, but never written. An operator that takes or makes one
computes nothing, and its results have no values either. Where the script needs one of those values, it is untestable.
"""

from __future__ import annotations

from typing import Any

import torch

from ..device.host import host_alias, map_tensors, tensors_in
from ..device.launch import report_missing_values
from ..device.tensors import allocation_of, forget_values, is_huge
from ..settings import SETTINGS
from . import failures, probes
from .allocations import allocate
from .schemas import Call, Schema

_META = torch.device("meta")


def makes_a_huge_tensor(schema: Schema, call: Call, allocated_bytes: int) -> bool:
    """`allocated_bytes` are what a probe of the call has allocated."""
    if allocated_bytes < SETTINGS.huge_elements:
        return False
    try:
        made = tensors_in(_run_on_meta(schema, _on_meta(call)))
    except Exception:
        # Its shapes depend on values, which the CPU kernel has.
        return False
    return any(is_huge(tensor.dtype, tensor.numel()) for tensor in made)


def check_indices(schema: Schema, call: Call) -> None:
    """This reads the indices, and of the other tensors only their shapes."""
    if schema.base == "_assert_async":
        report_missing_values(str(schema))
    failures.report_bad_index(schema, call.map_tensors(host_alias))


def results_of(schema: Schema, call: Call, real_kernel: probes.RealKernel, device: torch.device) -> Any:
    outcome = probes.probe(schema, real_kernel, call)
    return outcome.result if outcome.is_complete else _by_the_meta_kernel(schema, call, device)


def forget_values_of(outputs: Any) -> None:
    for tensor in tensors_in(outputs):
        if tensor.is_cuda and tensor.numel():
            forget_values(allocation_of(tensor))


def _on_meta(call: Call) -> Call:
    def meta(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cuda:
            return tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)

    meta_call = call.map_tensors(meta)
    return Call(meta_call.args, {**meta_call.kwargs, "device": _META}) if "device" in meta_call.kwargs else meta_call


def _run_on_meta(schema: Schema, meta_call: Call) -> Any:
    if schema.base == "_convolution":
        # Only the public operator has a meta kernel. It lacks the last arguments, which are cuDNN's settings.
        return torch.convolution(*meta_call.args[: schema.names.index("benchmark")])
    return schema.operator(*meta_call.args, **meta_call.kwargs)


def _by_the_meta_kernel(schema: Schema, call: Call, device: torch.device) -> Any:
    """For the operators whose CUDA code cannot be run to its end, such as those that call cuBLAS."""
    meta_call = _on_meta(call)
    try:
        result = _run_on_meta(schema, meta_call)
    except Exception:
        report_missing_values(str(schema))
    originals = {id(meta): tensor for meta, tensor in zip(schema.written(meta_call), schema.written(call))}

    def on_the_card(meta: torch.Tensor) -> torch.Tensor:
        if (tensor := originals.get(id(meta))) is not None:
            return tensor if tensor.shape == meta.shape else tensor.resize_(meta.shape)
        return allocate(meta.shape, meta.stride(), meta.dtype, device) if meta.is_meta else meta

    return map_tensors(on_the_card, result)

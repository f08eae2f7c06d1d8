"""Sparse and nested tensors.

torch builds them from plain tensors, so most of their operators already work. The few that launch kernels of their own
are computed on a copy on the CPU. Wherever that could differ from a card, torch's real CUDA code runs instead, and ends
in the card's error or in an unsupported launch.
"""

from __future__ import annotations

from typing import Any

import torch

from ..device import graphs
from ..device.host import map_tensors, tensors_in
from ..device.launch import report_missing_values, report_uninitialised
from ..device.marks import origin_of_marks
from ..device.tensors import has_values
from ..internals.overrides import CAN_KEEP_KERNELS, Override
from ..internals.torch_names import on_host, operators_with_a_kernel, parts_of, untraced
from ..reporting import unsupported
from . import probes
from .computing import compute
from .schemas import Call, Schema

_CONVERSIONS = ("_to_sparse_csr", "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc")
_LAUNCHING = {
    "SparseCUDA": (
        *("_coalesce", "add.out", "mul.out", "addmm", "addmm.out", "addmm_", "bmm", "_sparse_sparse_matmul"),
        *("index_select", "sparse_mask", "_sparse_mask_projection", "_sparse_sum_backward"),
        *("_sparse_softmax", "_sparse_softmax_backward_data"),
    ),
    "SparseCsrCUDA": ("add.out", "addmm.out", "addmv.out", "sparse_sampled_addmm", *_CONVERSIONS),
    "NestedTensorCUDA": ("to_padded_tensor", "_transformer_encoder_layer_fwd", "_native_multi_head_attention"),
}
# The CPU and a card support different dtypes in most of them, so only the plain floats are trusted there.
_PLAIN_FLOATS = (torch.float32, torch.float64)
_FOR_ANY_DTYPE = ("_coalesce", "add", "index_select", "sparse_mask", "to_padded_tensor", *_CONVERSIONS)


def install() -> None:
    for key, names in _LAUNCHING.items() if CAN_KEEP_KERNELS else ():
        registered = set(operators_with_a_kernel(key))
        for name in registered.intersection(f"aten::{name}" for name in names):
            _replace(name, key)


def _replace(name: str, key: str) -> None:
    @untraced
    def kernel(*args: Any, **kwargs: Any) -> Any:
        schema, call = Schema(name), Call(args, kwargs)
        call = schema.with_numbers_as_tensors(call)
        with on_host():
            if not _suits_the_cpu(schema, call):
                return override.call_real_kernel(*call)
            for tensor in schema.read(call):
                _require_known_values(schema, tensor)
            copy = call.map_tensors(torch.Tensor.cpu)
            try:
                result = compute(schema, copy, is_accepted=False)
            except RuntimeError:
                pass
            else:
                return _to_device(result, schema, call, copy)
            return override.call_real_kernel(*call)

    override = Override(name, kernel, key)


def _suits_the_cpu(schema: Schema, call: Call) -> bool:
    tensors = [tensor for tensor in tensors_in(call) if tensor.is_cuda or tensor.dim()]
    has_one_device = len({tensor.device for tensor in tensors}) == 1
    has_like_dtypes = schema.base in _FOR_ANY_DTYPE or all(
        tensor.dtype in _PLAIN_FLOATS for tensor in tensors if tensor.layout is not torch.strided
    )
    return has_one_device and has_like_dtypes and not probes.state.is_probing and not graphs.is_capturing()


def _require_known_values(schema: Schema, tensor: torch.Tensor) -> None:
    """The copy on the CPU would have made-up numbers in the place of the others."""
    for position, part in enumerate(parts_of(tensor)):
        if not has_values(part):
            report_missing_values(f"{schema} on a sparse or nested tensor")
        if origin := origin_of_marks(part):
            if position and not tensor.is_nested:
                report_uninitialised(f"an index of {schema} comes from", origin)
            unsupported(
                f"the lab cannot check what {schema} on a sparse or nested tensor does with {origin.describe()}"
            )


def _to_device(result: Any, schema: Schema, call: Call, copy: Call) -> Any:
    for tensor, values in zip(schema.written(call), schema.written(copy)):
        if tensor.layout is torch.strided:
            tensor.resize_(values.shape)
        elif not tensor.is_sparse:
            tensor.resize_as_sparse_(values.to(tensor.device))
        # Each of these operators writes at most one tensor, which is also its result.
        return tensor.copy_(values)
    device = next(tensor.device for tensor in tensors_in(call) if tensor.is_cuda)
    return map_tensors(lambda tensor: tensor.to(device), result)

"""What torch's NCCL backend refuses before it sends anything. Its own code cannot be asked without a communicator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..device.card import current_card
from ..device.host import tensors_in
from ..device.tensors import is_dense
from ..reporting import found

_INTEGERS = (torch.bool, torch.int8, torch.uint8, torch.int32, torch.int64)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_FLOAT8_OF_AMD = (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
_TYPE_NAMES = {torch.int16: "Short", torch.uint16: "UInt16", torch.uint32: "UInt32", torch.uint64: "UInt64"}

# The arguments whose layout torch checks. It copies the tensors of a list, and hands NCCL any other as it is.
_MUST_BE_CONTIGUOUS = {
    **dict.fromkeys(("allreduce", "broadcast", "reduce"), ("tensors",)),
    "allgather": ("input_tensors",),
    "allgather_base": ("input_tensor", "output_tensor"),
    "reduce_scatter": ("output_tensors",),
    "alltoall_base": ("input", "output"),
    "alltoall": ("input_tensors", "output_tensors"),
}
_COPIED = {"allgather": "output_tensors", "reduce_scatter": "input_tensors"}
_SENT_AS_THEY_ARE = ("gather", "scatter", "reduce_scatter_base")


def check(collective: str, arguments: dict[str, Any], ranks: int) -> None:
    if not 0 <= arguments.get("root_rank", 0) < ranks:
        raise ValueError(f"ProcessGroupNCCL::{collective}: invalid root rank: {arguments['root_rank']}")
    for name in _MUST_BE_CONTIGUOUS.get(collective, ()):
        _require(arguments[name], _is_contiguous, "Tensors must be contiguous")
    tensors = tensors_in([value for name, value in arguments.items() if name != _COPIED.get(collective)])
    if collective == "allreduce_coalesced":
        _require(tensors, is_dense, "Tensors must be non-overlapping and dense")
        if len({tensor.dtype for tensor in tensors}) > 1:
            raise TypeError("Tensors must have identical type")
    if collective in _SENT_AS_THEY_ARE and not all(map(is_dense, tensors)):
        found("wrong-result", f"{collective} has a tensor with gaps between its elements, and NCCL ignores strides")
    for dtype in {tensor.dtype for tensor in tensors}:
        if dtype not in (*_INTEGERS, *_FLOATS, *_FLOAT8, *_FLOAT8_OF_AMD) and not dtype.is_complex:
            name = _TYPE_NAMES.get(dtype, dtype)
            raise TypeError(f"Input tensor data type is not supported for NCCL process group: {name}")
        if "reduce_op" in arguments:
            _check_reduction(arguments["reduce_op"], dtype)


def _check_reduction(name: str, dtype: torch.dtype) -> None:
    if name in ("BAND", "BOR", "BXOR"):
        raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
    if name == "AVG" and dtype is torch.bool:
        raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
    if dtype in _FLOAT8_OF_AMD or (dtype in _FLOAT8 and (torch.__version__ < "2.7" or _is_before_hopper())):
        raise RuntimeError("Unsupported Float8 type for NCCL reduction")


def _is_before_hopper() -> bool:
    return current_card().capability < (9, 0)


def _require(tensors: Any, holds: Callable[[Tensor], bool], message: str) -> None:
    if not all(map(holds, tensors_in(tensors))):
        raise ValueError(message)


def _is_contiguous(tensor: Tensor) -> bool:
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    return any(tensor.is_contiguous(memory_format=each) for each in formats)

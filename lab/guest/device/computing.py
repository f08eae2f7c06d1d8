"""Computes a call on the CPU: with torch's own kernel, or with one from `kernels/` where that is missing or differs."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from .host import map_tensors, tensors_in
from .kernels import IN_FLOAT32, KERNELS
from .schemas import Call, Schema

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
_LACKS_DTYPE = re.compile(r"not implemented for|[Uu]nsupported dtype|mixed dtype|expected scalar type|same dtype")


def compute(schema: Schema, call: Call, has_layouts: bool) -> Any:
    """With `has_layouts` the caller knows the results' dtypes, and so they may be returned wider."""
    kernel = KERNELS.get(schema.name) or schema.operator
    if schema.base in IN_FLOAT32:
        return _in_float32(kernel, schema, call, has_layouts)
    try:
        return kernel(*call.args, **call.kwargs)
    except RuntimeError as error:
        if not _LACKS_DTYPE.search(str(error)) or not _narrow_dtypes(call):
            raise
    return _in_float32(kernel, schema, call, has_layouts)


def _narrow_dtypes(call: Call) -> list[torch.dtype]:
    return [tensor.dtype for tensor in tensors_in(call) if tensor.dtype in _WIDER]


def _in_float32(kernel: Callable[..., Any], schema: Schema, call: Call, has_layouts: bool) -> Any:
    narrow_dtypes = _narrow_dtypes(call)
    wide = call.map_tensors(lambda tensor: tensor.to(_WIDER.get(tensor.dtype, tensor.dtype)))
    result = kernel(*wide.args, **wide.kwargs)
    written = {}
    for original, copy in zip(schema.written(call), schema.written(wide)):
        written[id(copy)] = original if original is copy else original.resize_(copy.shape).copy_(copy)

    def narrow(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in written:
            return written[id(tensor)]
        if has_layouts or not narrow_dtypes:
            return tensor
        if tensor.dtype == torch.float32:
            return tensor.to(torch.float16 if narrow_dtypes[0] == torch.complex32 else narrow_dtypes[0])
        if tensor.dtype == torch.complex64 and narrow_dtypes[0] != torch.bfloat16:
            return tensor.to(torch.complex32)
        return tensor

    return map_tensors(narrow, result)

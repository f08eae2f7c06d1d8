"""Computes a call on the CPU: with torch's own kernel, or with one from `kernels/` where that is missing or differs."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..device.host import map_tensors, tensors_in
from ..internals.torch_names import cpu_has_bfloat16, unwrapped
from ..reporting import activity
from . import traits
from .kernels import IN_FLOAT32, KERNELS, RULES
from .schemas import Call, Schema

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
_LACKS_DTYPE = re.compile(r"not implemented for|[Uu]nsupported dtype|doesn't support tensors of type")
_MIXES_DTYPES = re.compile(r"mixed dtype|expected scalar type|same dtype")


def compute(schema: Schema, call: Call, is_accepted: bool) -> Any:
    """With `is_accepted`, a probe has run to its end. The results' dtypes are then known, so they may be wider."""
    activity.begin()
    try:
        return _compute(schema, call, is_accepted)
    finally:
        activity.end()


def compute_into(out: torch.Tensor, schema: Schema, call: Call) -> bool:
    """Write straight to the card. False if the call must go through `compute`, which also explains its errors."""
    if _is_a_product(schema) and out.dtype in _slow_dtypes():
        return False
    activity.begin()
    try:
        getattr(torch, schema.base)(*call.args, **call.kwargs, out=out)
    except (RuntimeError, TypeError):
        return False
    finally:
        activity.end()
    return True


def _compute(schema: Schema, call: Call, is_accepted: bool) -> Any:
    if schema.base in RULES:
        RULES[schema.base](schema.named(call))
    kernel = KERNELS.get(schema.name) or unwrapped(schema.operator)
    if schema.base in IN_FLOAT32 or (_is_a_product(schema) and _is_slow(call)):
        return _in_float32(kernel, schema, call, is_accepted)
    try:
        return kernel(*call.args, **call.kwargs)
    except RuntimeError as error:
        if not _narrow_dtypes(call) or not _only_the_cpu_refuses(str(error), schema, is_accepted):
            raise
    return _in_float32(kernel, schema, call, is_accepted)


def _is_a_product(schema: Schema) -> bool:
    return schema.base in traits.PRODUCTS and schema.name not in KERNELS


def _is_slow(call: Call) -> bool:
    """A CPU without instructions for a narrow float multiplies it tens of times slower than float32."""
    dtype = call.args[0].dtype
    return dtype in _slow_dtypes() and all(tensor.dtype == dtype for tensor in tensors_in(call))


@cache
def _slow_dtypes() -> frozenset[torch.dtype]:
    return frozenset({torch.float16} if cpu_has_bfloat16() else {torch.float16, torch.bfloat16})


def _only_the_cpu_refuses(message: str, schema: Schema, is_accepted: bool) -> bool:
    if _MIXES_DTYPES.search(message):
        return is_accepted
    # cuSOLVER has no narrow floats either.
    return bool(_LACKS_DTYPE.search(message)) and (is_accepted or "linalg" not in schema.base)


def _narrow_dtypes(call: Call) -> list[torch.dtype]:
    return [tensor.dtype for tensor in tensors_in(call) if tensor.dtype in _WIDER]


def _in_float32(kernel: Callable[..., Any], schema: Schema, call: Call, is_accepted: bool) -> Any:
    narrow_dtypes = _narrow_dtypes(call)
    wide = call.map_tensors(lambda tensor: tensor.to(_WIDER.get(tensor.dtype, tensor.dtype)))
    result = kernel(*wide.args, **wide.kwargs)
    written = {}
    for original, copy in zip(schema.written(call), schema.written(wide)):
        written[id(copy)] = original if original is copy else original.resize_(copy.shape).copy_(copy)

    def narrow(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in written:
            return written[id(tensor)]
        if is_accepted or not narrow_dtypes:
            return tensor
        if tensor.dtype == torch.float32:
            return tensor.to(torch.float16 if narrow_dtypes[0] == torch.complex32 else narrow_dtypes[0])
        if tensor.dtype == torch.complex64 and narrow_dtypes[0] != torch.bfloat16:
            return tensor.to(torch.complex32)
        return tensor

    return map_tensors(narrow, result)

"""Finds the checker of a function of the C library. Its name holds the dtype and the variant."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from ...device.host import tensors_in
from ...device.tensors import allocation_of
from ...internals.torch_names import has_memory, on_host
from ..call import KernelCall
from ..contracts import own_failures_are_unsupported
from ..extensions import refuse
from . import NAME, int8, optimizers, paging, quantization

_DTYPES = {
    "fp32": torch.float32, "32": torch.float32, "fp16": torch.float16, "16": torch.float16, "bf16": torch.bfloat16,
    "uint8": torch.uint8,
}  # fmt: skip
_FLOAT = "(?P<dtype>fp32|fp16|bf16|32|16)"
_OPTIMIZER = "(?P<rule>adam|ademamix|momentum|rmsprop|adagrad|lion)"
_CHECKERS: dict[str, Callable[..., Any]] = {
    f"cquantize_blockwise_{_FLOAT}(?:_(?P<four_bits>fp4|nf4))?": quantization.quantize,
    f"cdequantize_blockwise_{_FLOAT}(?:_(?P<four_bits>fp4|nf4))?(?:_i64)?": quantization.dequantize,
    f"cgemm_4bit_inference_naive_{_FLOAT}": quantization.multiply_vector,
    f"cgemm_4bit_{_FLOAT}": quantization.multiply_matrix,
    "cint8_vector_quant": int8.quantize_rows,
    "cget_row_stats": int8.measure_rows,
    "cigemmlt_32": int8.multiply,
    "cdequant_mm_int32_fp16": int8.dequantize_product,
    f"c{_OPTIMIZER}32bit_grad_{_FLOAT}": optimizers.update_32bit,
    f"c{_OPTIMIZER}_8bit_blockwise_grad_{_FLOAT}": optimizers.update_8bit,
    "cget_managed_ptr": paging.allocate,
    "cfill_(?P<dtype>fp32|uint8)": paging.fill,
    # Only other functions of the library look into a handle, and a prefetch changes no value.
    "get_context|get_cusparse|cprefetch": lambda *args: 0,
}


def check(call: KernelCall) -> Any:
    checker = _checker_of(call.name)
    if checker is None:
        refuse(NAME, call.name)
    with own_failures_are_unsupported(NAME, call.name):
        return checker(*_as_received(call))


def list_tensors(arguments: Any) -> None:
    with on_host():
        for tensor in filter(has_memory, tensors_in(arguments)):
            allocation_of(tensor)


@cache
def _checker_of(name: str) -> Callable[..., Any] | None:
    for pattern, checker in _CHECKERS.items():
        if match := re.fullmatch(pattern, name):
            variant = match.groupdict()
            return partial(checker, **{key: _DTYPES[word] if key == "dtype" else word for key, word in variant.items()})
    return None


def _as_received(call: KernelCall) -> list[Any]:
    """The numbers that the C function gets. ctypes lets an integer wrap, and a null pointer becomes 0."""
    values = list(call.args)
    for position, kind in enumerate(getattr(call.function, "argtypes", None) or ()):
        if isinstance(values[position], (int, float)):
            values[position] = kind(values[position])
    return [getattr(value, "value", value) or 0 for value in values]

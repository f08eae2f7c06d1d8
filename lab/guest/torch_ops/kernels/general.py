"""Small kernels: softmax and matrix products that widen their result, dropout, and a few more."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...device import library
from ...settings import SETTINGS
from .refusal import RefusedByACard

aten = torch.ops.aten

_LARGE_BYTES = 16 << 20
# In a job without values, most zeros are an optimizer's state, which is never written.
_LARGE_BYTES_WITHOUT_VALUES = 64 << 10
# A card converts a float to one of the wide integers, and a narrow one then wraps.
_CONVERTED_THROUGH = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32), torch.int32),
    **dict.fromkeys((torch.uint8, torch.int64), torch.int64),
}


def _softmax(operator: Any, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return operator(x.float() if half_to_float else x, dim, False)


def _softmax_backward(operator: Any, grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return operator(grad, output.to(grad.dtype), dim, grad.dtype).to(input_dtype)


def _product_with_dtype(product: Any, *args: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
    *matrices, dtype = args
    wide = torch.promote_types(dtype, torch.float32)
    result = product(*(matrix.to(wide) for matrix in matrices), **factors).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


def _scaled_product(
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    bias: Tensor | None = None,
    result_scale: Tensor | None = None,
    dtype: torch.dtype | None = None,
    is_fast: bool = False,
) -> Tensor:
    """The CPU's own kernel takes only one scale for each matrix, and a card also takes one for each row."""
    if (left_scale.shape, right_scale.shape) != ((len(left), 1), (1, right.size(1))) or result_scale is not None:
        return aten._scaled_mm(left, right, left_scale, right_scale, bias, result_scale, dtype, is_fast)
    result = (left.float() @ right.float()) * left_scale * right_scale
    return (result if bias is None else result + bias).to(dtype or left.dtype)


def _fourier(operator: Any, x: Tensor, dims: list[int], *args: Any) -> Tensor:
    """A probe ends before cuFFT's own check of the sizes."""
    sizes = [x.size(dim) for dim in dims]
    if operator is aten._fft_c2r:
        sizes[-1] = args[-1]
    if x.dtype in (torch.float16, torch.complex32) and any(size & (size - 1) for size in sizes):
        raise RefusedByACard(
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half precision, "
            f"but got a signal size of {sizes}"
        )
    return operator(x, dims, *args)


def _fused_dropout(x: Tensor, keep_probability: float, generator: None = None) -> tuple[Tensor, Tensor]:
    output, mask = aten.native_dropout(x, 1 - keep_probability, True)
    return output, mask.to(torch.uint8)


def _masked_scale(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return x * mask * scale


def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The CPU's backward kernel needs a buffer from the forward pass, which is empty on CUDA."""
    return torch.nn.functional.logsigmoid(x), x.new_empty(0)


def _log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    return grad * torch.sigmoid(-x)


def _histogram(x: Tensor, *args: Any) -> Tensor:
    """Only CUDA counts integers, which mixtures of experts rely on."""
    return aten.histc(x if x.is_floating_point() else x.double(), *args).to(x.dtype)


def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if source.is_floating_point() and target.dtype in _CONVERTED_THROUGH and source.numel():
        on_a_card = [library.is_mapped(tensor.data_ptr()) for tensor in (target, source)]
        # A copy that waits is converted by the host, if the host is one of its ends.
        if all(on_a_card) or (non_blocking and any(on_a_card)):
            source = _saturated(source, _CONVERTED_THROUGH[target.dtype])
    return target.copy_(source)


def _saturated(floats: Tensor, dtype: torch.dtype) -> Tensor:
    """A card gives the nearest integer that fits, where x86 gives the smallest. NaN is 0 unless a side has 64 bits."""
    limits, wide = torch.iinfo(dtype), floats.to(torch.float64 if floats.dtype == torch.float64 else torch.float32)
    integers = wide.to(dtype).masked_fill_(wide >= float(limits.max + 1), limits.max)
    integers.masked_fill_(wide <= float(limits.min), limits.min)
    return integers.masked_fill_(wide.isnan(), limits.min if 8 in (dtype.itemsize, floats.element_size()) else 0)


def _zero(x: Tensor) -> Tensor:
    """Large tensors of zeros, such as a cache that fills the card, take no RAM until they are written."""
    if (
        x.nbytes < (_LARGE_BYTES_WITHOUT_VALUES if SETTINGS.has_dropped_values else _LARGE_BYTES)
        or not x.is_contiguous()
    ):
        return x.zero_()
    library.load().lab_zero(x.data_ptr(), x.nbytes)
    return x


KERNELS: dict[str, Callable[..., Any]] = {
    "_softmax": partial(_softmax, aten._softmax),
    "_log_softmax": partial(_softmax, aten._log_softmax),
    "_softmax_backward_data": partial(_softmax_backward, aten._softmax_backward_data),
    "_log_softmax_backward_data": partial(_softmax_backward, aten._log_softmax_backward_data),
    **{
        f"{name}.{overload}": partial(_product_with_dtype, getattr(torch, name))
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    "_scaled_mm": _scaled_product,
    **{name: partial(_fourier, getattr(aten, name)) for name in ("_fft_c2c", "_fft_c2r", "_fft_r2c")},
    "_fused_dropout": _fused_dropout,
    "_masked_scale": _masked_scale,
    "log_sigmoid_forward": _log_sigmoid,
    "log_sigmoid_backward": _log_sigmoid_backward,
    "histc": _histogram,
    "copy_": _copy,
    "zero_": _zero,
}
# The CPU's fused SGD leaves parameters in bf16 unchanged.
IN_FLOAT32 = {"_fused_sgd_"}

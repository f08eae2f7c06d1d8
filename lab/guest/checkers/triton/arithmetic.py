"""Triton's interpreter, made to compute as a GPU does and to keep the marks of `values`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from . import libdevice
from .values import (
    ANCHOR,
    EXACT,
    LOWEST_ADDRESS,
    UNKNOWN,
    Handle,
    Type,
    Unfollowable,
    anchors,
    computed,
    exact,
    is_unknown,
    moved,
    numbers,
    numpy_type,
    unknown,
    with_exact,
)

_CAN_WRAP = (np.add, np.subtract, np.multiply, np.left_shift)
# What kernels do to an address while it is an integer: offset it or align it.
_KEEP_ANCHOR = (np.add, np.subtract, np.bitwise_and, np.bitwise_or)


def _on_numbers(operation: Callable[..., Handle]) -> Callable[..., Handle]:
    """One of the interpreter's operations whose result has the type of its last value."""

    def widened(value: Handle) -> Handle:
        data = numbers(value)
        return value if data is value.data else TensorHandle(data, tl.float32)

    def compute(builder: Any, *args: Any) -> Handle:
        values = [arg for arg in args if isinstance(arg, TensorHandle)]
        result = operation(builder, *[widened(arg) if isinstance(arg, TensorHandle) else arg for arg in args])
        return computed(result.data, values[-1].dtype.scalar, *values)

    return compute


class Arithmetic(InterpreterBuilder):
    unary_op = _on_numbers(InterpreterBuilder.unary_op)
    create_fabs = _on_numbers(InterpreterBuilder.create_fabs)
    create_erf = _on_numbers(InterpreterBuilder.create_erf)
    create_rsqrt = _on_numbers(InterpreterBuilder.create_rsqrt)
    create_fma = _on_numbers(InterpreterBuilder.create_fma)
    create_dot = _on_numbers(InterpreterBuilder.create_dot)
    create_idiv = _on_numbers(InterpreterBuilder.create_idiv)

    def binary_op(self, lhs: Handle, rhs: Handle, op: Any) -> Handle:
        dtype = lhs.dtype.scalar
        data = op(numbers(lhs), numbers(rhs))
        if data.dtype == bool:
            if op in (np.bitwise_and, np.bitwise_or):
                # Both keep "true wherever it may be", so a known mask still limits an unknown one.
                return TensorHandle(data, tl.int1, {UNKNOWN: True} if is_unknown(lhs, rhs) else {})
            return computed(lhs.data ^ rhs.data if op is np.add else data, tl.int1, lhs, rhs)
        result = computed(data, dtype, lhs, rhs)
        if data.dtype.kind == "f":
            return result
        if op in _CAN_WRAP and (data.itemsize == 4 or EXACT in lhs.attr or EXACT in rhs.attr):
            with_exact(result, op(exact(lhs), exact(rhs)))
        if op in _KEEP_ANCHOR and (ANCHOR in lhs.attr or ANCHOR in rhs.attr):
            left, right = anchors(lhs), anchors(rhs)
            # Of a base and an offset, the base is the larger. The distance between two addresses has no base.
            result.attr[ANCHOR] = left * (right < LOWEST_ADDRESS) if op is np.subtract else np.maximum(left, right)
        return result

    def create_minnumf(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.binary_op(lhs, rhs, np.fmin)

    def create_maxnumf(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.binary_op(lhs, rhs, np.fmax)

    def create_fcmpONE(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.binary_op(lhs, rhs, lambda left, right: (left < right) | (left > right))

    def create_clampf(self, value: Handle, low: Handle, high: Handle, propagate_nan: Any) -> Handle:
        if propagate_nan == tl.PropagateNan.ALL:
            return self.create_minimumf(self.create_maximumf(value, low), high)
        return self.create_minnumf(self.create_maxnumf(value, low), high)

    def create_umulhi(self, lhs: Handle, rhs: Handle) -> Handle:
        bits = lhs.dtype.primitive_bitwidth
        left, right = (
            value.data.view(f"uint{bits}").astype(np.uint64 if bits < 64 else object) for value in (lhs, rhs)
        )
        return computed((left * right >> bits).astype(np.uint64), lhs.dtype, lhs, rhs)

    def create_histogram(self, value: Handle, bins: int, mask: Handle | None = None) -> Handle:
        counted = (value.data >= 0) & (value.data < bins) & (True if mask is None else mask.data)
        counts = np.bincount(value.data[counted].astype(np.int64), minlength=bins)
        return computed(counts, tl.int32, value, value if mask is None else mask)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, values: list[Handle], dtype: Type, is_pure: bool
    ) -> Handle:
        return computed(libdevice.call(symbol, [numbers(value) for value in values]), dtype.scalar, *values)

    def create_inline_asm(self, *args: Any) -> NoReturn:
        raise Unfollowable("uses inline assembly")

    def get_bf16(self, number: float) -> Handle:
        return computed(np.array([number]), tl.bfloat16)

    # Casts

    def cast_impl(self, source: Handle, to: Type) -> Handle:
        data, dtype = numbers(source), to.scalar
        if data.dtype.kind == "f" and dtype.is_int():
            limits = np.iinfo(numpy_type(dtype))
            data = np.clip(np.nan_to_num(data.astype(np.longdouble)), limits.min, limits.max)
        result = computed(data, dtype, source)
        if data.dtype.kind in "iu" and dtype.is_int():
            if EXACT in source.attr or (data.itemsize, result.data.itemsize) == (8, 4):
                with_exact(result, exact(source))
            if ANCHOR in source.attr and result.data.itemsize == 8:
                result.attr[ANCHOR] = source.attr[ANCHOR]
        return result

    def create_fp_to_fp(self, source: Handle, to: Type, rounding: Any) -> Handle:
        result = self.cast_impl(source, to)
        if getattr(rounding, "name", None) == "RTZ":
            # Where rounding went away from zero, the next smaller magnitude is the bit pattern before.
            went_up = np.abs(numbers(result)) > np.abs(numbers(source))
            result.data = (result.data.view(f"u{result.data.itemsize}") - went_up).view(result.data.dtype)
        return result

    def create_bitcast(self, source: Handle, to: Type) -> Handle:
        dtype = to.scalar
        marks = {mark: value for mark, value in source.attr.items() if mark == UNKNOWN or not dtype.is_floating()}
        return TensorHandle(source.data.view(numpy_type(dtype)), dtype, marks)

    def create_int_to_ptr(self, source: Handle, to: Type) -> Handle:
        return self.create_bitcast(source if source.data.itemsize == 8 else self.cast_impl(source, tl.int64), to)

    create_ptr_to_int = create_bitcast

    # Moving lanes about

    def create_select(self, condition: Handle, lhs: Handle, rhs: Handle) -> Handle:
        result = moved(lambda left, right: np.where(condition.data, left, right), lhs, rhs)
        return unknown(result.data.shape, result.dtype) if is_unknown(condition) else result

    def create_gather(self, source: Handle, indices: Handle, axis: int) -> Handle:
        if is_unknown(indices):
            return unknown(indices.data.shape, source.dtype)
        return moved(lambda data: np.take_along_axis(data, indices.data, axis), source)

    def create_splat(self, to: Type, value: Handle) -> Handle:
        return moved(lambda data: np.full(to.shape, data.reshape(())), value)

    def create_unsplat(self, value: Handle) -> Handle:
        return moved(lambda data: data.reshape(1), value)

    def create_reshape(self, value: Handle, shape: list[int], can_reorder: bool) -> Handle:
        return moved(lambda data: data.reshape(shape), value)

    def create_trans(self, value: Handle, order: list[int]) -> Handle:
        return moved(lambda data: data.transpose(order), value)

    def create_expand_dims(self, value: Handle, axis: int) -> Handle:
        return moved(lambda data: np.expand_dims(data, axis), value)

    def create_broadcast(self, value: Handle, shape: list[int]) -> Handle:
        return moved(lambda data: np.broadcast_to(data, shape), value)

    def create_cat(self, lhs: Handle, rhs: Handle) -> Handle:
        return moved(lambda *parts: np.concatenate(parts), lhs, rhs)

    def create_join(self, lhs: Handle, rhs: Handle) -> Handle:
        return moved(lambda *parts: np.stack(parts, axis=-1), lhs, rhs)

    def create_split(self, value: Handle) -> tuple[Handle, Handle]:
        return moved(lambda data: data[..., 0], value), moved(lambda data: data[..., 1], value)

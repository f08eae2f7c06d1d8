"""`tl.dot_scaled`: a product of matrices in microscaling formats, with one scale for each short run of a row."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import formats
from .arithmetic import Compute
from .blocks import spread
from .faults import UnsupportedKernel
from .integers import Array, Integers
from .mlir import Operation, Type

# By Triton's numbers for the formats. Those with six bits are left out, since no kernel can use them yet.
_E2M1 = 4
_ELEMENTS = {0: "f8E4M3FN", 1: "f8E5M2", 5: "bf16", 6: "f16"}
_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_FOUR_BITS = np.concatenate([_MAGNITUDES, -_MAGNITUDES])
# A scale of one byte is a power of two, or NaN.
_POWERS = np.append(np.exp2(np.arange(-127, 128, dtype=np.float32)), np.float32("nan"))


def build(operation: Operation) -> Compute:
    kinds = [operation.number(f"{side}_elem_type") for side in "ab"]
    if not {*kinds} <= {*_ELEMENTS, _E2M1}:
        raise UnsupportedKernel("uses `tl.dot_scaled` with a format that the checker does not know")
    has_scales = operation.numbers("operandSegmentSizes")[3:]
    packed_along_k = [operation.attributes.get(f"{side}_k_pack", "true") == "true" for side in ("lhs", "rhs")]
    types = [operand.type for operand in operation.operands]

    def compute(*values: Any) -> Array:
        scales, sides = iter(zip(values[3:], types[3:])), []
        for side, axis_of_k in enumerate((-1, -2)):
            matrix = _decoded(
                values[side], types[side], kinds[side], axis_of_k if packed_along_k[side] else -3 - axis_of_k
            )
            if has_scales[side]:
                # The scales of both sides have K as their last axis.
                factors = _factors(*next(scales))
                factors = factors.repeat(matrix.shape[axis_of_k] // factors.shape[-1], -1)
                matrix = matrix * factors.swapaxes(-1, axis_of_k)
            sides.append(np.ascontiguousarray(matrix))
        return formats.rounded(sides[0] @ sides[1] + values[2], types[2].element)

    return compute


def _decoded(value: Any, type: Type, kind: int, packed_axis: int) -> Array:
    if not isinstance(value, Integers):
        return spread(value, type.shape)
    raw = spread(formats.encoded(value, type.element), type.shape)
    if kind != _E2M1:
        return formats.decoded(raw, _ELEMENTS[kind])
    shape = list(raw.shape)
    shape[packed_axis] *= 2
    return _FOUR_BITS[np.stack([raw & 15, raw >> 4 & 15], packed_axis)].reshape(shape)


def _factors(scales: Any, type: Type) -> Array:
    return spread(_POWERS[scales.array() & 255] if isinstance(scales, Integers) else scales, type.shape)

"""Kernels for operators that only CUDA has, or whose CPU kernel keeps another contract.

Each takes CPU tensors in the order of the operator's schema. Its results may have wider dtypes and other strides than a
card's, as they are converted when they move to the device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import attention, general, int4, normalization, packed_attention, recurrent
from .packed_attention import check_sequences as check_sequences
from .rules import RULES as RULES

KERNELS: dict[str, Callable[..., Any]] = {
    **attention.KERNELS,
    **general.KERNELS,
    **int4.KERNELS,
    **normalization.KERNELS,
    **packed_attention.KERNELS,
    **recurrent.KERNELS,
}
# These always get float32 in the place of narrower floats, because CUDA keeps their statistics or sums in float32.
IN_FLOAT32 = general.IN_FLOAT32 | normalization.IN_FLOAT32 | recurrent.IN_FLOAT32

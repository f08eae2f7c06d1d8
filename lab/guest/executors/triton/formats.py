"""Numbers as they lie in memory, and as a walk holds them.

In memory everything is read as an integer of its size. A walk holds every float but `f64` as a float32 that has been
rounded to its own type, a boolean as numpy's, and all else as `Integers`.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch

from .faults import UnsupportedKernel
from .integers import Array, Integers

# Triton 3.1 calls NVIDIA's e4m3 by the name of AMD's.
_EIGHT_BITS = {"f8E4M3FN": torch.float8_e4m3fn, "f8E4M3FNUZ": torch.float8_e4m3fn, "f8E5M2": torch.float8_e5m2}
_BITS = {"i1": 8, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "f16": 16, "bf16": 16, "f32": 32, "f64": 64}
# numpy converts half floats slowly, and torch takes long to start.
_FEWEST_LANES_FOR_TORCH = 2048


def bits_of(element: str) -> int:
    if element.startswith("!tt.ptr") and "tensor" not in element:
        return 64
    if element not in _BITS and element not in _EIGHT_BITS:
        raise UnsupportedKernel(f"uses the type {element}, which the checker does not know")
    return _BITS.get(element, 8)


@cache
def raw_type(element: str) -> Any:
    return np.dtype(f"int{bits_of(element)}")


def decoded(raw: Array, element: str) -> Any:
    if element == "f32":
        return raw.view(np.float32)
    if element == "bf16":
        wide = raw.astype(np.int32)
        wide <<= 16
        return wide.view(np.float32)
    if element == "f16":
        return _converted(raw.view(np.float16), np.float32)
    if element == "f64":
        return raw.view(np.float64)
    if element in _EIGHT_BITS:
        return _all_values(element).take(raw.view(np.uint8))
    return raw != 0 if element == "i1" else Integers.of(raw)


def encoded(value: Any, element: str) -> Array:
    """The inverse of `decoded`. A `bf16` must have been rounded already."""
    if type(value) is Integers:
        return value.array().astype(raw_type(element), copy=False)
    if element == "bf16":
        return (value.view(np.int32) >> 16).astype(np.int16)
    if element == "f16":
        return _converted(value, np.float16).view(np.int16)
    if element in _EIGHT_BITS:
        largest = torch.finfo(_EIGHT_BITS[element]).max
        return in_torch(value).clamp(-largest, largest).to(_EIGHT_BITS[element]).view(torch.int8).numpy()
    return value.view(raw_type(element))


def rounded(array: Array, element: str) -> Array:
    """To the nearest float of a type, with ties to even."""
    if element == "f64":
        return array.astype(np.float64, copy=False)
    single = array.astype(np.float32, copy=False)
    if element == "f32":
        return single
    if element != "bf16":
        return decoded(encoded(single, element), element)
    # A NaN whose low bits are all set would carry over into the sign, but arithmetic makes none such.
    bits = single.view(np.uint32)
    result = bits >> 16
    result &= 1
    result += bits
    result += 0x7FFF
    result &= 0xFFFF0000
    return result.view(np.float32)


def rounded_towards_zero(array: Array, element: str) -> Array:
    nearest = rounded(array, element)
    # The next smaller magnitude is the bit pattern before.
    return decoded(encoded(nearest, element) - (np.abs(nearest) > np.abs(array)), element)


def saturated(array: Array, bits: int, is_signed: bool) -> Integers:
    """A card converts a float that does not fit to the nearest integer that does.

    A NaN becomes 0, unless one of the two types has 64 bits. Then only its highest bit is set.
    """
    limits = np.iinfo(f"int{bits}" if is_signed else f"uint{bits}")
    for_nan = 0 if bits < 64 and array.itemsize < 8 else limits.min or 2.0 ** (bits - 1)
    wide = np.nan_to_num(array.astype(np.longdouble if bits == 64 else np.float64), nan=for_nan)
    return Integers.of(np.clip(wide, limits.min, limits.max).astype(limits.dtype).view(f"int{bits}"))


def constant(number: float, element: str, rank: int = 0) -> Any:
    if element == "i1":
        return np.full((1,) * (rank + 1), bool(number))
    if element[0] in "fb":
        return rounded(np.full((1,) * (rank + 1), number, np.float64), element)
    half = 1 << bits_of(element) - 1
    return Integers.uniform((int(number) + half) % (2 * half) - half, rank)


def _converted(array: Array, dtype: Any) -> Array:
    """numpy allocates the result, since the C library reuses torch's aligned blocks badly while a walk keeps a log."""
    if array.size < _FEWEST_LANES_FOR_TORCH:
        return array.astype(dtype)
    result = np.empty_like(array, dtype)
    torch.from_numpy(result).copy_(in_torch(array))
    return result


def in_torch(array: Array) -> Any:
    is_usable = array.flags.writeable and min(array.strides) >= 0
    return torch.from_numpy(array if is_usable else array.copy())


@cache
def _all_values(element: str) -> Array:
    return torch.from_numpy(np.arange(256, dtype=np.uint8)).view(_EIGHT_BITS[element]).float().numpy()

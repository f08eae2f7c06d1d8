"""The functions of CUDA's libdevice, which a kernel calls by their symbols."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from . import formats
from .faults import UnsupportedKernel
from .integers import Array, Integers
from .mlir import Operation


def _from_torch(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *arrays: function(*map(formats.in_torch, arrays)).numpy()


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_SAME_IN_NUMPY = (
    "abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "hypot fmod fmin fmax copysign signbit isnan isinf"
)
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _from_torch(getattr(torch.special, name)) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **dict.fromkeys(("add", "fadd", "dadd"), np.add),
    **dict.fromkeys(("sub", "fsub", "dsub"), np.subtract),
    **dict.fromkeys(("mul", "fmul", "dmul"), np.multiply),
    **dict.fromkeys(("fdiv", "ddiv", "fdivide"), np.divide),
    **dict.fromkeys(("fsqrt", "dsqrt"), np.sqrt),
    **dict.fromkeys(("frcp", "drcp"), np.reciprocal),
    **dict.fromkeys(("rsqrt", "frsqrt"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("nearbyint", "llrint", "float2int", "float2ll"), np.rint),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    **dict.fromkeys(("ldexp", "scalbn"), np.ldexp),
    "llabs": np.abs,
    "exp10": lambda x: 10**x,
    "fma": lambda x, y, z: (x.astype(np.float64) * y + z).astype(x.dtype),
    "nextafter": np.nextafter,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "logb": lambda x: np.floor(np.log2(np.abs(x))),
    "ilogb": lambda x: np.frexp(x)[1] - 1,
    "tgamma": lambda x: np.exp(FUNCTIONS["lgamma"](x)) * np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1),
    "cyl_bessel_i0": _from_torch(torch.special.i0),
    "cyl_bessel_i1": _from_torch(torch.special.i1),
    "float_as_int": lambda x: x.view(np.int32),
    "float_as_uint": lambda x: x.view(np.int32),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.astype(np.int32).view(np.float32)),
    "saturate": lambda x: np.clip(x, 0, 1),
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "lgamma": _from_torch(torch.lgamma),
    "normcdf": _from_torch(torch.special.ndtr),
    "normcdfinv": _from_torch(torch.special.ndtri),
    "popc": np.vectorize(lambda x: bin(int(x) & 0xFFFFFFFF).count("1")),
    "clz": np.vectorize(lambda x: 32 - (int(x) & 0xFFFFFFFF).bit_length()),
    "ffs": np.vectorize(lambda x: (int(x) & -int(x)).bit_length()),
}


def build(operation: Operation) -> Callable[..., Any]:
    symbol, result = operation.text("symbol"), operation.results[0].type
    name = re.sub(r"^__nv_(fast_)?|_rn$", "", symbol)
    # A last f or d names the precision.
    function = FUNCTIONS.get(name) or FUNCTIONS.get(re.sub("[fd]$", "", name))
    if function is None or not symbol.startswith("__nv_"):
        raise UnsupportedKernel(f"calls {symbol}, which the checker cannot compute")

    def compute(*values: Any) -> Any:
        array = function(*[value.array() if type(value) is Integers else value for value in values])
        if result.is_float:
            return formats.rounded(array, result.element)
        if result.element == "i1":
            return array != 0
        bits = formats.bits_of(result.element)
        return formats.saturated(array, bits, is_signed=True) if array.dtype.kind == "f" else Integers.of(array)

    return compute

"""CUDA's libdevice functions, which Triton's interpreter lacks. They are computed in double precision."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .values import Array, Unfollowable


def _from_torch(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *arrays: function(*map(torch.from_numpy, arrays)).numpy()


def _round_half_away(x: Array) -> Array:
    return np.trunc(x + np.copysign(0.5, x))


_SAME_IN_NUMPY = (
    "abs fabs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh "
    "hypot fmod fmin fmax copysign signbit isnan isinf"
)
_FUNCTIONS: dict[str, Callable[..., Array]] = {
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
    "fma": lambda x, y, z: x * y + z,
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


def call(symbol: str, arrays: list[Array]) -> Array:
    name = re.sub(r"^__nv_(fast_)?|_rn$", "", symbol)
    # A last f or d names the precision.
    function = _FUNCTIONS.get(name) or _FUNCTIONS.get(re.sub("[fd]$", "", name))
    if function is None or not symbol.startswith("__nv_"):
        raise Unfollowable(f"calls {symbol}, which the checker cannot compute")
    return function(*[array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays])

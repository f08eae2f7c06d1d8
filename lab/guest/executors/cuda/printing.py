"""A kernel's `printf`. Its arguments lie in one buffer, each at its own alignment."""

from __future__ import annotations

import ctypes
import re
from typing import Any

from .lowering.ir import rounded_up
from .regions import Regions
from .runtime import Region

_CONVERSION = re.compile(rb"%[-+ #0]*[\d*]*(?:\.[\d*]*)?([hlzjt]*)([a-zA-Z%])")
_libc = ctypes.CDLL(None)


def print_for_kernel(template: int, arguments: int, regions: Regions) -> None:
    """It goes through the C library, and so keeps its place among what the host's C++ prints."""
    text, values = _string_at(template, regions), list[Any]()

    def take(kind: Any) -> Any:
        nonlocal arguments
        start = rounded_up(arguments, ctypes.sizeof(kind))
        arguments = start + ctypes.sizeof(kind)
        return kind(kind.from_address(start).value)

    for found in _CONVERSION.finditer(text if arguments else b""):
        values += [take(ctypes.c_int) for _ in range(found[0].count(b"*"))]
        if found[2] == b"s":
            values.append(_string_at(take(ctypes.c_size_t).value, regions))
        elif found[2] in b"aAeEfFgG":
            values.append(take(ctypes.c_double))
        elif found[2] != b"%":
            values.append(take(ctypes.c_int64 if found[1].strip(b"h") or found[2] == b"p" else ctypes.c_int))
    _libc.printf(text.replace(b"%n", b"%%n") if arguments else text.replace(b"%%", b"%").replace(b"%", b"%%"), *values)


def _string_at(address: int, regions: Regions) -> bytes:
    region = regions.around(address)
    if not region:
        return b"(null)"
    return ctypes.string_at(address, min(Region.from_address(region).end - address, 1 << 16)).partition(b"\0")[0]

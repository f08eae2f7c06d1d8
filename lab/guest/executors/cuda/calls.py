"""Takes the calls that the stand-in for CUDA passes on. Every process sets them up, so the rest loads at first need."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...device import library
from ...reporting import CheckerFinding, UnsupportedCall, report_unsupported
from ...reporting.own_errors import describe_own_error

if TYPE_CHECKING:
    from .toolkit.tools import Tools

Sizes = ctypes.c_uint32 * 3
PassOn = Callable[[str, Callable[[], None]], None]
"""Takes a kernel's name, and the function that starts it."""


class Symbol(ctypes.Structure):
    """`struct symbol` of device/native/stand_in.h."""

    _fields_ = [
        ("address", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("bytes", ctypes.c_int64),
    ]


class Configuration(ctypes.Structure):
    """The start of `struct configuration` of device/native/launches.c."""

    _fields_ = [("grid", Sizes), ("block", Sizes), ("shared_bytes", ctypes.c_size_t), ("stream", ctypes.c_size_t)]


def install(tools: Callable[[], Tools], pass_on: PassOn) -> None:
    def launch(symbol: Any, configuration: Any, arguments: Any) -> int:
        from .launch import start

        return start(tools(), symbol.contents, configuration.contents, arguments, pass_on)

    def address_of(symbol: Any) -> int:
        from .kernels import variable_of

        return variable_of(tools(), symbol.contents).start

    def allocated(start: int, size: int) -> int:
        from .allocations import follow

        follow(start, size)
        return 0

    pointer, cuda = ctypes.POINTER, library.load()
    for name, function, returns, *parameters in (
        ("lab_on_launch", launch, ctypes.c_int, pointer(Symbol), pointer(Configuration), pointer(ctypes.c_void_p)),
        ("lab_on_variable", address_of, ctypes.c_size_t, pointer(Symbol)),
        ("lab_on_allocation", allocated, ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t),
    ):
        library.set_callback(cuda, name, ctypes.CFUNCTYPE(returns, *parameters)(_keeping_errors(function)))


def _keeping_errors(function: Callable[..., int]) -> Callable[..., int]:
    """As on a card, the host's code goes on after a kernel's fault, and the next launch raises it."""

    def call(*arguments: Any) -> int:
        try:
            return function(*arguments)
        except BaseException as error:
            if reason := not isinstance(error, (CheckerFinding, UnsupportedCall)) and describe_own_error(error):
                report_unsupported(reason)
                return library.keep_for_next_launch(UnsupportedCall(reason), 0)
            return library.keep_for_next_launch(error, 0)

    return call

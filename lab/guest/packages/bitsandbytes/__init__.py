"""bitsandbytes, whose kernels are the functions of one C library.

Every release calls that library through ctypes, and so does Unsloth. The checker therefore takes the library's own
arguments, which are raw addresses and sizes, and all of the package's Python code stays real.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from ...imports import after_import
from ...reporting.own_errors import forwards_a_call
from ...wrapping import before, wrap
from ..call import Handler, KernelCall, Package

NAME = "bitsandbytes"
_WITHOUT_A_KERNEL = ("get_context", "get_cusparse", "cget_managed_ptr", "cprefetch")


class _Function:
    """A function of the library. The package sets its `argtypes` and `restype`, which belong to the real one."""

    def __init__(self, function: Any, name: str, handle: Handler) -> None:
        vars(self).update(_function=function, __name__=name, _handle=handle)

    @forwards_a_call
    def __call__(self, *args: Any) -> Any:
        is_launch = self.__name__ not in _WITHOUT_A_KERNEL
        return self._handle(KernelCall(NAME, NAME, self.__name__, self._function, args, {}, is_launch))

    @forwards_a_call
    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._function, name, value)


class _Library:
    def __init__(self, library: Any, handle: Handler) -> None:
        self._library, self._handle = library, handle

    @forwards_a_call
    def __getattr__(self, name: str) -> Any:
        function = getattr(self._library, name)
        return function if name.startswith("_") or "cpu" in name else _Function(function, name, self._handle)


def _intercept(handle: Handler) -> None:
    def hook(extension: ModuleType) -> None:
        # A release that has no binary for torch's CUDA fails here as it does on a card.
        library = getattr(extension, "lib", None)
        if getattr(library, "compiled_with_cuda", None) is True:
            library._lib = _Library(library._lib, handle)  # type: ignore[union-attr]

    after_import("bitsandbytes.cextension", hook)


def _stand_in() -> None:
    """An address is found fast, and found on the host at all, only if the table has been shown its tensor."""
    after_import("bitsandbytes.functional", lambda functional: before(functional, "get_ptr", _list_tensors))
    after_import("bitsandbytes._ops", lambda operators: wrap(operators, "register_kernel", _register_kernel))


def _register_kernel(register: Callable[..., Any], operator: str, device: Any, /, *args: Any, **kwargs: Any) -> Any:
    registered = register(operator, device, *args, **kwargs)
    if device != "cuda" or args or kwargs:
        return registered

    def decorate(kernel: Callable[..., Any]) -> Any:
        @wraps(kernel)
        @forwards_a_call
        def listing(*args: Any, **kwargs: Any) -> Any:
            _list_tensors(*args, **kwargs)
            return kernel(*args, **kwargs)

        return registered(listing)

    return decorate


def _list_tensors(*args: Any, **kwargs: Any) -> None:
    from .library import list_tensors

    list_tensors((args, kwargs))


def _check(call: KernelCall) -> Any:
    from .library import check

    return check(call)


PACKAGE = Package(NAME, intercept=_intercept, stand_in=_stand_in, check=_check)

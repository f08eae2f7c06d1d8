"""Puts a kernel behind an operator's CUDA dispatch key, and keeps torch's own kernel within reach."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..reporting import unsupported
from ..reporting.own_errors import forwards_a_call

# From torch 2.9 on, a kernel can be kept and called after another has taken its place.
CAN_KEEP_KERNELS = hasattr(torch.library, "get_kernel")

_user: threading.Thread | None = None
# A kernel stays registered for as long as its `Override` lives.
_overrides: list[object] = []
KERNELS_FOR_A_CARD: dict[str, Callable[..., Any]] = {}

_Key = torch._C.DispatchKey


class Override:
    """It bypasses torch.library, so that scripts can still register kernels of their own."""

    def __init__(self, name: str, kernel: Callable[..., Any], key: str = "CUDA") -> None:
        self._name, self._kernel, self._key = name, kernel, key
        self._real_kernel = torch.library.get_kernel(name, key) if CAN_KEEP_KERNELS else None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._register()
        _overrides.append(self)
        if key == "CUDA":
            KERNELS_FOR_A_CARD[name] = kernel

    @forwards_a_call
    def call_real_kernel(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, self._key))
        if self._real_kernel is not None:
            return self._real_kernel.call_boxed(keys, *args, **kwargs)
        # In older releases it comes back only while ours is removed.
        _refuse_a_second_thread()
        base, _, overload = self._name.partition(".")
        operator = torch._C._dispatch_find_schema_or_throw(base, overload)
        self._library.reset()
        try:
            return operator.redispatch_boxed(keys, *args, **kwargs)
        finally:
            self._register()

    def _register(self) -> None:
        self._library = torch._C._dispatch_library("IMPL", self._name.partition("::")[0], "", __file__, 0)
        self._library.impl(self._name, self._key, self._kernel, False)


class Interception:
    """Sees each call of an operator just before the kernel of its device does.

    Unlike an override, it leaves that kernel in place, so it works in several threads on every release.
    """

    def __init__(self, name: str, kernel: Callable[..., Any]) -> None:
        """The kernel's first argument is the call's dispatch keys."""
        base, _, overload = name.partition(".")
        self._operator = torch._C._dispatch_find_schema_or_throw(base, overload)
        self._library = torch._C._dispatch_library("IMPL", name.partition("::")[0], "", __file__, 0)
        self._library.impl(name, "BackendSelect", kernel, True)
        _overrides.append(self)

    @staticmethod
    def is_possible_for(name: str) -> bool:
        """Factories have a kernel in that place already."""
        return not torch._C._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect")

    @forwards_a_call
    def pass_on(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._operator.redispatch_boxed(keys.remove(_Key.BackendSelect), *args, **kwargs)


def key_of_the_device(keys: Any) -> str:
    """For an interception: the key whose kernel the call would reach, such as `CPU`."""
    return _name_of(int(keys.remove(_Key.BackendSelect).highestPriorityTypeId()))


@cache
def _name_of(key: int) -> str:
    return str(torch._C._dispatch_key_name(_Key(key)))


def _refuse_a_second_thread() -> None:
    """Removing a kernel is not safe while another thread may call it."""
    global _user
    current = threading.current_thread()
    if _user is not None and _user is not current and _user.is_alive():
        unsupported("the virtual GPU needs torch 2.9 or later to follow operators in several threads")
    _user = current

"""Tells an error that arises in the lab's own code from one that the script or its packages raise through it.

The innermost frame of the lab in the traceback decides. The error is the lab's own unless that frame raised it with a
`raise` statement, as a card's error, or the frame's function is known to make the script's own call for it.
"""

from __future__ import annotations

import dis
import errno
import os
import re
from collections.abc import Callable
from types import CodeType, ModuleType, TracebackType
from typing import Any, TypeVar

from ..settings import SETTINGS
from .frames import GUEST_FOLDER, is_users_frame

Function = TypeVar("Function", bound=Callable[..., Any])

# Where these arise depends on what the script did before, and not on the code that happens to run.
_RAISED_ANYWHERE = ("RecursionError", "OutOfMemoryError", "SignalException", "TimeoutError")
# The virtual GPU's kernels are written in Python, and torch cannot hand every argument to such a kernel.
_REFUSED_ON_THE_WAY_TO_PYTHON = re.compile(r"Named tensors are currently unsupported|pybind_utils\.cpp")

_forwarding: set[CodeType] = set()
_replaced_modules: dict[str, ModuleType] = {}


def forwards_a_call(function: Function) -> Function:
    """Marks a function that makes a call for the script, so that what the call raises is not blamed on the lab."""
    inner: Any = getattr(function, "func", function)
    if code := getattr(inner, "__code__", None):
        _forwarding.add(code)
    return function


def mark_as_replaced(module: ModuleType) -> None:
    """The lab has replaced this module's work, so it takes the blame for what is missing from it or fails in it."""
    _replaced_modules[getattr(module, "__file__", None) or module.__name__] = module


def describe_own_error(error: BaseException) -> str | None:
    """A sentence for the user if the error, or one that led to it, is the lab's own."""
    seen = set()
    current: BaseException | None = error
    while current is not None and id(current) not in seen:
        seen.add(id(current))
        if place := _place_in_the_lab(current):
            words = str(current).strip().partition("\n")[0][:200]
            return f"the lab itself failed {place}, with {type(current).__name__}: {words}"
        current = current.__cause__ or (None if current.__suppress_context__ else current.__context__)
    return None


def _place_in_the_lab(error: BaseException) -> str | None:
    if not isinstance(error, Exception) or isinstance(error, Warning) or type(error).__name__ in _RAISED_ANYWHERE:
        return None
    if isinstance(error, AttributeError) and _is_a_stand_in(getattr(error, "obj", None)):
        return "to stand in for a package"
    if SETTINGS.card and isinstance(error, OSError) and error.errno == errno.EFAULT:
        return "to let a system call use pinned memory on a page that a copy in flight uses too"
    if SETTINGS.card and isinstance(error, RuntimeError) and _REFUSED_ON_THE_WAY_TO_PYTHON.search(str(error)):
        return "to take a call from torch's dispatcher"
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    if entries and (file := entries[-1].tb_frame.f_code.co_filename) in _replaced_modules:
        return f"to stand in for {os.path.basename(file)}"
    for entry in reversed(entries):
        code = entry.tb_frame.f_code
        if is_users_frame(entry.tb_frame):
            return None
        if code.co_filename.startswith(GUEST_FOLDER):
            if code in _forwarding or (_is_at_a_raise(entry) and not isinstance(error, AssertionError)):
                return None
            return f"at {code.co_filename.removeprefix(GUEST_FOLDER)}:{entry.tb_lineno}"
    return None


def _is_at_a_raise(entry: TracebackType) -> bool:
    return entry.tb_next is None and dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def _is_a_stand_in(thing: object) -> bool:
    is_replaced = any(thing is module for module in _replaced_modules.values())
    return is_replaced or type(thing).__module__.partition(".")[0] == __package__.partition(".")[0]

"""Turns a live exception into the protocol's data."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from types import FrameType, ModuleType
from typing import Literal

from ..protocol import ExceptionInfo
from .frames import (
    GUEST_FOLDER,
    STANDARD_LIBRARY,
    frames_of,
    installed_package,
    is_importing_package,
    is_users_file,
    is_users_frame,
)
from .gpu_checks import is_at_gpu_check
from .makers import maker_of_argument
from .statements import statement_behind

# A message can hold a whole tensor or file. Its two ends are kept.
LONGEST_MESSAGE = 100_000

_KERNEL_CALLS = GUEST_FOLDER + "packages/__init__.py"
_BAD_ACCESS = re.compile("illegal memory access|misaligned address")
_WRONG_CALL = re.compile(r"(\w+)[\w.]*\(\) (?:missing|takes|got)")


def describe(error: BaseException) -> list[list[ExceptionInfo]]:
    """The exception's chain, and after it the chains of the exceptions that it groups."""
    chains, waiting = [], [error]
    for each in waiting:
        chains.append(_chain_of(each))
        if any(base.__name__ == "BaseExceptionGroup" for base in type(each).__mro__):
            waiting += each.exceptions  # type: ignore[attr-defined]
    return chains


def _chain_of(error: BaseException) -> list[ExceptionInfo]:
    chain: list[ExceptionInfo] = []
    seen = set()
    current: BaseException | None = error
    while current is not None and id(current) not in seen:
        seen.add(id(current))
        link: Literal["cause", "context"] | None = None
        earlier = None
        if current.__cause__ is not None:
            link, earlier = "cause", current.__cause__
        elif current.__context__ is not None and not current.__suppress_context__:
            link, earlier = "context", current.__context__
        chain.insert(0, _info_of(current, link))
        current = earlier
    return chain


def _info_of(error: BaseException, link: Literal["cause", "context"] | None) -> ExceptionInfo:
    whole_stack = list(traceback.walk_tb(error.__traceback__))
    stack = [(frame, line) for frame, line in whole_stack if not frame.f_code.co_filename.startswith(GUEST_FOLDER)]
    frames, message = frames_of(stack), _message_of(error)
    filename = getattr(error, "filename", None) if isinstance(error, OSError) else None
    return ExceptionInfo(
        type=type(error).__name__,
        message=message,
        frames=frames,
        link=link,
        during_import=any(is_importing_package(frame) for frame, _ in stack),
        filename=os.fsdecode(filename) if isinstance(filename, (str, bytes, os.PathLike)) else None,
        is_typo=bool(stack) and _is_typo(error, stack[-1][0]),
        at_gpu_check=bool(stack) and is_at_gpu_check(stack[-1][0].f_code.co_filename, stack[-1][1]),
        in_launch=any(frame.f_code.co_filename == _KERNEL_CALLS for frame, _ in whole_stack),
        statement=statement_behind(frames),
        made_by=maker_of_argument(frame for frame, _ in reversed(stack)) if _BAD_ACCESS.search(message) else None,
    )


def _message_of(error: BaseException) -> str:
    kind = type(error)
    name = (
        kind.__qualname__ if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}.{kind.__qualname__}"
    )
    try:
        text = str(error)
    except Exception:
        text = "<exception str() failed>"
    notes = getattr(error, "__notes__", None)
    message = "\n".join([f"{name}: {text}" if text else name, *(map(str, notes) if isinstance(notes, list) else ())])
    if len(message) > LONGEST_MESSAGE:
        message = f"{message[: LONGEST_MESSAGE // 2]}\n[...]\n{message[-LONGEST_MESSAGE // 2 :]}"
    # A file name that is not UTF-8 holds surrogates, which JSON cannot carry.
    return message.strip().encode(errors="backslashreplace").decode()


def _is_typo(error: BaseException, frame: FrameType) -> bool:
    if not is_users_frame(frame):
        return False
    if isinstance(error, NameError):
        # After `from package import *`, an unknown name may be one that the package has dropped.
        return not any(
            re.match(r"\s*from \S+ import \*", line) for line in linecache.getlines(frame.f_code.co_filename)
        )
    if isinstance(error, SyntaxError):
        return is_users_file(error.filename or "") and (error.filename or "").endswith(".py")
    if isinstance(error, AttributeError):
        return _is_misspelt(error) or _is_not_a_packages(_owner_named_in(error, frame))
    if isinstance(error, TypeError) and (call := _WRONG_CALL.match(str(error))):
        return _is_not_a_packages(frame.f_globals.get(call[1]))
    return False


def _is_misspelt(error: AttributeError) -> bool:
    """Whether the name is one that the object has, but for two letters swapped, or one too many or too few inside it.

    Other near misses may be names that a package has dropped, such as numpy's `round_` and `NaN`.
    """
    name = getattr(error, "name", None) or ""
    try:
        known = set(dir(getattr(error, "obj", None)))
    except Exception:
        return False
    swapped = {name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1)} - {name}
    is_near = known & (swapped | _without_an_inner_letter(name))
    return bool(is_near) or any(name in _without_an_inner_letter(other) for other in known)


def _without_an_inner_letter(name: str) -> set[str]:
    inner = [at for at in range(1, len(name) - 1) if name[at - 1 : at + 2].isalpha() and name[at].islower()]
    return {name[:at] + name[at + 1 :] for at in inner if len(name) > 5}


def _owner_named_in(error: AttributeError, frame: FrameType) -> object:
    """The module or class that lacks the attribute."""
    named = re.match(r"module '([\w.]+)' has no|'(\w+)' object has no", str(error))
    if named is None:
        return None
    return sys.modules.get(named[1]) if named[1] else frame.f_globals.get(named[2])


def _is_not_a_packages(thing: object) -> bool:
    """Whether a module is the user's or Python's own, or a function or class with all its bases is the user's."""
    if isinstance(thing, ModuleType):
        file = getattr(thing, "__file__", None)
        if file is None:
            return thing.__name__ in sys.builtin_module_names
        return not installed_package(file) and (file.startswith(STANDARD_LIBRARY) or not thing.__package__)
    parts = thing.__mro__[:-1] if isinstance(thing, type) else [thing]
    return all(getattr(part, "__module__", None) == "__main__" for part in parts)
